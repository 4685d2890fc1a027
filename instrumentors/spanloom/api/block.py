"""One operation that the application marks out, as a context manager or a decorator, sync or async."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType, TracebackType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from spanloom.api.functions import Function
from spanloom.api.handles import Handle
from spanloom.diagnostics import guarded, warn_once
from spanloom.kinds.grading import read_step
from spanloom.patching import recursion
from spanloom.patching.calls import Args, CallObserver, Kwargs, observing
from spanloom.patching.context import enter, leave
from spanloom.patching.futures import follow_future, is_future
from spanloom.patching.wrappers import METHOD_KINDS, Decorated
from spanloom.runtime import active
from spanloom.runtime.generator_blocks import GeneratorBlock, generator_frame
from spanloom.runtime.hooks import Call
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.runtime import Runtime

H = TypeVar("H", bound=Handle)
F = TypeVar("F", bound=Callable[..., Any])

_MAX_ITEMS = 100_000
_RECURSIVE_DEPTH = 8  # Traced calls that are nested this deep look out for the end of the stack.


class _Entry(NamedTuple):
    """One `with` statement."""

    frame: FrameType  # where the statement is
    current: Operation[Any] | None  # the operation that is current inside it
    leave: Callable[[], object] | None  # puts the context back, if the operation is the block's own


def current_runtime() -> Runtime:
    """The runtime of the enclosing operation, so that a turn has one set of settings and providers."""
    outer = current_operation()
    return active.latest().runtime() if outer is None else cast(Runtime, outer.runtime)


def _leave(token: Any) -> None:
    try:
        leave(token)
    except ValueError:
        pass  # The block began in another task or thread.


class Block(Generic[H]):
    """Subclasses say which record to start, and what a function's arguments and result mean."""

    handle: ClassVar[type[Handle]]
    follows_futures: ClassVar[bool] = True  # a function that returns a future lasts until that is done
    reads_defaults: ClassVar[bool] = False  # a parameter's default, such as `k=4`, is worth recording

    def __init__(self, name: str | None, facts: Mapping[str, object]) -> None:
        if callable(name):
            raise TypeError("call it to get the decorator, as in `@spanloom.tool()`")
        self.handle.check(facts)
        self.name = None if name is None else str(name)
        self._facts = facts
        self._entered: list[_Entry] = []

    def start(self, runtime: Runtime, name: str | None, call: BlockCall | None) -> Operation[Any] | None:
        """Start the operation. In a `with` statement there is no `call`."""
        raise NotImplementedError

    def already_open(self, name: str | None) -> Operation[Any] | None:
        """A framework's operation for the same call, if any. It gets the facts, and no new span starts."""
        return None

    def read_arguments(self, arguments: dict[str, Any]) -> Mapping[str, object]:
        return {"input": arguments or None}

    def read_result(self, operation: Operation[Any], result: Any) -> Mapping[str, object]:
        return {"output": result}

    def finish(self, operation: Operation[Any], error: BaseException | None) -> None:
        operation.end(error)

    def _open(self, call: BlockCall | None) -> tuple[Operation[Any] | None, bool]:
        """The operation, and whether it is this block's own to end."""
        name = self.name or (call.function.name if call else None)
        operation = self.already_open(name)
        is_own = operation is None
        if is_own:
            operation = self.start(current_runtime(), name, call)
        self.handle(operation).state(self._facts)
        return operation, is_own

    def _enter(self, frame: FrameType) -> H:
        operation, is_own = guarded(self._open, None) or (None, False)
        undo: Callable[[], object] | None = None
        if is_own and operation is not None:
            if (generator := generator_frame(frame)) is not None:
                undo = GeneratorBlock(generator, operation).close
            else:
                undo = partial(_leave, enter(operation.context()))
        self._entered.append(_Entry(frame, current_operation(), undo))
        return cast(H, self.handle(operation))

    def _exit(self, frame: FrameType, error: BaseException | None) -> None:
        # Tasks, threads and generators may share one block, and leave it in any order.
        current, entries = current_operation(), self._entered[::-1]
        entry = max(entries, key=lambda each: (each.frame is frame, each.current is current))
        self._entered.remove(entry)
        if entry.current is not None and entry.leave is not None:
            guarded(entry.leave)
            guarded(self.finish, entry.current, error)

    def __enter__(self) -> H:
        return self._enter(sys._getframe(1))

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._exit(sys._getframe(1), error)

    async def __aenter__(self) -> H:
        return self._enter(sys._getframe(1))

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._exit(sys._getframe(1), error)

    def __call__(self, function: F) -> F:
        target: Any = function
        if type(target) in METHOD_KINDS:
            return cast(F, type(target)(self(target.__func__)))
        if not callable(target):
            kind = type(target).__name__
            warn_once(f"a {kind} cannot be decorated; put Spanloom's decorator directly on its function")
            return function
        described = Function(target)

        def begin(_: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
            return self.begin_call(described, args, kwargs, described.arguments(args, kwargs))

        decorated = Decorated(target, observing(begin, target))
        decorated._self_block = self
        return cast(F, decorated)

    def decorates(self, decorated: Decorated) -> bool:
        """Whether the decorator is a block of this kind."""
        return type(getattr(decorated, "_self_block", None)) is type(self)

    def begin_call(
        self, function: Function, args: Args, kwargs: Kwargs, arguments: dict[str, Any]
    ) -> CallObserver | None:
        call = BlockCall(self, function, args, kwargs, arguments)
        if call.make_room():
            operation, is_own = guarded(self._open, call) or (None, False)
            if operation is not None and is_own:
                return call.attach(operation)
        recursion.limit.leave(call)
        return None


class BlockCall(Call[Any]):
    """One call of a function that a block traces."""

    follows_shared = False

    def __init__(
        self, block: Block[Any], function: Function, args: Args, kwargs: Kwargs, arguments: dict[str, Any]
    ) -> None:
        self.instance, self.args, self.kwargs = None, args, kwargs
        self.block, self.function, self.arguments = block, function, arguments
        self._items: list[Any] = []
        self._depth: int = (outer._depth if (outer := self.enclosing()) else 0) + 1

    def make_room(self) -> bool:
        """False if the stack is too full for a span, as at the end of an endless recursion."""
        return self._depth < _RECURSIVE_DEPTH or recursion.limit.enter(self)

    def _infer(self, facts: Mapping[str, object]) -> None:
        """What the application stated beats what its arguments and result suggest."""
        stated = self.record.present()
        unstated = {k: v for k, v in facts.items() if k not in stated and f"{k}_messages" not in stated}
        self.block.handle(self.operation).state(unstated)

    def read_request(self) -> None:
        self._infer(self.block.read_arguments(self.arguments))

    def read_item(self, item: Any) -> None:
        if (self.wants_content or "documents" in self.record.annotations) and len(self._items) < _MAX_ITEMS:
            self._items.append(item)

    def read_result(self, result: Any) -> None:
        if items := self._items:
            is_text = "documents" not in self.record.annotations
            result = "".join(items) if is_text and all(type(item) is str for item in items) else items
        self._infer(self.block.read_result(self.operation, result))
        read_step(self.operation, self.arguments, result)

    def read_error(self, error: BaseException) -> None:
        if self._items:
            self.read_result(None)
        is_checked = isinstance(error, TypeError) and "args_valid" in self.record.annotations
        if is_checked and not self.function.accepts(self.args, self.kwargs):
            self.record.args_valid = False

    def returned(self, result: Any) -> None:
        if self.block.follows_futures and is_future(result):
            follow_future(self, result)
        else:
            super().returned(result)

    def end(self, error: BaseException | None = None) -> None:
        try:
            self.block.finish(self.operation, error)
        finally:
            recursion.limit.leave(self)
