"""One operation that the application marks out, as a context manager or a decorator, sync or async."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from types import TracebackType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from opentelemetry.context import Context, attach, get_current

from spanloom.api import leaving
from spanloom.api.handles import Handle
from spanloom.core import active
from spanloom.core.context import current_operation
from spanloom.core.operation import Operation
from spanloom.core.tracing import Tracing
from spanloom.core.watch import Args, Kwargs, Watch, Wrapper, watching
from spanloom.core.wrappers import Wrapped
from spanloom.diagnostics import guarded, warn_once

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
    """One `with` statement. It has a token if the operation is the block's own."""

    current: Operation[Any] | None
    token: Any
    before: Context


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

    def start(self, tracing: Tracing, name: str | None, function: Function | None) -> Operation[Any] | None:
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

    def _open(self, function: Function | None) -> tuple[Operation[Any] | None, bool]:
        """The operation, and whether it is this block's own to end."""
        name = self._name or (function.name if function else None)
        leaving.drop_stranded()
        operation = self.already_open(name)
        is_own = operation is None
        if is_own:
            outer = current_operation()
            operation = self.start(active.tracing() if outer is None else outer.tracing, name, function)
        self.handle(operation).state(self._facts)
        return operation, is_own

    def __enter__(self) -> H:
        operation, is_own = guarded(self._open, None) or (None, False)
        before = get_current()
        token = attach(operation.context()) if is_own and operation is not None else None
        self._entered.append(_Entry(current_operation(), token, before))
        return cast(H, self.handle(operation))

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        # Tasks and threads may share one block, and leave it in any order.
        current, entries = current_operation(), self._entered[::-1]
        entry = next((each for each in entries if each.current is current), entries[0])
        self._entered.remove(entry)
        operation, token, before = entry
        if operation is not None and token is not None:
            guarded(leaving.leave, operation, token, before, error)
            guarded(self.finish, operation, error)

    async def __aenter__(self) -> H:
        return self.__enter__()

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, trace)

    def __call__(self, function: F) -> F:
        target: object = function
        if not callable(target) and not isinstance(target, classmethod):
            kind = type(target).__name__
            warn_once(f"a {kind} cannot be decorated; put Spanloom's decorator directly on its function")
            return function
        return cast(F, Wrapped(function, self.wrapper_for(function)))

    def wrapper_for(self, target: Any) -> Wrapper:
        function = Function(target)

        def begin(instance: Any, args: Args, kwargs: Kwargs) -> Watch | None:
            operation, is_own = self._open(function)
            if operation is None or not is_own:
                return None
            return _CallWatch(self, operation, function, (instance, args, kwargs))

        wrapper = watching(begin, target)
        vars(wrapper)["block"] = self
        return wrapper

    @classmethod
    def traces(cls, function: Any) -> bool:
        """Whether the function's outermost wrapper is a block of this kind."""
        return isinstance(getattr(getattr(function, "_self_wrapper", None), "block", None), cls)


class _CallWatch(Watch):
    def __init__(
        self, block: Block[Any], operation: Operation[Any], function: Function, call: tuple[Any, Args, Kwargs]
    ) -> None:
        super().__init__(operation.context())
        self._block, self._operation, self._function, self._call = block, operation, function, call
        self._items: list[Any] = []
        if operation.observed:
            guarded(lambda: self._infer(block.read_arguments(function.arguments(*call))))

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
