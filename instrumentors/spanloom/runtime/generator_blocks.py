"""Keeps a `with` block that yields current for its own generator, and for no one else.

A generator shares its reader's context variables. So a block that is open across a `yield` would stay current
for the reader and for other generators, and would be lost when the next item is read in another context.
Python does not tell of a yield, so the context is repaired each time that it is looked at.
"""

from __future__ import annotations

import inspect
import sys
from contextvars import ContextVar
from types import FrameType
from typing import Any

from opentelemetry.context import Context

from spanloom.patching.context import current, enter
from spanloom.patching.patcher import Patcher
from spanloom.runtime.context import OPERATION_KEY, SPAN_KEY

VISIT_KEY = "spanloom.generator_block"
_OVERLAID_KEYS = (SPAN_KEY, OPERATION_KEY, VISIT_KEY)
_GENERATOR_FLAGS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
# These run a generator as a context manager, so its block is meant to stay current after the yield.
_CONTEXT_MANAGERS = (
    "contextlib",
    "_pytest",
    "pytest_asyncio",
    "litestar",
    "dishka",
    "dependency_injector",
    "behave",
)
# These copy the context for a new task or thread, which cannot see afterwards which generator started it.
_COPIERS = ("asyncio.base_events:BaseEventLoop.create_task", "contextvars:copy_context")

# The open blocks of each generator, outermost first.
open_blocks: dict[FrameType, list[GeneratorBlock]] = {}
_copier_patches: list[Patcher] = []
_probe: ContextVar[None] = ContextVar("spanloom.probe")


class GeneratorBlock:
    def __init__(self, frame: FrameType, operation: Any) -> None:
        self.frame: FrameType | None = frame
        self.operation = operation
        if any(block.is_paused for blocks in list(open_blocks.values()) for block in blocks):
            _repair_before_copies()
        open_blocks.setdefault(frame, []).append(self)
        self.make_current(current())

    @property
    def is_paused(self) -> bool:
        """Only a running generator has a caller."""
        return self.frame is None or self.frame.f_back is None

    def make_current(self, context: Context) -> None:
        visit = _Visit(self, context)
        enter(
            Context(
                {**context, SPAN_KEY: self.operation.span, OPERATION_KEY: self.operation, VISIT_KEY: visit}
            )
        )

    def close(self) -> None:
        frame, self.frame = self.frame, None
        if frame is not None:
            open_blocks[frame].remove(self)
            if not open_blocks[frame]:
                del open_blocks[frame]
        if not open_blocks and _copier_patches:
            _copier_patches.pop().undo()
        repair()


class _Visit:
    """A block's time as the current one in one task or thread, with what was current there before."""

    def __init__(self, block: GeneratorBlock, before: Context) -> None:
        self.block = block
        self.before = {key: before[key] for key in _OVERLAID_KEYS if key in before}
        self._token = _probe.set(None)

    def is_in_own_context(self) -> bool:
        """False in a task or thread that the generator started, which keeps the block as its own."""
        try:
            _probe.reset(self._token)
        except (ValueError, RuntimeError):
            return False
        self._token = _probe.set(None)
        return True


def generator_frame(frame: FrameType | None) -> FrameType | None:
    """The generator that a `with` statement in this frame really belongs to, if any."""
    while frame is not None:
        is_generator = frame.f_code.co_flags & _GENERATOR_FLAGS
        package = _package(_reader(frame) if is_generator else frame)
        if package not in _CONTEXT_MANAGERS and frame.f_code.co_name not in ("__enter__", "__aenter__"):
            return frame if is_generator else None
        frame = frame.f_back
    return None


def _reader(generator: FrameType) -> FrameType | None:
    """Who reads the generator, behind the frames that trace it."""
    frame = generator.f_back
    while frame is not None and _package(frame) == "spanloom":
        frame = frame.f_back
    return frame


def _package(frame: FrameType | None) -> str:
    return "" if frame is None else str(frame.f_globals.get("__name__")).partition(".")[0]


def repair(*_: object) -> Context:
    """Take paused generators' blocks out of the current context, and put the running generator's in."""
    context: Any = current()
    while (visit := context.get(VISIT_KEY)) is not None and _has_left(visit, context):
        context = Context({k: v for k, v in context.items() if k not in _OVERLAID_KEYS} | visit.before)
        enter(context)
    block = _running_block()
    if block is not None and _is_lost(block, context):
        block.make_current(context)
    return current()  # type: ignore[no-any-return]


def _has_left(visit: _Visit, context: Any) -> bool:
    # An operation that began in the generator, such as a stream that it handed out, stays current.
    is_innermost = context.get(OPERATION_KEY) is visit.block.operation
    return is_innermost and visit.block.is_paused and visit.is_in_own_context()


def _running_block() -> GeneratorBlock | None:
    frame: FrameType | None = sys._getframe() if open_blocks else None
    while frame is not None:
        if blocks := open_blocks.get(frame):
            return blocks[-1]
        frame = frame.f_back
    return None


def _is_lost(block: GeneratorBlock, context: Any) -> bool:
    visit, operation = context.get(VISIT_KEY), context.get(OPERATION_KEY)
    if visit is not None and visit.block is block:
        return False
    # A library's stream that the generator is reading has made its own operation current.
    return (
        operation is None
        or operation.ended
        or operation.call is None
        or block.operation.is_beneath(operation)
        or (visit is not None and visit.block.operation is operation)
    )


def _repair_before_copies() -> None:
    if not _copier_patches:
        _copier_patches.append(patcher := Patcher())
        for target in _COPIERS:
            patcher.before(target, repair)
