"""Runs in a peer's environment: writes its spans for one workload, content on, as OTLP JSON."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from benchmarks.cases import CASES, ON
from benchmarks.subject import Subject


def emit(suite: str, case: str, path: Path) -> None:
    subject = Subject(suite, CASES[case], ON)
    exporter = InMemorySpanExporter()
    trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(exporter))  # type: ignore[attr-defined]
    subject.run(1)
    path.write_text(json.dumps(MessageToDict(encode_spans(exporter.get_finished_spans()))) + "\n")


if __name__ == "__main__":
    emit(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
