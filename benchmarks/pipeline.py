"""The OpenTelemetry SDK beneath a measured process, and a census of the spans that reach it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import (
    BatchSpanProcessor,
    SimpleSpanProcessor,
    SpanExporter,
    SpanExportResult,
)
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON, ParentBased, Sampler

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
    if "db.system" in attributes or "db.system.name" in attributes:
        return "sql"
    words = {str(attributes.get(key)).lower() for key in _KIND_KEYS}
    return next((kind for kind, names in _KINDS.items() if words.intersection(names)), "other")


class _Exporter(SpanExporter):
    def __init__(self, encodes: bool) -> None:
        self.encodes = encodes
        self.count = 0
        self.kept: list[ReadableSpan] | None = []

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.count += len(spans)
        if self.kept is not None:
            self.kept += spans
        if self.encodes:
            encode_spans(spans).SerializeToString()
        return SpanExportResult.SUCCESS


class _Switch(Sampler):
    """Samples during the census, so that unsampled rows also know who would record the operation."""

    chosen: Sampler = ALWAYS_ON

    def should_sample(self, *args: Any, **kwargs: Any) -> Any:
        return self.chosen.should_sample(*args, **kwargs)

    def get_description(self) -> str:
        return "Switch"


class Pipeline:
    """`name` is one of traces, metrics, unsampled, otlp and zero-code. It sets the global providers."""

    def __init__(self, name: str) -> None:
        self.batches = name == "otlp"
        self.exporter = _Exporter(encodes=self.batches)
        self._switch = _Switch()
        if name != "zero-code":  # The launcher has made its own.
            sampler = ParentBased(self._switch if name == "unsampled" else ALWAYS_ON)
            trace.set_tracer_provider(TracerProvider(sampler=sampler))
        if name in ("metrics", "otlp"):
            metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
        self.processor = (BatchSpanProcessor if self.batches else SimpleSpanProcessor)(self.exporter)
        cast(TracerProvider, trace.get_tracer_provider()).add_span_processor(self.processor)

    def flush(self) -> None:
        if self.batches:
            self.processor.force_flush()

    def census(self) -> tuple[Counter[str], int]:
        """The kinds and the OTLP size of the spans since the last census."""
        spans, self.exporter.kept = self.exporter.kept or [], []
        kinds = Counter(map(kind_of, spans))
        if any(span.parent and kind_of(span) == "model" for span in spans):
            kinds["enclosing"] = 1  # Something stands for the chain or query as a whole.
        return kinds, encode_spans(spans).ByteSize()

    def begin_timing(self) -> None:
        self.exporter.kept = None
        self._switch.chosen = ALWAYS_OFF
