import asyncio
import json
from unittest.mock import ANY

import pytest
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.vectorstores import InMemoryVectorStore

from tests.support import cohere_replies
from tests.support import langchain as lc
from tests.support.http import Script
from tests.support.modes import done

try:
    from langchain_classic import retrievers
    from langchain_classic.retrievers.document_compressors import CrossEncoderReranker, cross_encoder
except ImportError:
    from langchain import retrievers
    from langchain.retrievers.document_compressors import CrossEncoderReranker, cross_encoder

FOUND = [
    {"id": "n", "score": 1.0, "version": "2"},
    {"id": "ne", "score": pytest.approx(0.5**0.5), "version": "2"},
]


def documents_of(span, key="gen_ai.retrieval.documents"):
    return json.loads(span.attributes[key])


async def test_retriever_and_its_store_are_one_span(telemetry, is_async):
    retriever = lc.store().as_retriever(name="atlas", search_kwargs={"k": 2})
    telemetry.instrument()
    await lc.invoke(retriever, is_async, "north")
    assert telemetry.tree() == ["retrieval atlas", "  embeddings compass"]
    attributes = telemetry.attributes("retrieval")
    assert json.loads(attributes.pop("gen_ai.retrieval.documents")) == FOUND
    assert attributes == {
        "gen_ai.operation.name": "retrieval",
        "gen_ai.data_source.id": "atlas",
        "gen_ai.request.top_k": 2,
        "app.embedding.model": "compass",
        "app.retrieval.returned": 2,
        "app.retrieval.top_score": 1.0,
        "app.retrieval.doc_versions": ("2", "2"),
    }
    assert telemetry.attributes("embeddings") == {
        "gen_ai.operation.name": "embeddings",
        "gen_ai.request.model": "compass",
        "gen_ai.embeddings.dimension.count": 2,
        "spanloom.input_count": 1,
    }


@pytest.mark.parametrize(
    "method", ["similarity_search", "asimilarity_search", "similarity_search_with_score", "search"]
)
async def test_store_used_directly(telemetry, method):
    store = lc.store()
    telemetry.instrument()
    await done(getattr(store, method)("north", *(["similarity"] if method == "search" else []), k=2))
    assert telemetry.tree() == ["retrieval InMemoryVectorStore", "  embeddings compass"]
    assert documents_of(telemetry.one("retrieval")) == FOUND


@pytest.mark.parametrize(
    ("condition", "keys"),
    [
        ({"tenant": "acme", "year": {"$gt": 2020}}, ("tenant", "year")),
        ({"$and": [{"tenant": "acme"}, {"acl": {"$in": ["acme"]}}]}, ("acl", "tenant")),
        ({"must": [{"key": "tenant", "match": {"value": "acme"}}]}, ("tenant",)),
        ([{"term": {"tenant": "acme"}}], ("tenant",)),
        ({"$or": [{"key": "acme", "match": "acme"}]}, ("key", "match")),
        ("tenant == 'acme'", ("tenant",)),
    ],
)
def test_filter_keys_and_collection_but_no_values(telemetry, condition, keys):
    telemetry.instrument()

    class Store(InMemoryVectorStore):
        def similarity_search(self, query, k=7, filter=None):
            return []

    store = Store(lc.Compass())
    store.collection_name = "contracts"
    store.as_retriever(search_kwargs={"filter": condition}).invoke("north")
    attributes = telemetry.attributes("retrieval contracts")
    assert (attributes.get("app.retrieval.filter_keys"), attributes["gen_ai.request.top_k"]) == (keys, 7)
    assert attributes["app.retrieval.returned"] == 0
    assert b"acme" not in telemetry.otlp_bytes()


async def test_own_retriever_keeps_the_scores_of_the_search_beneath(telemetry, is_async):
    store = lc.store()
    telemetry.instrument()

    class Permitted(BaseRetriever):
        def _get_relevant_documents(self, query):
            with telemetry.tracer.start_as_current_span("acl"):
                return store.similarity_search(query, 2)[1:]

    await lc.invoke(Permitted(), is_async, "north")
    assert telemetry.tree()[:3] == ["retrieval Permitted", "  acl", "    retrieval InMemoryVectorStore"]
    assert documents_of(telemetry.one("retrieval Permitted")) == FOUND[1:]


async def test_cancelled_retriever(telemetry):
    telemetry.instrument()

    class Slow(BaseRetriever):
        def _get_relevant_documents(self, query):
            raise NotImplementedError

        async def _aget_relevant_documents(self, query):
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(Slow().ainvoke("north"), 0.01)
    assert telemetry.attributes()["spanloom.ended_early"] == "cancelled"


