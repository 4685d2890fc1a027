"""A reference to a span is its W3C `traceparent`: a string of 55 characters that holds only ids."""

from __future__ import annotations

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanContext, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from spanloom.diagnostics import warn_once
from spanloom.runtime.operation import current_context

_HEADER = "traceparent"
_FORMAT = TraceContextTextMapPropagator()


def reference_to(span: Span) -> str | None:
    ids = span.get_span_context()
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}" if ids.is_valid else None


def current_ref() -> str | None:
    """A reference to the current span, whoever started it, or None outside a trace."""
    return reference_to(get_current_span(current_context()))


def referenced(ref: object) -> SpanContext | None:
    """References come back from clients and databases, so a bad one warns and never raises."""
    if ref is None:
        return None
    ids = get_current_span(_FORMAT.extract({_HEADER: str(ref).lower()}, Context())).get_span_context()
    if not ids.is_valid:
        warn_once("a span reference was ignored, because it is not a value of `.ref` or `current_ref()`")
        return None
    return ids
