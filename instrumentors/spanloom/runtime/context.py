"""What Spanloom keeps in the OpenTelemetry context, and what it reads there."""

from __future__ import annotations

from opentelemetry import context as otel_context
from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, set_span_in_context

OPERATION_KEY = "spanloom.operation"
# The attribute of another library's span that holds its `ForeignSpan`.
FOLLOWED = "_spanloom_followed"
# The key has a random suffix and no public name. Knowing it saves a copy of the context for each span.
(SPAN_KEY,) = set_span_in_context(INVALID_SPAN, Context())
SUPPRESSION_KEYS = ("suppress_instrumentation", otel_context._SUPPRESS_INSTRUMENTATION_KEY)


def is_suppressed(context: Context) -> bool:
    return bool(context.get(SUPPRESSION_KEYS[0]) or context.get(SUPPRESSION_KEYS[1]))


def without_trace(context: Context) -> Context:
    """The same context, in which the next span starts a new trace."""
    return Context({**context, SPAN_KEY: INVALID_SPAN, OPERATION_KEY: None})
