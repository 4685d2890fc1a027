import base64
import gzip
import io
import json
import math
import sys

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans as official_encoding
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanloom.export import otlp_reader
from spanloom.export.otlp_json import (
    MAX_NESTING,
    decode_attributes,
    encode_attributes,
    encode_spans,
    to_line,
)
from spanloom.export.otlp_reader import parse_request, read_requests, spans_of


def request(name="a", **members):
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": name, **members}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def line(name="a", **members):
    return to_line(request(name, **members))


def pretty(name):
    return json.dumps(request(name), indent=2).encode() + b"\n"


@pytest.fixture
def read(tmp_path):
    def read_back(data):
        path = tmp_path / "traces"
        path.write_bytes(data)
        return [
            (entry.line, entry.damage or "".join(span["name"] for span in spans_of(entry.request)))
            for entry in read_requests(str(path))
        ]

    return read_back


@pytest.fixture
def spans(telemetry):
    caller = trace.SpanContext(5, 6, True, trace.TraceFlags(1), trace.TraceState([("vendor", "x")]))
    values = {"text": "é\n", "count": -3, "share": 0.5, "flag": False, "list": ["a", "b"], "empty": ""}
    context = trace.set_span_in_context(trace.NonRecordingSpan(caller))
    with telemetry.tracer.start_as_current_span("server", context, trace.SpanKind.SERVER, values):
        other = telemetry.provider.get_tracer("other", "1.0", "https://example.com/schema")
        with other.start_as_current_span("client", links=[trace.Link(caller, {"why": "retry"})]) as span:
            span.add_event("event", {"n": 1})
            span.set_status(trace.StatusCode.ERROR, "broken")
    return telemetry.spans


def without(value, *names):
    if isinstance(value, list):
        return [without(item, *names) for item in value]
    if isinstance(value, dict):
        return {key: without(item, *names) for key, item in value.items() if key not in names and item != {}}
    return value


def test_spans_are_encoded_as_the_official_encoder_does_and_its_protobuf_json_reads_the_same(spans):
    official = json.dumps(MessageToDict(official_encoding(spans))).encode()
    assert b"SPAN_KIND_SERVER" in official
    ours = to_line(encode_spans(spans))
    # SDK releases differ in whether they send trace flags and a link's trace state.
    optional = ("flags", "traceState")
    assert without(parse_request(ours), *optional) == without(parse_request(official), *optional)
    server = next(spans_of(json.loads(ours)))
    assert (server["flags"], server["traceState"], server["parentSpanId"]) == (0x301, "vendor=x", f"{6:016x}")


scalars = (
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | st.text()
) | st.binary()
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


def round_trip(attributes):
    data = line(attributes=encode_attributes(attributes))
    return decode_attributes(next(spans_of(parse_request(data)))["attributes"])


@given(st.dictionaries(st.text(), values, max_size=4))
def test_attributes_survive_and_protobuf_accepts_them(attributes):
    assert round_trip(attributes) == attributes
    ParseDict(request(attributes=encode_attributes(attributes)), ExportTraceServiceRequest())


def test_values_that_otlp_cannot_hold_cost_only_themselves():
    deep = "leaf"
    for _ in range(500):
        deep = {"k": deep}
    result = round_trip({"nan": math.nan, "big": 2**70, "half": "a\ud83db", "deep": deep})
    assert math.isnan(result.pop("nan"))
    assert str(result.pop("deep")).count("{") == MAX_NESTING
    assert result == {"big": str(2**70), "half": "a?b"}


@pytest.mark.parametrize(
    ("data", "numbers"),
    [
        (line("a") + line("b"), (1, 2)),
        (b"\xef\xbb\xbf" + line("a") + b"\xef\xbb\xbf" + line("b").rstrip(), (1, 2)),
        ((b"\n" + line("a") + b" \n" + line("b") + b"\n").replace(b"\n", b"\r\n"), (2, 4)),
        (gzip.compress(line("a")) + gzip.compress(line("b")), (1, 2)),
        (pretty("a") + pretty("b"), (1, 18)),
        (b"\xef\xbb\xbf" + (pretty("a") + line("b")).replace(b"\n", b"\r\n"), (1, 18)),
    ],
    ids=["plain", "bom", "crlf", "gzip", "pretty", "pretty-windows"],
)
def test_a_file_reads_the_same_however_it_was_saved(read, data, numbers):
    assert read(data) == list(zip(numbers, "ab", strict=True))


