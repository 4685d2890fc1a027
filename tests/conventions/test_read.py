import pytest
from hypothesis import given, settings

from spanloom_conventions import read
from spanloom_conventions.model import records
from spanloom_conventions.write.limits import UNLIMITED
from spanloom_conventions.write.writer import Writer
from tests.conventions.strategies import DIALECTS, any_record

WRITERS = [Writer(*dialect, UNLIMITED) for dialect in DIALECTS]


@settings(max_examples=150)
@given(any_record())
def test_every_dialect_gives_back_the_record_that_was_written(record):
    for writer in WRITERS:
        assert read(writer.write(record)) == record, writer.convention


@pytest.mark.parametrize(
    "attributes",
    [{}, {"http.request.method": "GET"}, {"session.id": "s", "user.id": "u", "metadata": "{}", "llm.x": 1}],
)
def test_a_span_of_neither_convention_is_no_record(attributes):
    assert read(attributes) is None


@pytest.mark.parametrize(
    "record",
    [
        records.Retrieval(documents=[]),
        records.Rerank(input_documents=[{"id": "a"}], documents=[]),
        records.Evaluation(content_refs={"explanation": "file:///x"}),
    ],
)
def test_facts_that_leave_almost_no_key(record):
    assert [read(writer.write(record)) for writer in WRITERS] == [record] * len(WRITERS)


def test_a_foreign_retrieval_that_found_nothing():
    assert read({"openinference.span.kind": "RETRIEVER", "output.value": '{"documents": []}'}).documents == []


def test_tool_definitions_without_a_type():
    record = read({"gen_ai.operation.name": "chat", "gen_ai.tool.definitions": '[{"name": "search"}]'})
    assert record.tool_definitions == [{"type": "function", "name": "search"}]
