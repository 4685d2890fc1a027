"""The types, required attributes and names that the two specifications lay down."""

import pytest

import spanloom
from spanloom_conventions import read, translate
from spanloom_conventions.model import records
from spanloom_conventions.model.providers import PROVIDERS, provider_named
from spanloom_conventions.translation.translator import SpanData, translate_span
from spanloom_conventions.write.writer import Writer
from tests.conventions.strategies import DIALECTS
from tests.support import openai_replies as replies
from tests.support.http import Script

PROVIDER = "gen_ai.provider.name"
DOUBLES = [
    (kind, field)
    for kind in records.RECORD_TYPES
    for field, annotation in kind.annotations.items()
    if annotation == "float | None" and field not in kind.unexported
]


def chat(**request):
    replies.client(Script(replies.chat())).chat.completions.create(
        model=replies.MODEL, messages=[], **request
    )


def keys_holding(attributes, wanted):
    """The keys with the value 7 or [7], as that type."""
    values = {key: value[0] if isinstance(value, list) else value for key, value in attributes.items()}
    return {key for key, value in values.items() if value == 7 and type(value) is wanted}


def test_whole_numbers_in_a_request_are_doubles(telemetry):
    telemetry.instrument()
    chat(temperature=0, top_p=1, presence_penalty=0, max_tokens=5)
    found = telemetry.attributes()
    names = ("temperature", "top_p", "presence_penalty", "max_tokens")
    assert [repr(found[f"gen_ai.request.{name}"]) for name in names] == ["0.0", "1.0", "0.0", "5"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_no_double_is_written_or_translated_as_an_integer(dialect):
    documents = [{"id": "a", "score": 7}]
    given = [kind(**{field: 7}) for kind, field in DOUBLES]
    for record in [*given, records.Retrieval(documents=documents), records.Rerank(documents=documents)]:
        assert not keys_holding(Writer(*dialect).write(record), int), record
        careless = {key: 7 if value == 7 else value for key, value in Writer().write(record).items()}
        assert keys_holding(translate(careless, "openinference"), int) <= careless.keys(), record


def test_translation_turns_a_foreign_integer_into_a_double():
    source = {
        "openinference.span.kind": "LLM",
        "llm.invocation_parameters": '{"top_p": 7}',
        "llm.cost.total": 7,
    }
    assert keys_holding(translate(source), float) == {"gen_ai.request.top_p", "app.cost_usd"}
    assert translate(translate(source), "openinference") == source | {
        "llm.invocation_parameters": '{"top_p":7.0}'
    }


@pytest.mark.parametrize("kind", [records.Inference, records.Retrieval])
@pytest.mark.parametrize(("version", "wanted"), [("1.41", float), ("0.1", int)])
def test_top_k_has_the_type_of_its_version(kind, version, wanted):
    assert len(keys_holding(Writer("genai", version).write(kind(top_k=7)), wanted)) == 1


def test_an_agent_has_the_provider_of_its_model_calls(telemetry):
    telemetry.instrument()
    with spanloom.turn("outer"), spanloom.step("plan"), spanloom.turn("inner"):
        chat()
    with spanloom.turn("idle"):
        pass
    found = [telemetry.attributes(f"invoke_agent {name}")[PROVIDER] for name in ("outer", "inner", "idle")]
    assert found == ["openai", "openai", "unknown"]


def test_an_embedding_span_has_each_conventions_name():
    record = records.Embeddings(provider="openai", request_model="e-1")
    spans = {
        name: SpanData(writer.write(record), writer.start_attributes(record).name, is_spanloom=True)
        for name in ("genai", "openinference", "both")
        for writer in [Writer(name)]
    }
    assert [span.name for span in spans.values()] == ["embeddings e-1", "CreateEmbeddings", "embeddings e-1"]
    assert translate_span(spans["genai"], "openinference") == spans["openinference"]
    assert translate_span(spans["openinference"], "genai") == spans["genai"]


def test_every_other_name_of_a_provider_leads_to_one_provider():
    for provider, names in PROVIDERS.items():
        assert {provider_named(name) for name in (provider, *names.aliases, *names.former)} == {provider}


@pytest.mark.parametrize("kind", [records.Retrieval, records.Inference, records.Rerank])
@pytest.mark.parametrize(("home", "other"), [("genai", "openinference"), ("openinference", "genai")])
def test_a_documents_version_source_and_date_are_in_both_conventions(kind, home, other):
    first = {"id": "a", "score": 0.5, "version": "3", "source": "https://example.com/a", "date": "2026-05-01"}
    record = kind(documents=[first, {"id": "b"}])
    written = Writer(home).write(record)
    there = translate_span(SpanData(written, is_spanloom=True), other)
    assert translate_span(there, home).attributes == written
    if kind is not records.Rerank:  # Its documents are those of a retrieval, which has these.
        assert read(written) == read(there.attributes) == record
