"""What Spanloom keeps in the OpenTelemetry context, and what it reads there."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry import context as otel_context
from opentelemetry.context import Context, get_current
from opentelemetry.context.contextvars_context import ContextVarsRuntimeContext
from opentelemetry.trace import INVALID_SPAN, set_span_in_context

if TYPE_CHECKING:
    from spanloom.core.operation import Operation

OPERATION_KEY = "spanloom.operation"
# The key has a random suffix and no public name. Knowing it saves a copy of the context for each span.
(SPAN_KEY,) = set_span_in_context(INVALID_SPAN, Context())
SUPPRESSION_KEYS = ("suppress_instrumentation", otel_context._SUPPRESS_INSTRUMENTATION_KEY)


def _fastest_access() -> tuple[Callable[[], Any], Callable[[Context], Any], Callable[[Any], None]]:
    """OpenTelemetry's functions are two calls deep above a ContextVar, which tells on every chunk."""
    token = otel_context.attach(get_current())
    otel_context.detach(token)
    if type(getattr(otel_context, "_RUNTIME_CONTEXT", None)) is ContextVarsRuntimeContext:
        return token.var.get, token.var.set, token.var.reset
    return get_current, otel_context.attach, otel_context.detach


# `leave` raises where `detach` logs: for a token that another context made.
current, enter, leave = _fastest_access()


def current_operation(context: Context | None = None) -> Operation[Any] | None:
    """The innermost operation, unless the application has since moved to another trace."""
    values: dict[str, Any] = current() if context is None else context
    operation: Operation[Any] | None = values.get(OPERATION_KEY)
    if operation is None:
        return None
    span = values.get(SPAN_KEY, INVALID_SPAN)
    if span is operation.span or span.get_span_context().trace_id == operation.trace_id:
        return operation
    return None


def is_suppressed(context: Context) -> bool:
    return bool(context.get(SUPPRESSION_KEYS[0]) or context.get(SUPPRESSION_KEYS[1]))
