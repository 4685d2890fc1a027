"""One hand-written span round a call, with fixed attributes: what the SDK costs any suite there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry import context, trace

from benchmarks.workloads import Workload, openai_calls, sql

_AROUND: dict[str, Callable[..., Workload]] = {
    "chat": openai_calls.chat,
    "sql": sql.statement,
    "image": openai_calls.image,
}


def one_span(around: str, attributes: int, is_traced: bool, **shape: Any) -> Workload:
    workload, tracer = _AROUND[around](**shape), trace.get_tracer(__name__)
    values = {f"key.{number}": "text" if number % 2 else number for number in range(attributes)}

    def call(sent: Any) -> Any:
        span = tracer.start_span(around, kind=trace.SpanKind.CLIENT, attributes=values)
        token = context.attach(trace.set_span_in_context(span))
        result = workload.call(sent)
        context.detach(token)
        span.end()
        return result

    return workload._replace(call=call) if is_traced else workload
