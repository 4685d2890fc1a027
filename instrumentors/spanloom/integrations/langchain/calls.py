"""What all of LangChain's calls share: each has a config, and may be retried or be a fallback."""

from __future__ import annotations

from collections.abc import Sequence
from time import time_ns
from typing import Any, NamedTuple, TypeVar

from spanloom.extend import Call, Layer, Marker, Operation, Record, guarded, try_again, was_billed
from spanloom.integrations.langchain import configs
from spanloom.integrations.langchain.objects import fields_of, unbound

R = TypeVar("R", bound=Record)


class ConfiguredCall(Call[R]):
    """A call whose config may name its user, tenant and conversation, and give it labels."""

    layer = Layer.FRAMEWORK
    inherited: list[configs.Values]

    def configs(self) -> list[Any]:
        """The configs that apply to the call. An earlier one wins."""
        return [self.argument("config"), configs.labels_in(fields_of(self.instance))]

    def runtime_context(self) -> Any:
        return None

    def open(self, record: R) -> Operation[R] | None:
        outer: ConfiguredCall[Any] | None = ConfiguredCall.enclosing()
        above = None if outer is None else outer.inherited
        values = guarded(configs.read, self.runtime, record, self.configs(), self.runtime_context(), above)
        self.inherited = values or []
        return super().open(record)


class RetriableCall(ConfiguredCall[R]):
    """A call of a model, tool or retriever. All its tries are one operation."""

    _retry: Retry | None = None

    def open(self, record: R) -> Operation[R] | None:
        self._retry = Retry.current()
        if self._retry is not None and (failed := self._retry.resume(self.instance)) is not None:
            self.inherited = failed.inherited
            return failed.operation
        if (fallbacks := Fallbacks.current()) is not None and fallbacks.claim(self.instance):
            record.fallback_used = True
        return super().open(record)

    def end(self, error: BaseException | None = None) -> None:
        if error is None or self._retry is None or not self._retry.hold(self, error):
            super().end(error)


class _Failure(NamedTuple):
    call: RetriableCall[Any]
    error: BaseException
    time: int


class Retry(Marker):
    """Holds a failed call's span open in case it is tried again."""

    _failure: _Failure | None = None
    _is_open = True

    def hold(self, call: RetriableCall[Any], error: BaseException) -> bool:
        if was_billed(call.operation) or not self._is_open or call.operation.parent is not self.parent:
            return False
        self._release()
        self._failure = _Failure(call, error, time_ns())
        return True

    def resume(self, instance: object) -> RetriableCall[Any] | None:
        """The failed call, if this one tries it again."""
        failure = self._failure
        if failure is None or failure.call.instance is not instance:
            self._release()
            return None
        self._failure = None
        try_again(failure.call.operation, failure.error, failure.time)
        return failure.call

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
