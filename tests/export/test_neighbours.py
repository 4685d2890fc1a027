import json
import math

from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import spanloom
from spanloom.export import otlp_reader


def test_bare_nan_and_infinity_cost_nothing(tmp_path):
    values = [{"doubleValue": number} for number in (math.nan, math.inf, -math.inf)]
    values.append({"stringValue": 'say "NaN" or \\ NaN'})
    attributes = [{"key": f"k{n}", "value": value} for n, value in enumerate(values)]
    span = {"traceId": "1" * 32, "spanId": "2" * 16, "attributes": attributes}
    line = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
    (path := tmp_path / "traces.jsonl").write_text(f"{line}\n{line[:-20]}")
    whole, torn = otlp_reader.read_requests(str(path))
    (read,) = otlp_reader.spans_of(whole.request)
    quoted = [{"doubleValue": word} for word in ("NaN", "Infinity", "-Infinity")]
    assert [pair["value"] for pair in read["attributes"]] == [*quoted, values[-1]]
    assert torn.damage == "cut short"


def test_sampling_spares_processors_that_export_nothing():
    class Counting(SpanProcessor):
        def on_end(self, span):
            ended.append(span.name)

    ended, exporter, provider = [], InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    spanloom.instrument(tracer_provider=provider, sampling={"keep_share": 0})
    provider.add_span_processor(Counting())
    with spanloom.turn("dull"):
        pass
    with spanloom.turn("incident") as turn:
        turn.keep()
    assert ended == ["invoke_agent dull", "invoke_agent incident"]
    assert [span.name for span in exporter.get_finished_spans()] == ["invoke_agent incident"]
