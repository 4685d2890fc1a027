"""Gets and sets OpenTelemetry's current context, as directly as can be done."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.context import Context, get_current
from opentelemetry.context.contextvars_context import ContextVarsRuntimeContext


def _fastest_access() -> tuple[Callable[[], Any], Callable[[Context], Any], Callable[[Any], None]]:
    """Use OpenTelemetry's ContextVar itself. Its own functions add two calls, for every chunk."""
    token = otel_context.attach(get_current())
    otel_context.detach(token)
    if type(getattr(otel_context, "_RUNTIME_CONTEXT", None)) is ContextVarsRuntimeContext:
        return token.var.get, token.var.set, token.var.reset
    return get_current, otel_context.attach, otel_context.detach


# `leave` raises where `detach` logs: for a token that another context made.
current, enter, leave = _fastest_access()
