"""What model calls, tools and retrievals share: LangChain may retry them, or fall back to them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from time import time_ns
from typing import Any, Generic, NamedTuple, TypeVar

from opentelemetry.context import Context

from spanloom.diagnostics import guarded
from spanloom.patching.calls import Begin, CallObserver
from spanloom.patching.patcher import Patcher
from spanloom.runtime.merging import try_again, was_billed
from spanloom.runtime.operation import Layer, Operation, current_context, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Record

R = TypeVar("R", bound=Record)
C = TypeVar("C")

_RETRY_KEY = "spanloom.langchain.retry"
FALLBACK_KEY = "spanloom.langchain.fallback"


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
        retry: Any = self.operation.parent_context.get(_RETRY_KEY)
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
    context: Any = current_context()
    if _RETRY_KEY in context and (again := context[_RETRY_KEY].resume(instance)) is not None:
        return again  # type: ignore[no-any-return]
    if FALLBACK_KEY in context and context[FALLBACK_KEY].claim(instance):
        record.fallback_used = True
    return runtime.start(record, context, layer=Layer.FRAMEWORK if hosts else None)


class _Failure(NamedTuple):
    call: Call[Any]
    error: BaseException
    time: int


class Retry(CallObserver):
    """Holds a failed call's span open in case it is tried again, so that all its tries are one operation."""

    def __init__(self) -> None:
        self.context = Context({**current_context(), _RETRY_KEY: self})
        self._parent = current_operation()
        self._failure: _Failure | None = None
        self._is_open = True

    def hold(self, call: Call[Any], error: BaseException) -> bool:
        operation = call.operation
        if was_billed(operation) or not self._is_open or operation.parent is not self._parent:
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
        operation = failure.call.operation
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


def observe_family(
    patcher: Patcher, base: str, methods: Mapping[str, Begin], *, optional: bool = False
) -> None:
    """Watch these methods on the class that `base` names, and on all its subclasses."""
    patcher.resolve(
        base,
        lambda module, name: patcher.observe_subclasses(getattr(module, name), methods),
        optional=optional,
    )
