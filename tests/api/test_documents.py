"""The one reader of documents and filters, through the API. tests/stack/stores has the real stores."""

import dataclasses
import datetime
import io
import json
import sqlite3
from pathlib import PurePosixPath
from types import SimpleNamespace

import numpy
import pytest
import sqlalchemy
import urllib3
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document

import spanloom
from tests.support.retriever_contract import COMPONENT, documents_of

DENSE = [COMPONENT] * 16


def read(telemetry, result, **options):
    telemetry.clear()
    telemetry.instrument(**options)
    spanloom.retrieval("atlas")(lambda: result)()
    return documents_of(telemetry.one())


def rows(sql):
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        return connection.exec_driver_sql(sql).all()


def sqlite_rows(sql):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute(sql).fetchall()


HIT = {"id": "7", "score": 0.5, "content": "north"}
SOURCED = HIT | {"source": "a.md"}
KNOWLEDGE_BASE = {"x-amz-bedrock-kb-chunk-id": "7", "x-amz-bedrock-kb-source-uri": "a.md"}
SHAPES = {
    "pair": ([({"id": 7, "text": "north"}, numpy.float32(0.5))], HIT),
    "score first": ([[0.5, {"id": 7, "text": "north"}]], HIT),
    "two lists": (([{"id": 7, "text": "north"}], [0.5]), HIT),
    "row": ([(7, "north", 0.5)], HIT),
    "sqlalchemy row": (rows("SELECT 'north' AS text, 0.5 AS score, 7 AS id, 'a.md' AS source"), SOURCED),
    "sqlite row": (sqlite_rows("SELECT 'north' AS text, 0.5 AS score, 7 AS id, 'a.md' AS source"), SOURCED),
    "chroma": ({"ids": [["7"]], "documents": [["north"]], "distances": [[0.5]], "metadatas": [[None]]}, HIT),
    "milvus": ([[{"id": 7, "distance": 0.5, "entity": {"text": "north"}}]], HIT),
    "opensearch": (
        {"hits": {"hits": [{"_id": "7", "_version": 3, "_score": 0.5, "_source": {"text": "north"}}]}},
        HIT,
    ),
    "lancedb": ([{"id": 7, "text": "north", "vector": DENSE, "_distance": 0.5}], HIT),
    "qdrant": ([SimpleNamespace(id=7, version=3, score=0.5, payload={"text": "north"})], HIT),
    "faiss": ((numpy.array([[0.5, 9.0]]), numpy.array([[7, -1]])), {"id": "7", "score": 0.5}),
    "bedrock": (
        {"retrievalResults": [{"content": {"text": "north"}, "score": 0.5, "metadata": KNOWLEDGE_BASE}]},
        SOURCED,
    ),
    "openai": (
        {"data": [{"file_id": "7", "filename": "a.md", "score": 0.5, "content": [{"text": "north"}]}]},
        SOURCED,
    ),
    "haystack": (
        {"documents": [SimpleNamespace(id="7", score=0.5, content="north", meta={"file_path": "a.md"})]},
        SOURCED,
    ),
    "path": ([(Document("north", id="7", metadata={"source": PurePosixPath("a.md")}), 0.5)], SOURCED),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(telemetry, shape):
    result, expected = SHAPES[shape]
    (document,) = read(telemetry, result, capture_content=True)
    document.pop("metadata", None)
    assert document == expected
    assert read(telemetry, result) == [{name: expected[name] for name in expected if name != "content"}]


def test_a_document_without_an_id_gets_a_stable_keyed_one(telemetry):
    pages = [
        Document(text, metadata={"source": source})
        for text, source in [("north", "a.md"), ("east", "a.md"), ("north", "b.md")]
    ]
    first, again, other_key = (read(telemetry, pages, hash_key=key * 32) for key in "aab")
    assert first == again
    assert [each["id"].partition("#")[0] for each in first] == [each["source"] for each in first]
    assert len({each["id"] for each in first + other_key}) == 6


@pytest.mark.parametrize(
    "source",
    [
        "mail/MARK@example.com/1.eml",
        "https://wiki.example/a?token=MARK0123456789",
        "Dear MARK,\nthanks",
        "Please send MARK the new contract.",
        "MARK " * 20,
    ],
)
def test_a_source_leaves_without_secrets_or_prose(telemetry, source):
    (document,) = read(telemetry, [Document("north", metadata={"source": source, "date": "MARK's birthday"})])
    assert "#" in document["id"] and b"MARK" not in telemetry.otlp_bytes()


@pytest.mark.parametrize(
    "date", [datetime.date(2026, 3, 1), "2026-03-01T09:00:00Z", 1772355600, 1772355600_000]
)
def test_dates(telemetry, date):
    assert read(telemetry, [{"id": 1, "metadata": {"updated_at": date}}])[0]["date"].startswith("2026-03-01")


@dataclasses.dataclass
class Sparse:
    indices: list
    values: list


VECTORS = [
    DENSE,
    tuple(DENSE),
    [0, *DENSE],
    list(numpy.array(DENSE, "float32")),
    numpy.array(DENSE),
    [DENSE, DENSE],
    [4375] * 64,
    str(DENSE),
    json.dumps({"text": "north", "v": DENSE}),
    {"indices": [3, 9], "values": DENSE[:2]},
    Sparse([3, 9], DENSE[:2]),
    {3: COMPONENT, 9: COMPONENT},
    list(enumerate(DENSE)),
    {"embedding": DENSE[:3]},
    {"title_vector": "4375" * 40},
]
NESTINGS = st.lists(
    st.sampled_from([lambda x: [x], lambda x: {"a": x}, lambda x: ("b", x), lambda x: Sparse([], {"c": x})]),
    max_size=3,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=8)
@pytest.mark.parametrize("vector", VECTORS, ids=range(len(VECTORS)))
@given(nestings=NESTINGS)
def test_no_vector_however_it_is_held(telemetry, vector, nestings):
    for nest in nestings:
        vector = nest(vector)
    rest = {"box": [0.1, 0.2, 0.3, 0.4], "pages": list(range(10)), "embedding_model": "compass"}
    (document,) = read(telemetry, [{"id": 1, "metadata": {"held": vector, **rest}}], capture_content=True)
    assert "4375" not in json.dumps(document)
    assert {name: document["metadata"][name] for name in rest} == rest


@pytest.mark.parametrize(
    ("filters", "keys"),
    [
        ({"$or": [{"team": "MARK"}, {"year": {"$gte": 2020}}]}, ("team", "year")),
        ({"key": "MARK", "value": "MARK"}, ("key", "value")),
        ({"match": "MARK", "filter": ["MARK"]}, ("match",)),
        (
            {"operator": "AND", "conditions": [{"field": "meta.team", "operator": "==", "value": "MARK"}]},
            ("meta.team",),
        ),
        ({"andAll": [{"equals": {"key": "team", "value": "MARK"}}]}, ("team",)),
        ({"type": "and", "filters": [{"type": "eq", "key": "team", "value": "MARK"}]}, ("team",)),
        (
            {"bool": {"must_not": {"exists": {"field": "team"}}, "should": [{"terms": {"year": ["MARK"]}}]}},
            ("team", "year"),
        ),
        (
            "team == 'x\\' or MARK = ' and not (year in [1] or ARRAY_CONTAINS(tags, \"MARK\"))",
            ("tags", "team", "year"),
        ),
        ("team = 'it''s MARK = 1' AND 'MARK > 2", ("team",)),
        (["team", "year"], ("team", "year")),
        (("team", "==", "MARK"), ("team",)),
        ([["team", "NotIn", ["MARK"]], ("year", "Eq", "MARK")], ("team", "year")),
        ("only MARK's pages", None),
    ],
)
def test_filters_give_their_keys_and_no_values(telemetry, filters, keys):
    telemetry.instrument()
    with spanloom.retrieval("atlas", filters=filters):
        pass
    assert telemetry.attributes().get("app.retrieval.filter_keys") == keys
    assert b"MARK" not in telemetry.otlp_bytes()


def test_a_long_embedding_is_left_out_of_any_value(telemetry):
    point = {"vector": [COMPONENT, -COMPONENT] * 192, "prices": [19.5, -3.25] * 192}
    telemetry.instrument(capture_content=True)
    spanloom.tool("lookup")(lambda: point)()
    assert json.loads(telemetry.attributes()["gen_ai.tool.call.result"]) == point | {"vector": "<vector>"}


def test_a_response_whose_data_is_a_stream_is_not_read(telemetry):
    telemetry.instrument()
    search = spanloom.retrieval("atlas")(
        lambda: urllib3.HTTPResponse(io.BytesIO(b"hits"), preload_content=False)
    )
    assert search().read() == b"hits"


NAMES = st.sampled_from(
    ["id", "ids", "text", "score", "hits", "metadata", "payload", "node", "date", "distances", "key"]
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.binary(max_size=2),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(NAMES | st.integers(), inner, max_size=4)
    ),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(ANYTHING)
def test_no_result_or_filter_breaks_the_reader(telemetry, contained_errors, value):
    if not telemetry.spans:
        telemetry.instrument(capture_content=True)
    for result in (value, [value]):
        with spanloom.retrieval("atlas", documents=result, filters=result):
            pass
    assert not contained_errors
