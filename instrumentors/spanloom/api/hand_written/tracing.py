"""Traces a callable through the Python function that it runs, so that the callable stays as it is."""

from __future__ import annotations

import dis
import inspect
import sys
import weakref
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from spanloom.api.block import Block
from spanloom.api.functions import Function
from spanloom.api.hand_written.discovery import Found
from spanloom.api.operations import tool
from spanloom.patching.calls import Args, CallObserver, Kwargs, observing
from spanloom.patching.in_place import InPlace, Redecorated, rewritable
from spanloom.patching.patcher import Patcher
from spanloom.patching.wrappers import METHOD_KINDS, Decorated, patch_of
from spanloom.runtime import call_ids

_MAX_WRAPPERS = 32
_LONGEST_NAME = 256
_SYSTEM_MODULES = ("posix", "nt", "io", "_io")
_FRAME_READERS = (eval, exec, dir, vars, globals, locals)


@dataclass(eq=False)
class _Use:
    """One way in which a function is listed. Bound arguments are known by id, so that none is kept alive."""

    block: Block[Any]
    tracer: FunctionTracer
    bound: tuple[int, ...]
    keywords: dict[str, int]
    family: type | None  # the class that an inherited method was listed under
    keeper: object = None  # what keeps those ids valid, or a weak reference that tells when it has gone

    def covers(self, args: Args) -> bool:
        if self.family is not None:
            kind = args[0] if args and issubclass(type(args[0]), type) else type(args[0] if args else None)
            if self.family not in kind.__mro__:
                return False
        return self.bound == tuple(map(id, args[: len(self.bound)]))


class _Uses:
    """All the uses of one function as one kind of operation. Each call gets one span, from the best fit."""

    def __init__(self, original: Any) -> None:
        self.function = Function(original)
        self.by_first: dict[tuple[int, ...], list[_Use]] = {}
        self.wrapper = observing(self._begin, original)
        self._is_standard = _package(getattr(original, "__globals__", {})) in sys.stdlib_module_names

    def add(self, use: _Use, keeper: object) -> None:
        uses = self.by_first.setdefault(use.bound[:1], [])
        key = (use.block.name, use.bound, use.keywords, use.family)
        if any(key == (each.block.name, each.bound, each.keywords, each.family) for each in uses):
            return
        uses.append(use)
        try:
            use.keeper = weakref.ref(keeper, lambda _: self.remove(use))
        except TypeError:
            use.keeper = keeper

    def remove(self, use: _Use) -> None:
        if use in (uses := self.by_first.get(use.bound[:1], [])):
            uses.remove(use)
        if not uses:
            self.by_first.pop(use.bound[:1], None)

    def all(self) -> list[_Use]:
        return [use for uses in list(self.by_first.values()) for use in uses]

    def _begin(self, _: None, args: Args, kwargs: Kwargs) -> CallObserver | None:
        if self._is_standard and _is_called_by_a_library():
            return None
        listed = (*self.by_first.get((id(args[0]),) if args else (0,), ()), *self.by_first.get((), ()))
        uses = [use for use in listed if use.covers(args)]
        if (
            not uses
            and self.function.name == "__call__"
            and len({each.block.name for each in self.all()}) == 1
        ):
            uses = self.all()  # It may be a copy of the listed object.
        if not uses:
            return None
        use: _Use = uses[0]
        if len(uses) > 1:
            fit = partial(self._fit, self.function.arguments(args, kwargs), *_callers_names())
            use = max(uses, key=fit)
        # The function's new code passes on every parameter, also those that the caller left out.
        parameters, keeps_defaults = self.function.parameters, use.block.reads_defaults
        given = {
            name: value
            for name, value in self.function.arguments(args, kwargs, len(use.bound)).items()
            if use.keywords.get(name) != id(value)
            if keeps_defaults or name not in parameters or parameters[name].default is not value
        }
        return use.block.begin_call(self.function, args, kwargs, given)

    def _fit(
        self, arguments: dict[str, Any], keys: list[object], texts: set[str], use: _Use
    ) -> tuple[int, ...]:
        """Of two names, prefer one that the caller spells out or holds, then one that the model asked for."""
        matches = sum(1 if id(arguments.get(name)) == value else -1 for name, value in use.keywords.items())
        name = use.block.name or self.function.name
        depth = len(use.family.__mro__) if use.family else 0
        is_own_name = name == self.function.name
        return (
            len(use.bound),
            matches,
            depth,
            name in keys,
            name in texts,
            call_ids.is_requested(name),
            is_own_name,
        )


def _package(names: dict[str, Any]) -> str:
    return str(names.get("__name__")).partition(".")[0]


def _caller() -> FrameType | None:
    """The frame that called the traced function. It must be asked from a helper of `_Uses._begin`."""
    frame: FrameType | None = sys._getframe(3)
    while frame is not None and frame.f_code.co_filename.startswith("<spanloom"):
        frame = frame.f_back
    return frame


