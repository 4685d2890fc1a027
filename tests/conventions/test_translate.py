import json
import re
from pathlib import Path
from unittest.mock import ANY

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanloom_conventions import read, translate
from spanloom_conventions.model import records
from spanloom_conventions.translation.round_trip import leftovers_of
from spanloom_conventions.translation.translator import SpanData, translate_span
from spanloom_conventions.write.limits import UNLIMITED
from spanloom_conventions.write.writer import Writer
from tests.conventions import samples
from tests.conventions.samples import comparable, text
from tests.conventions.strategies import DIALECTS, any_record

WRITERS = {dialect: Writer(*dialect, UNLIMITED) for dialect in DIALECTS}
CONVENTIONS = ("genai", "openinference", "both")
OTHER = {"genai": "openinference", "openinference": "genai"}


def assert_survives(source, home):
    """A span in an older dialect comes home with today's keys added, as if it had never left."""
    before = comparable(source)
    direct = comparable(translate(source, home))
    assert direct.items() >= before.items() or home == "both"
    for to in CONVENTIONS:
        there = translate(source, to)
        assert translate(there, to) == there
        assert comparable(translate(there, home)) == direct, to
    assert comparable(source) == before


@settings(max_examples=80)
@given(any_record(), st.sampled_from(DIALECTS))
def test_our_own_spans_come_back_exactly(record, dialect):
    source = WRITERS[dialect].write(record)
    home = dialect[0]
    for to in CONVENTIONS:
        there = translate_span(SpanData(dict(source), is_spanloom=True), to)
        assert translate_span(there, to) == there
        assert comparable(translate_span(there, home).attributes) == comparable(source)


@settings(max_examples=80)
@given(any_record(), st.sampled_from(DIALECTS[:3]), st.sampled_from(DIALECTS))
def test_translating_our_own_span_gives_what_writing_it_would(record, source, target):
    if source[0] == target[0]:
        return
    span = SpanData(WRITERS[source].write(record), is_spanloom=True)
    translated = translate_span(span, *target).attributes
    facts = {key: value for key, value in translated.items() if key != "spanloom.translation"}
    assert read(facts) == record
    if target[0] != "both":
        assert comparable(facts) == comparable(WRITERS[target].write(record))


@pytest.mark.parametrize("name", samples.ALL)
def test_foreign_spans_survive(name):
    assert_survives(*samples.ALL[name])


def test_spans_that_the_first_release_translated_still_come_back():
    lines = Path(__file__).with_name("translated_by_0.1.0.jsonl").read_text(encoding="utf-8").splitlines()
    assert len(lines) == 16
    for name, translated in map(json.loads, lines):
        source, home = samples.ALL[name]
        assert comparable(translate(translated, home)) == comparable(translate(source, home)), name


@settings(max_examples=100)
@given(any_record(), st.sampled_from(DIALECTS[:3]), st.randoms(use_true_random=True))
def test_any_subset_of_a_dialects_keys_survives(record, dialect, dice):
    written = WRITERS[dialect].write(record)
    source = {key: value for key, value in written.items() if "span.kind" in key or dice.random() < 0.8}
    if dice.random() < 0.7:  # as another instrumentation would write it
        source = {
            key: value for key, value in source.items() if not re.search("^spanloom|_ref$|id_hash", key)
        }
    if dialect[0] == "genai" or "openinference.span.kind" in source:
        assert_survives(source, dialect[0])


junk = st.one_of(
    st.sampled_from(["", "{", "[1, 2]", "[{}]", '{"a": NaN}', "\ud800", '["\\ud800"]', "[" * 5000, "null"]),
    st.sampled_from([True, 0, -3, 2**70, 1.5, float("inf"), b"bytes", None, (), [1, "a"], {"role": 1}]),
    st.sampled_from(['[{"role": "user", "parts": [{"type": "blob", "content": 5, "modality": "image"}]}]']),
)
EXTRA_KEYS = [
    "spanloom.translation",
    "spanloom.unmapped",
    "spanloom.unmapped.x",
    "spanloom.name",
    "session.id",
]


@settings(max_examples=250)
@given(st.sampled_from(sorted(samples.ALL)), st.data())
def test_a_span_with_malformed_values_survives(name, data):
    source, home = samples.ALL[name]
    keys = st.sampled_from([*source, *EXTRA_KEYS])
    assert_survives(source | data.draw(st.dictionaries(keys, junk, min_size=1, max_size=3)), home)


def test_a_malformed_value_costs_only_itself():
    broken = {"gen_ai.input.messages": '[{"role": "us', "gen_ai.usage.input_tokens": "many"}
    whole = translate(samples.GENAI, "openinference")
    result = translate(samples.GENAI | broken, "openinference")
    assert dict(leftovers_of(result)) == broken
    lost = {key for key in whole if result.get(key) != whole[key]}
    assert all(
        key.startswith(("llm.input_messages.", "input.", "llm.token_count.", "spanloom.")) for key in lost
    )
    assert result["llm.token_count.completion"] == 7


@pytest.mark.parametrize("to", CONVENTIONS)
def test_a_span_of_neither_convention_passes_untouched(to):
    source = {"http.route": "/ask", "session.id": "s", "metadata": "{}", "db.system.name": "sqlite"}
    result = translate(source, to)
    assert result == source
    assert result is not source


def test_a_bad_target_names_the_choices():
    with pytest.raises(ValueError, match="genai, openinference, both"):
        translate({}, "otel")


