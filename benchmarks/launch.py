"""Sets a process up as `opentelemetry-instrument` does, with OTLP exporters that encode and send nothing."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, cast
from unittest.mock import patch

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.instrumentation import auto_instrumentation
from opentelemetry.sdk.metrics.export import MetricExporter, MetricExportResult, MetricsData
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from benchmarks.results import Census
from benchmarks.suites import SPANLOOM, Variant

_OTLP = "opentelemetry.exporter.otlp.proto.http"
_VERSION_CHECK = f"{auto_instrumentation.__name__}._load.get_dist_dependency_conflicts"
_KIND_KEYS = ("gen_ai.operation.name", "openinference.span.kind", "llm.request.type", "traceloop.span.kind")
_KINDS = {
    "model": ("chat", "text_completion", "completion", "generate_content", "llm"),
    "embeddings": ("embeddings", "embedding"),
    "retrieval": ("retrieval", "retriever", "vector_db_retrieve"),
    "rerank": ("rerank", "reranker"),
    "tool": ("execute_tool", "tool"),
    "root": ("invoke_agent", "agent", "invoke_workflow", "workflow"),
}


def kind_of(span: ReadableSpan) -> str:
    """What a span records, in whichever suite's words it says so."""
    attributes = span.attributes or {}
    words = {str(attributes.get(key)).lower() for key in _KIND_KEYS}
    if kind := next((kind for kind, names in _KINDS.items() if words.intersection(names)), None):
        return kind
    database = attributes.get("db.system") or attributes.get("db.system.name")
    return {"sqlite": "sql", "qdrant": "retrieval"}.get(str(database).lower(), "other")


class _Spans(SpanExporter):
    """The launcher makes the instance, so what it sees is kept on the class."""

    count = 0
    kept: list[ReadableSpan] | None = None

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        _Spans.count += len(spans)
        if _Spans.kept is not None:
            _Spans.kept += spans
        encode_spans(spans).SerializeToString()
        return SpanExportResult.SUCCESS


class _Metrics(MetricExporter):
    def export(self, metrics_data: MetricsData, *_: Any, **__: Any) -> MetricExportResult:
        encode_metrics(metrics_data).SerializeToString()
        return MetricExportResult.SUCCESS

    def force_flush(self, *_: Any, **__: Any) -> bool:
        return True

    def shutdown(self, *_: Any, **__: Any) -> None:
        pass


class _Complaints(logging.Handler):
    """Keeps the first warning, since a suite that is failing inside may look cheap."""

    first: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self.first = self.first or record.getMessage().strip().partition("\n")[0][:160]


class Telemetry:
    """What a launched process exports."""

    def __init__(self) -> None:
        self.spans, self.complaints = _Spans, _Complaints(logging.WARNING)

    def flush(self) -> None:
        cast(TracerProvider, trace.get_tracer_provider()).force_flush()

    def begin_census(self) -> None:
        self.spans.kept = []

    def end_census(self) -> Census:
        spans, self.spans.kept = self.spans.kept or [], None
        kinds = Counter(map(kind_of, spans))
        if any(span.parent and kind_of(span) == "model" for span in spans):
            kinds["enclosing"] = 1  # Something stands for the chain or query as a whole.
        return Census(dict(kinds), encode_spans(spans).ByteSize(), self.complaints.first)


@cache
def launch(suite: str, variant: Variant | None) -> Telemetry:
    """Once for a process and its forks. With no variant, only the SDK is set up."""
    telemetry = Telemetry()
    logging.getLogger().addHandler(telemetry.complaints)
    os.environ.update(OTEL_TRACES_EXPORTER="otlp_proto_http", OTEL_METRICS_EXPORTER="otlp_proto_http")
    os.environ.update(variant.variables(suite) if variant else {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "*"})
    with ExitStack() as stack:
        stack.enter_context(patch(f"{_OTLP}.trace_exporter.OTLPSpanExporter", _Spans))
        stack.enter_context(patch(f"{_OTLP}.metric_exporter.OTLPMetricExporter", _Metrics))
        if suite != SPANLOOM:  # A peer whose declared range ends below the pinned release gets its chance.
            stack.enter_context(patch(_VERSION_CHECK, return_value=None))
        auto_instrumentation.initialize(swallow_exceptions=False)
    return telemetry
