"""What all of LangChain's calls share: each has a config, and may be retried or be a fallback."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from time import time_ns
from typing import Any, Generic, NamedTuple, TypeVar

from spanloom import extend
from spanloom.extend import (
    CallObserver,
    Layer,
    Marker,
    Operation,
    Patcher,
    Record,
    Runtime,
    current_operation,
    guarded,
    try_again,
    was_billed,
)
from spanloom.integrations.langchain import configs
from spanloom.integrations.langchain.objects import fields_of, unbound
from spanloom.patching.calls import Begin

R = TypeVar("R", bound=Record)
C = TypeVar("C")


class ConfiguredCall(extend.Call[R]):
    """A call whose config may name its user, tenant and conversation, and give it labels."""

    layer = Layer.FRAMEWORK
    inherited: list[configs.Stated]

    def configs(self) -> list[Any]:
        """An earlier one wins."""
        return [self.argument("config"), configs.labels_in(fields_of(self.instance))]

    def runtime_context(self) -> Any:
        return None

    def open(self, record: R) -> Operation[R] | None:
        outer = ConfiguredCall.enclosing()
        above = None if outer is None else outer.inherited
        stated = guarded(configs.read, self.runtime, record, self.configs(), self.runtime_context(), above)
        self.inherited = stated or []
        return super().open(record)


class RetriableCall(ConfiguredCall[R]):
    """A call of a model, tool or retriever. All its tries are one operation."""

    _retry: Retry | None = None

    def open(self, record: R) -> Operation[R] | None:
        self._retry = Retry.current()
        if self._retry is not None and (failed := self._retry.resume(self.instance)) is not None:
            self.inherited = failed.call.inherited  # type: ignore[attr-defined]
            return failed
        if (fallbacks := Fallbacks.current()) is not None and fallbacks.claim(self.instance):
            record.fallback_used = True
        return super().open(record)

    def end(self, error: BaseException | None = None) -> None:
        if error is None or self._retry is None or not self._retry.hold(self, error):
            super().end(error)


class _Failure(NamedTuple):
    call: Any
    error: BaseException
    time: int


class Retry(Marker):
    """Holds a failed call's span open in case it is tried again."""

    _failure: _Failure | None = None
    _is_open = True

    def hold(self, call: Any, error: BaseException) -> bool:
        if was_billed(call.operation) or not self._is_open or call.operation.parent is not self.parent:
            return False
        self._release()
        self._failure = _Failure(call, error, time_ns())
        return True

    def resume(self, instance: object) -> Operation[Any] | None:
        failure = self._failure
        if failure is None or failure.call.instance is not instance:
            self._release()
            return None
        self._failure = None
        operation: Operation[Any] = failure.call.operation
        try_again(operation, failure.error, failure.time)
        return operation

    def _release(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            failure.call.operation.end(failure.error, end_time=failure.time)

    def returned(self, result: Any) -> None:
        self._is_open = False
        self._release()

    def raised(self, error: BaseException) -> None:
        self.returned(None)


class Fallbacks(Marker):
    """Marks the calls that are made once the first choice has failed."""

    in_use = False
    _is_marked = False

    def __init__(self, owner: object, spare_models: Sequence[object] = ()) -> None:
        super().__init__()
        self.owner = owner
        self._outer = Fallbacks.current()
        self._spare_models = [unbound(model) for model in spare_models]

    def claim(self, instance: object) -> bool:
        if self.in_use or any(instance is model for model in self._spare_models):
            self._is_marked = True
            return True
        return self._outer is not None and self._outer.claim(instance)

    def returned(self, result: Any) -> None:
        # A fallback such as a canned reply has no span to carry the mark.
        if self.in_use and not self._is_marked and self.parent is not None:
            self.parent.record.fallback_used = True


# What follows goes once the last call has moved to the classes above.


class Call(CallObserver, Generic[R]):
    """Ends an operation with the call that it stands for. While it runs, it is the operation's `owner`."""

    def __init__(self, operation: Operation[R], instance: object) -> None:
        self.context = operation.context()
        self.operation = operation
        self.instance = instance
        operation.call = self

    def read(self, result: Any) -> None:
        """Fill in the record. Only called if it is observed."""

    def returned(self, result: Any) -> None:
        if self.operation.observed:
            guarded(self.read, result)
        self.operation.end()
        self.context = None  # It may hold this object, which would then wait for the collector.

    def raised(self, error: BaseException) -> None:
        retry: Any = self.operation.parent_context.get(Retry._key)
        if retry is None or not retry.hold(self, error):
            self.operation.end(error)


class OnResult(CallObserver):
    """For a call that has no span, and whose result says something about another's."""

    def __init__(self, callback: Callable[[Any], object]) -> None:
        self.context = None
        self._callback = callback

    def returned(self, result: Any) -> None:
        self._callback(result)


def current(kind: type[C]) -> C | None:
    """The innermost operation's call, if it is of this kind."""
    operation = current_operation()
    return operation.call if operation is not None and isinstance(operation.call, kind) else None


def is_nested(runtime: Runtime) -> bool:
    """Whether a LangChain operation that is still running has led here."""
    operation = current_operation()
    while operation is not None and (operation.runtime is not runtime or operation.ended):
        operation = operation.parent
    return operation is not None


def start(runtime: Runtime, record: R, instance: object, *, hosts: bool = False) -> Operation[R] | None:
    """A new operation, or the one that this call tries again."""
    if (retry := Retry.current()) is not None and (again := retry.resume(instance)) is not None:
        return again
    if (fallbacks := Fallbacks.current()) is not None and fallbacks.claim(instance):
        record.fallback_used = True
    return runtime.start(record, layer=Layer.FRAMEWORK if hosts else None)


def observe_family(
    patcher: Patcher, base: str, methods: Mapping[str, Begin], *, optional: bool = False
) -> None:
    """Watch these methods on the class that `base` names, and on all its subclasses."""
    patcher.resolve(
        base,
        lambda module, name: patcher.observe_subclasses(getattr(module, name), methods),
        optional=optional,
    )
