"""The OpenTelemetry providers that the application passed. None means the global one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from opentelemetry.util import types

if TYPE_CHECKING:
    from opentelemetry._logs import LoggerProvider
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from spanloom_conventions.write.limits import Limits

# Before 1.45, OpenTelemetry drops a span's nested attributes, and an event's lists of mixed types.
TAKES_ANY_VALUE = types.AttributeValue is types.AnyValue


class Providers(NamedTuple):
    tracer_provider: TracerProvider | None = None
    meter_provider: MeterProvider | None = None
    logger_provider: LoggerProvider | None = None


def span_limits(tracer: Any) -> Limits:
    """The SDK has no public way to ask for them. Any other tracer is assumed to have its defaults."""
    from spanloom_conventions.write.limits import UNLIMITED, Limits

    limits = getattr(tracer, "_span_limits", None)
    if limits is None:
        return Limits()
    count = limits.max_span_attributes
    return Limits(UNLIMITED.attributes if count is None else count, limits.max_span_attribute_length)
