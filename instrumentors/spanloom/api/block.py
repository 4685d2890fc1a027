"""One operation that the application marks out, as a context manager or a decorator, sync or async."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from types import FrameType, TracebackType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from spanloom.api.handles import Handle
from spanloom.diagnostics import guarded, warn_once
from spanloom.patching.calls import Args, CallObserver, Kwargs, Wrapper, observing
from spanloom.patching.context import enter, leave
from spanloom.patching.wrappers import Wrapped
from spanloom.runtime import active
from spanloom.runtime.generator_blocks import GeneratorBlock, generator_frame
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.runtime import Runtime

H = TypeVar("H", bound=Handle)
F = TypeVar("F", bound=Callable[..., Any])


class Function:
    """A decorated function, as far as it can be inspected."""

    def __init__(self, target: Any) -> None:
        self.target: Any = target.__func__ if isinstance(target, (classmethod, staticmethod)) else target
        named = getattr(self.target, "func", self.target)  # a partial has no name of its own
        self.name: str = getattr(named, "__name__", type(named).__name__)
        self.description = named.__doc__ and inspect.cleandoc(named.__doc__)

    @cached_property
    def _positions(self) -> list[str]:
        try:
            parameters = inspect.signature(self.target).parameters.values()
        except (TypeError, ValueError):
            return []
        return [
            each.name
            for each in parameters
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ]

    def arguments(self, instance: Any, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        """By name, and without `self`."""
        is_unbound_method = instance is not None and not inspect.ismethod(self.target)
        names = self._positions[is_unbound_method:]
        named = dict(zip(names, args, strict=False))
        if len(args) > len(names):
            named["args"] = args[len(names) :]
        return named | kwargs

    def accepts(self, instance: Any, args: Args, kwargs: Kwargs) -> bool:
        own = (instance,) if instance is not None and not inspect.ismethod(self.target) else ()
        try:
            inspect.signature(self.target).bind(*own, *args, **kwargs)
        except TypeError:
            return False
        except ValueError:
            pass
        return True


class _Entry(NamedTuple):
    """One `with` statement."""

    frame: FrameType  # where the statement is
    current: Operation[Any] | None  # inside it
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

    def __init__(self, name: str | None, facts: Mapping[str, object]) -> None:
        if callable(name):
            raise TypeError("call it to get the decorator, as in `@spanloom.tool()`")
        self.handle.check(facts)
        self._name = None if name is None else str(name)
        self._facts = facts
        self._entered: list[_Entry] = []

    def start(
        self, runtime: Runtime, name: str | None, function: Function | None, arguments: dict[str, Any]
    ) -> Operation[Any] | None:
        raise NotImplementedError

    def already_open(self, name: str | None) -> Operation[Any] | None:
        """A framework's span for this same operation, which then gets the facts."""
        return None

    def read_arguments(self, arguments: dict[str, Any]) -> Mapping[str, object]:
        return {"input": arguments or None}

    def read_result(self, operation: Operation[Any], result: Any) -> Mapping[str, object]:
        return {"output": result}

    def finish(self, operation: Operation[Any], error: BaseException | None) -> None:
        operation.end(error)

    def _open(
        self, function: Function | None, arguments: dict[str, Any]
    ) -> tuple[Operation[Any] | None, bool]:
        """The operation, and whether it is this block's own to end."""
        name = self._name or (function.name if function else None)
        operation = self.already_open(name)
        is_own = operation is None
        if is_own:
            operation = self.start(current_runtime(), name, function, arguments)
        self.handle(operation).state(self._facts)
        return operation, is_own

    def _enter(self, frame: FrameType) -> H:
        operation, is_own = guarded(self._open, None, {}) or (None, False)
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
        target: object = function
        if not callable(target) and not isinstance(target, classmethod):
            kind = type(target).__name__
            warn_once(f"a {kind} cannot be decorated; put Spanloom's decorator directly on its function")
            return function
        return cast(F, Wrapped(function, self.wrapper_for(function)))

    def wrapper_for(self, target: Any) -> Wrapper:
        function = Function(target)

        def begin(instance: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
            arguments = function.arguments(instance, args, kwargs)
            operation, is_own = self._open(function, arguments)
            if operation is None or not is_own:
                return None
            return _CallWatch(self, operation, function, (instance, args, kwargs), arguments)

        wrapper = observing(begin, target)
        vars(wrapper)["block"] = self
        return wrapper

    @classmethod
    def traces(cls, function: Any) -> bool:
        """Whether the function's outermost wrapper is a block of this kind."""
        return isinstance(getattr(getattr(function, "_self_wrapper", None), "block", None), cls)


class _CallWatch(CallObserver):
    def __init__(
        self,
        block: Block[Any],
        operation: Operation[Any],
        function: Function,
        call: tuple[Any, Args, Kwargs],
        arguments: dict[str, Any],
    ) -> None:
        super().__init__(operation.context())
        self._block, self._operation, self._function, self._call = block, operation, function, call
        self._items: list[Any] = []
        if operation.observed:
            guarded(lambda: self._infer(block.read_arguments(arguments)))

    def _infer(self, facts: Mapping[str, object]) -> None:
        """What the application stated beats what its arguments and result suggest."""
        stated = self._operation.record.present()
        unstated = {k: v for k, v in facts.items() if k not in stated and f"{k}_messages" not in stated}
        self._block.handle(self._operation).state(unstated)

    def yielded(self, item: Any) -> None:
        keeps_items = self._operation.wants_content or "documents" in self._operation.record.annotations
        if keeps_items and self._operation.observed and len(self._items) < _MAX_ITEMS:
            self._items.append(item)

    def _read(self, result: Any) -> None:
        if items := self._items:
            is_text = "documents" not in self._operation.record.annotations
            result = "".join(items) if is_text and all(type(item) is str for item in items) else items
        if self._operation.observed:
            self._infer(self._block.read_result(self._operation, result))

    def returned(self, result: Any) -> None:
        guarded(self._read, result)
        self._block.finish(self._operation, None)

    def raised(self, error: BaseException) -> None:
        if self._items:
            guarded(self._read, None)
        record = self._operation.record
        if isinstance(error, TypeError) and "args_valid" in record.annotations:
            record.args_valid = guarded(self._function.accepts, *self._call) and record.args_valid
        self._block.finish(self._operation, error)


_MAX_ITEMS = 100_000
