"""However large a record, its span stays within the limits and says what was cut."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from spanloom.config.otel_providers import TAKES_ANY_VALUE
from spanloom_conventions import read
from spanloom_conventions.model import messages, records
from spanloom_conventions.model.fields import Role
from spanloom_conventions.tables import genai
from spanloom_conventions.write.limits import UNLIMITED, Limits
from spanloom_conventions.write.writer import Writer
from tests.conventions.strategies import DIALECTS, any_record

STRUCTURE = {"type", "role", "finish_reason", "modality", "parameters", "operation", "content_refs"}
JSON_KEYS = genai.STRUCTURED - {"gen_ai.tool.call.arguments", "gen_ai.tool.call.result"} | {
    "llm.invocation_parameters",
    "embedding.invocation_parameters",
    "metadata",
}
JSON_ENDINGS = (".json_schema", ".document.metadata", ".function.arguments")


def inflated(value, length, count, filler):
    """Every text is `length` long, and every outermost list has `count` times its items."""
    if isinstance(value, str):
        return (value + filler * length)[:length]
    if isinstance(value, list):
        return [inflated(item, length, 1, filler) for item in value] * count
    if isinstance(value, dict):
        return {
            key: item if key in STRUCTURE else inflated(item, length, count, filler)
            for key, item in value.items()
        }
    return value


@st.composite
def large_record(draw):
    record = draw(any_record())
    length, count = draw(st.sampled_from([(10, 1), (10, 80), (400, 40), (9000, 2), (90_000, 1)]))
    return type(record)(
        **inflated(vars(record), length, count, draw(st.sampled_from(["x", "😀", '"', "\ud800"])))
    )


limit_sets = st.builds(
    Limits,
    st.sampled_from([128, 128, 32, 8]),
    st.sampled_from([None, None, 4096, 100]),
    st.just(Limits().content_bytes),
)


@settings(max_examples=50)
@given(large_record(), st.sampled_from(DIALECTS), limit_sets)
def test_the_sdk_has_nothing_left_to_cut(record, dialect, limits):
    nested = None if TAKES_ANY_VALUE else False
    attributes = Writer(*dialect, limits, nested=nested).write(record)
    sdk_limits = SpanLimits(
        max_span_attributes=limits.attributes, max_span_attribute_length=limits.value_length
    )
    span = TracerProvider(span_limits=sdk_limits, shutdown_on_exit=False).get_tracer("t").start_span("s")
    span.set_attributes(attributes)
    assert span.dropped_attributes == 0
    assert json.dumps(dict(span.attributes), default=dict) == json.dumps(attributes)
    assert encode_spans([span]).ByteSize() < 240_000

    for key, value in attributes.items():
        if isinstance(value, str) and (key in JSON_KEYS or key.endswith(JSON_ENDINGS)):
            json.loads(value)
    if attributes != Writer(*dialect, UNLIMITED, nested=nested).write(record):
        assert any(key.startswith("spanloom.truncated.") for key in attributes)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_what_matters_survives_a_long_chat(dialect):
    history = [messages.message("user", [messages.text(f"{index} " + "word " * 500)]) for index in range(500)]
    record = records.Inference(
        request_model="m",
        input_tokens=9,
        finish_reasons=["stop"],
        conversation_id="c",
        input_messages=history,
        output_messages=[messages.message("assistant", [messages.text("Yes.")], reason="stop")],
        tool_definitions=[messages.tool_definition(f"tool_{index}") for index in range(60)],
    )
    kept = read(Writer(*dialect).write(record))
    first, *_, last = map(messages.text_of, kept.input_messages)
    assert first.startswith("0 word")
    assert last.startswith("499 word")
    kept.input_messages = history
    assert kept == record


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_number_of_documents_is_that_before_any_cut(dialect):
    documents = [messages.document(index, 0.5, content="word " * 100) for index in range(5000)]
    assert Writer(*dialect).write(records.Retrieval(documents=documents))["app.retrieval.returned"] == 5000


def test_parameters_stay_json_when_long_metadata_has_spent_its_budget():
    long = dict.fromkeys(records.Inference.fields_with(Role.IDENTIFIER, Role.JOIN_KEY), "x" * 9000)
    record = records.Inference(**long, temperature=0.5)
    assert json.loads(Writer("openinference").write(record)["llm.invocation_parameters"]) == {
        "temperature": 0.5
    }