def test_standard_input_may_be_gzip(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(gzip.compress(line())))))
    assert [entry.request for entry in read_requests("-")] == [request()]


def nested(depth):
    return b'{"arrayValue":{"values":[' * depth + b"]}}" * depth


@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        (line()[:40], "cut short|malformed"),
        (b'{"resourceSpans":[', "cut short"),
        (b"{", "cut short"),
        (b"plain words", "malformed"),
        (b"[1]", "JSON array"),
        (line().replace(b"\n", b"\r") * 2, "CR alone"),
        (b'{"name": "console exporter"}', "no resourceSpans"),
        (line("\xe9").decode().encode("latin-1"), "UTF-8"),
        (line(traceId="xyz"), "an id is neither"),
        (line(spanId=""), "no traceId or spanId"),
        (line(kind="sideways"), "not a kind"),
        (line(startTimeUnixNano="noon"), "not a time"),
        (line(startTimeUnixNano=[1]), "not OTLP JSON"),
        (line(attributes={"a": 1}), "attributes"),
        (line(attributes=[{"key": "a", "value": {"intValue": "1.5"}}]), "intValue"),
        (line(attributes=[{"key": "a", "value": {"bytesValue": "A"}}]), "bytesValue"),
        (
            line(attributes=[{"key": "a", "value": 0}]).replace(b":0", b":" + nested(65)),
            "nested more than 64",
        ),
        (line(unknown=0).replace(b":0", b":" + b"[" * 100_000 + b"]" * 100_000), "nested more than 64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_costs_one_line_and_is_named(read, damaged, cause):
    first, (number, damage), last = read(line("a") + damaged.rstrip() + b"\n" + line("b"))
    assert (first, number, last) == ((1, "a"), 2, (3, "b"))
    assert any(word in damage for word in cause.split("|"))


def test_a_line_or_document_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(otlp_reader, "MAX_LINE_BYTES", 2**20)
    wide = b"{\n" + (b" " * 2**19 + b"\n") * 3 + b"}\n"
    assert read(line("x" * 2**22) + wide + line("b")) == [
        (1, "the line is larger than 1 MB"),
        (2, "the document is larger than 1 MB; write one request on each line"),
        (7, "b"),
    ]


def test_a_cut_gzip_file_gives_what_it_has(read):
    *whole, (_, damage) = read(gzip.compress(line("a")) + gzip.compress(line("b"))[:20])
    assert whole == [(1, "a")]
    assert "gzip data is damaged" in damage


def test_utf_16_is_named(read):
    with pytest.raises(OSError, match="UTF-16"):
        read(line().decode().encode("utf-16"))


def test_logs_and_metrics_are_not_damage(read):
    assert read(b'{"resourceLogs":[]}\n{"resourceMetrics":[{}]}\n{}\n') == [(1, ""), (2, ""), (3, "")]


def test_ids_and_enums_get_one_spelling_and_unknown_members_stay():
    parent = base64.urlsafe_b64encode(b"\xff" * 8).decode().rstrip("=")
    given = line(traceId="AB" * 16, parentSpanId=parent, kind="client", status={"code": "Error"}, future=1)
    assert parse_request(given) == request(parentSpanId="ff" * 8, kind=3, status={"code": 2}, future=1)


@given(st.data())
def test_a_corrupted_line_is_read_or_refused(data):
    whole = bytearray(line(kind=1, attributes=encode_attributes({"a": [1, 2.5, b"xy", {"b": True}]})))
    whole[data.draw(st.integers(0, len(whole) - 1))] = data.draw(st.integers(0, 255))
    try:
        parsed = parse_request(bytes(whole))
    except ValueError:
        return
    assert all(isinstance(decode_attributes(span.get("attributes")), dict) for span in spans_of(parsed))