def test_openinference_to_genai():
    assert comparable(translate(samples.OPENINFERENCE, "genai")) == comparable(
        {
            "http.route": "/ask",
            "user.id": "ada",
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "azure.ai.openai",
            "gen_ai.conversation.id": "s-1",
            "gen_ai.request.model": "gpt-x",
            "gen_ai.request.temperature": 0.2,
            "gen_ai.request.max_tokens": 50,
            "gen_ai.request.stop_sequences": ["END"],
            "gen_ai.response.model": "gpt-x-0101",
            "gen_ai.response.id": "chatcmpl-1",
            "gen_ai.response.finish_reasons": ["tool_call"],
            "gen_ai.usage.input_tokens": 12,
            "gen_ai.usage.output_tokens": 7,
            "gen_ai.usage.reasoning.output_tokens": 3,
            "gen_ai.input.messages": samples.HISTORY,
            "gen_ai.output.messages": [samples.REPLY],
            "gen_ai.tool.definitions": [samples.TOOL],
            "app.cost_usd": 0.01,
            "spanloom.translation": ANY,
            **{
                f"spanloom.unmapped.{key}": samples.OPENINFERENCE[key]
                for key in ("input.value", "output.value", "llm.invocation_parameters", "llm.finish_reason")
            },
            "spanloom.unmapped": {
                "llm.output_messages.0.message.contents.0.message_content.signature": "sig"
            },
        }
    )


def test_genai_to_openinference():
    flat = {
        key: value for key, value in samples.OPENINFERENCE.items() if "_messages." in key or ".tools." in key
    }
    del flat["llm.output_messages.0.message.contents.0.message_content.signature"]
    assert comparable(translate(samples.GENAI, "openinference")) == comparable(
        {
            **flat,
            "server.address": "api.example.com",
            "openinference.span.kind": "LLM",
            "llm.system": "openai",
            "llm.provider": "openai",
            "llm.model_name": "gpt-x-0101",
            "llm.request.model_name": "gpt-x",
            "llm.response.model_name": "gpt-x-0101",
            "llm.invocation_parameters": {"temperature": 0.2},
            "llm.finish_reason": "tool_call",
            "llm.token_count.prompt": 12,
            "llm.token_count.completion": 7,
            "llm.token_count.total": 19,
            "input.value": samples.HISTORY,
            "input.mime_type": "application/json",
            "output.value": [samples.REPLY],
            "output.mime_type": "application/json",
            "spanloom.finish_reasons": ["tool_call"],
            "spanloom.response_id": "chatcmpl-1",
            "spanloom.translation": {"from": "genai", "to": "openinference"},
        }
    )


def test_openllmetry_is_read_whole_and_not_copied():
    assert read(samples.OPENLLMETRY) == records.Inference(
        provider="openai",
        request_model="gpt-x",
        stream=True,
        input_tokens=12,
        output_tokens=7,
        cache_read_tokens=4,
        finish_reasons=["stop"],
        metadata={"team": "finance"},
        input_messages=samples.HISTORY,
        output_messages=[text("assistant", "4.2 million") | {"finish_reason": "stop"}],
        tool_definitions=[samples.TOOL],
    )
    there = translate(samples.OPENLLMETRY, "openinference")
    assert dict(leftovers_of(there)) == {"gen_ai.system": "OpenAI", "llm.headers": "None"}


def test_an_older_genai_span_gains_todays_keys():
    assert translate(samples.LEGACY, "genai") == samples.LEGACY | {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "azure.ai.openai",
        "gen_ai.usage.input_tokens": 12,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.request.seed": 1,
        "gen_ai.output.type": "json",
        "gen_ai.input.messages": ANY,
        "gen_ai.output.messages": ANY,
    }


def test_genai_versions_convert_into_each_other():
    nested = translate(samples.GENAI, "genai", genai_version="0.1")
    assert nested["gen_ai.input.messages"] == samples.HISTORY
    assert (
        json.loads(translate(nested, "genai", genai_version="1.41")["gen_ai.input.messages"])
        == samples.HISTORY
    )
    assert translate(translate(nested, "openinference"), "genai") == nested


def test_per_message_events_become_messages():
    record = read({"gen_ai.system": "openai", "gen_ai.request.model": "gpt-x"}, samples.EVENTS)
    assert record.input_messages == samples.HISTORY
    assert record.output_messages == [
        text("assistant", "first") | {"finish_reason": "stop"},
        text("assistant", "second") | {"finish_reason": "length"},
    ]
    assert record.finish_reasons == ["stop", "length"]


@pytest.mark.parametrize(
    ("kind", "operation"),
    [
        ("RERANKER", "rerank"),
        ("GUARDRAIL", "apply_guardrail"),
        ("EVALUATOR", "evaluate"),
        ("PROMPT", "render_prompt"),
        ("CHAIN", "invoke_workflow"),
        ("agent", "invoke_agent"),
    ],
)
def test_every_kind_is_typed(kind, operation):
    assert translate({"openinference.span.kind": kind})["gen_ai.operation.name"] == operation


def test_a_long_chat_keeps_every_message_in_few_keys():
    source = {"openinference.span.kind": "LLM", "llm.model_name": "gpt-x"}
    for index in range(300):
        prefix = f"llm.input_messages.{index}.message."
        source[prefix + "role"] = "user"
        source[prefix + "contents.0.message_content.type"] = "text"
        source[prefix + "contents.0.message_content.text"] = f"{index} " + "secret words " * 8
    there = translate(source, "genai")
    assert len(there) < 10
    assert len(json.loads(there["gen_ai.input.messages"])) == 300
    assert "secret" not in there["spanloom.unmapped"] + there["spanloom.translation"]
    assert translate(there, "openinference") == source