def _callers_names() -> tuple[list[object], set[str]]:
    """The literal keys that the caller has just looked up, and the texts in its variables."""
    if (frame := _caller()) is None:
        return [], set()
    texts = {
        each for each in list(frame.f_locals.values()) if type(each) is str and len(each) <= _LONGEST_NAME
    }
    return _literal_keys(frame.f_code, frame.f_lasti), texts


@lru_cache(maxsize=256)
def _literal_keys(code: CodeType, offset: int) -> list[object]:
    """Those on the line of the call at this offset, such as "search" in `tools["search"](...)`."""
    steps = [step for step in dis.get_instructions(code) if step.offset <= offset]
    line = steps[-1].positions and steps[-1].positions.lineno
    return [
        constant.argval
        for constant, lookup in pairwise(steps)
        if (constant.opname, lookup.opname) == ("LOAD_CONST", "BINARY_SUBSCR")
        if lookup.positions and lookup.positions.lineno == line
    ]


def _is_called_by_a_library() -> bool:
    """A function such as `json.dumps` may be a tool, but libraries and Spanloom itself call it too."""
    frame = _caller()
    if frame is None:
        return False
    package = _package(frame.f_globals)
    is_installed = "-packages" in frame.f_code.co_filename or package in sys.stdlib_module_names
    return is_installed or package.startswith("spanloom")


def _is_patched(method: Any) -> bool:
    """Our patch may lie beneath a wrapper of the framework's own."""
    return patch_of(inspect.unwrap(method, stop=lambda each: patch_of(each) is not None)) is not None


def _must_stay_itself(builtin: Any) -> bool:
    """These read their caller's frame, or act on the system and so may be guarded by an `is` test."""
    builtin = builtin.func if isinstance(builtin, partial) else builtin
    is_system = getattr(builtin, "__module__", None) in _SYSTEM_MODULES
    return is_system or any(builtin is each for each in _FRAME_READERS)


class FunctionTracer:
    def __init__(self, patcher: Patcher) -> None:
        self._traced: weakref.WeakSet[InPlace | Redecorated] = weakref.WeakSet()
        patcher.on_undo(self._undo)

    def trace(self, found: Found, block: Block[Any]) -> bool:
        """A builtin has no code to replace, so an equal proxy takes its place. False if none can."""
        if self._trace_in_place(found.function, block, found.family):
            return True
        if not callable(found.function) or _must_stay_itself(found.function):
            return False
        stand_in = block(found.function)
        stand_in._self_tracer = self
        return found.replace(stand_in)

    def put_back(self, found: Found) -> None:
        if type(found.function) is Decorated and getattr(found.function, "_self_tracer", None) is self:
            found.replace(found.function.__wrapped__)

    def _trace_in_place(self, target: Any, block: Block[Any], family: type | None) -> bool:
        """False if it runs no Python function, as a builtin does not."""
        bound: Args = ()
        keywords: Kwargs = {}
        keeper: object = None
        for _ in range(_MAX_WRAPPERS):
            kind = type(target)
            call = inspect.getattr_static(kind, "__call__", None)
            if (kind is Decorated and block.decorates(target)) or _is_patched(call):
                return True  # Its decorator or its framework's integration traces it.
            if kind in (FunctionType, Decorated):
                ids = {name: id(value) for name, value in keywords.items()}
                use = _Use(block, self, tuple(map(id, bound)), ids, family)
                self._add(target, use, target if keeper is None else keeper)
                return True
            if kind in METHOD_KINDS:
                target, family = target.__func__, family if kind is classmethod else None
            elif kind is MethodType:
                keeper = target.__self__ if keeper is None else keeper
                target, bound = target.__func__, (target.__self__, *bound)
            elif issubclass(kind, partial):
                keeper = target if keeper is None else keeper
                target, bound, keywords = target.func, (*target.args, *bound), target.keywords | keywords
            elif type(call) in (FunctionType, Decorated) and not hasattr(target, "__wrapped__"):
                block.name = block.name or kind.__name__
                target, family = MethodType(call, target), None
            elif (target := getattr(target, "__wrapped__", None)) is None:
                break
        return False

    def _add(self, function: Any, use: _Use, keeper: object) -> None:
        state, kind = rewritable(function), type(use.block)
        self._traced.add(state)
        if kind not in state.layers:
            state.layers[kind] = _Uses(state.original)
            _rewrap(state)
        state.layers[kind].add(use, keeper)

    def _undo(self) -> None:
        for state in list(self._traced):
            for uses in state.layers.values():
                for use in uses.all():
                    if use.tracer is self:
                        uses.remove(use)
            state.layers = {kind: uses for kind, uses in state.layers.items() if uses.by_first}
            _rewrap(state)


def _rewrap(state: InPlace | Redecorated) -> None:
    """A tool that is also a retriever is a tool call with a search inside."""
    state.wrap([state.layers[kind].wrapper for kind in sorted(state.layers, key=lambda kind: kind is tool)])