async def test_cross_encoder_in_a_compression_retriever(telemetry, is_async):
    base = lc.store().as_retriever(name="atlas", search_kwargs={"k": 2})
    telemetry.instrument()

    class Longest(cross_encoder.BaseCrossEncoder):
        def __init__(self):
            self.model_name = "longest"

        def score(self, pairs):
            return [len(text) / 10 for _, text in pairs]

    reranker = CrossEncoderReranker(model=Longest(), top_n=1)
    retriever = retrievers.ContextualCompressionRetriever(base_retriever=base, base_compressor=reranker)
    await lc.invoke(retriever, is_async, "north")
    assert telemetry.tree() == [
        "invoke_workflow",
        "  retrieval atlas",
        "    embeddings compass",
        "  rerank longest",
    ]
    attributes = telemetry.attributes("rerank")
    assert json.loads(attributes.pop("spanloom.input_documents")) == FOUND
    assert json.loads(attributes.pop("gen_ai.retrieval.documents")) == [
        {"id": "ne", "score": 1, "version": "2"}
    ]
    assert attributes == {
        "gen_ai.operation.name": "rerank",
        "gen_ai.request.model": "longest",
        "app.reranker.model": "longest",
        "app.rerank.top_n": 1,
        "app.rerank.input_doc_ids": ("n", "ne"),
        "app.rerank.output_doc_ids": ("ne",),
        "app.rerank.output_scores": (1.0,),
    }


async def test_reranker_defined_later_that_copies_documents_and_calls_its_parent(telemetry, is_async):
    telemetry.instrument()

    class Copying(BaseDocumentCompressor):
        def compress_documents(self, documents, query, callbacks=None):
            return [Document(item.page_content, metadata={"relevance_score": 0.25}) for item in documents]

    class Last(Copying):
        def compress_documents(self, documents, query, callbacks=None):
            return super().compress_documents(documents, query)[-1:]

    given = [Document("a", id="first"), Document("b", metadata={"chunk_id": 9, "score": 3.5})]
    await done((Last().acompress_documents if is_async else Last().compress_documents)(given, "north"))
    span = telemetry.one("rerank Last")
    assert documents_of(span, "spanloom.input_documents") == [{"id": "first"}, {"id": "9", "score": 3.5}]
    assert documents_of(span) == [{"id": "9", "score": 0.25}]


def test_documents_given_as_a_generator_are_not_used_up(telemetry):
    telemetry.instrument(capture_content=True)

    class Keep(BaseDocumentCompressor):
        def compress_documents(self, documents, query, callbacks=None):
            return list(documents)

    assert len(Keep().compress_documents((Document(text) for text in "ab"), "north")) == 2
    assert documents_of(telemetry.one()) == [{"id": ANY, "content": "a"}, {"id": ANY, "content": "b"}]


def test_content_of_documents_without_their_vectors(telemetry):
    page = Document("north", id="n", metadata={"title": "Up", "embedding": [0.5] * 64})
    store = InMemoryVectorStore.from_documents([page], lc.Compass())
    telemetry.instrument(capture_content=True)
    store.similarity_search("north")
    (found,) = documents_of(telemetry.one("retrieval"))
    assert found == {"id": "n", "score": 1.0, "content": "north", "metadata": {"title": "Up"}}


def test_merged_searches_claim_no_scores(telemetry):
    store = lc.store()
    telemetry.instrument()
    parts = [store.as_retriever(name=name, search_kwargs={"k": 1}) for name in ("dense", "sparse")]
    retrievers.EnsembleRetriever(retrievers=parts).invoke("north")
    assert [line for line in telemetry.tree() if "retrieval" in line] == [
        "retrieval EnsembleRetriever",
        "  retrieval dense",
        "  retrieval sparse",
    ]
    assert documents_of(telemetry.one("retrieval Ensemble")) == [{"id": "n", "version": "2"}]


def test_cohere_reranker_is_one_span_with_the_documents_own_ids(telemetry):
    partner = pytest.importorskip("langchain_cohere")
    telemetry.instrument()
    client = cohere_replies.client(Script(cohere_replies.rerank((1, 0.9))))
    reranker = partner.CohereRerank(client=client, model=cohere_replies.RERANK_MODEL, top_n=1)
    reranker.compress_documents([Document("red", id="a"), Document("blue", id="b")], "sky?")
    attributes = telemetry.attributes("rerank rerank-v3.5")
    assert (attributes["server.address"], attributes["app.rerank.input_doc_ids"]) == ("llm.test", ("a", "b"))
    assert documents_of(telemetry.one()) == [{"id": "b", "score": 0.9}]
