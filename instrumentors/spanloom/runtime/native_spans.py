"""Stands in for the tracer of a library that traces itself, so its spans neither leak nor repeat ours."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import NonRecordingSpan, Span, SpanKind, Status, StatusCode

from spanloom.diagnostics import guarded
from spanloom.runtime import failures
from spanloom.runtime.operation import Operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Record
from spanloom_conventions.tables import neutral
from spanloom_conventions.write.writer import exception_attributes

_GENAI = "gen_ai."
# What an operation's own record decides.
_RECORDED_KEYS = (_GENAI, neutral.ERROR_TYPE)

# Given the name and kind of the span that the library asks for: the operation that already stands for it.
Cover = Callable[[str, SpanKind], Operation[Any] | None]


class NativeTracer:
    def __init__(self, tracer: Any, scope: str, runtime: Runtime, cover: Cover) -> None:
        # The library's spans are parents of ours, so both must reach the same provider.
        provider = runtime.pipeline.providers.tracer_provider
        self._tracer = tracer if provider is None else provider.get_tracer(scope)
        self._cover = cover
        self._hidden_keys = (_GENAI,) if runtime.settings.convention == "openinference" else ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tracer, name)

    @contextmanager
    def start_as_current_span(
        self,
        name: str,
        *,
        kind: SpanKind = SpanKind.INTERNAL,
        attributes: Mapping[str, Any] | None = None,
        record_exception: bool = True,
        set_status_on_exception: bool = True,
        **options: Any,
    ) -> Iterator[Span]:
        if (operation := guarded(self._cover, name, kind)) is not None:
            shared = _AttributesOnly(operation.span, _RECORDED_KEYS)
            shared.set_attributes(attributes or {})
            yield shared
            return
        shown = _without(attributes or {}, self._hidden_keys)
        span = self._tracer.start_span(name, kind=kind, attributes=shown, **options)
        quiet = _WithoutMessages(span, self._hidden_keys)
        with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
            try:
                yield quiet
            except Exception as error:
                if record_exception:
                    quiet.record_exception(error)
                if set_status_on_exception:
                    quiet.set_status(StatusCode.ERROR)
                raise


def _without(attributes: Mapping[str, Any], hidden_keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if not key.startswith(hidden_keys)}


class _AttributesOnly(NonRecordingSpan):
    def __init__(self, span: Span, hidden_keys: tuple[str, ...]) -> None:
        super().__init__(span.get_span_context())
        self._span = span
        self._hidden_keys = hidden_keys

    def is_recording(self) -> bool:
        return self._span.is_recording()

    def set_attribute(self, key: str, value: Any) -> None:
        self.set_attributes({key: value})

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        if self._span.is_recording():
            self._span.set_attributes(_without(attributes, self._hidden_keys))


class _WithoutMessages(_AttributesOnly):
    """An error's message can quote its input, and these spans do not pass the privacy gate."""

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        self._span.set_status(status.status_code if isinstance(status, Status) else status)

    def record_exception(self, exception: BaseException, *args: Any, **kwargs: Any) -> None:
        record = Record()
        guarded(failures.describe, record, exception, False)
        if record.error_type is not None:
            self._span.add_event(neutral.EXCEPTION_EVENT, exception_attributes(record))
