"""A framework's retriever and the real store beneath it are one span."""

import chromadb
import pytest
from langchain_chroma import Chroma
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_qdrant import QdrantVectorStore
from llama_index.core import MockEmbedding, QueryBundle, VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.vector_stores import qdrant as llama_qdrant
from qdrant_client import QdrantClient

from tests.support.modes import done
from tests.support.retriever_contract import COMPONENT, PAGES, QUERY, VECTOR, documents_of

DOCUMENTS = [Document(page.text, id=page.uuid, metadata=page.metadata) for page in PAGES]
BEST = [(page.uuid, f"page-{page.number}.md") for page in PAGES[:2]]


class Lookup(Embeddings):
    def embed_query(self, text):
        return VECTOR

    def embed_documents(self, texts):
        return [next((page.vector for page in PAGES if page.text == text), VECTOR) for text in texts]


def the_search(telemetry, store):
    span = telemetry.one("retrieval")
    assert (span.name, span.attributes["app.retrieval.store"]) == ("retrieval framed", store)
    assert [(each["id"], each["source"]) for each in documents_of(span)] == BEST
    assert all("score" in each and "version" not in each for each in documents_of(span))
    assert str(COMPONENT).encode() not in telemetry.otlp_bytes()
    return span.attributes


@pytest.mark.parametrize("kind", ["similarity", "mmr", "similarity_score_threshold"])
async def test_langchain_on_chroma(telemetry, kind, is_async):
    store = Chroma.from_documents(
        DOCUMENTS, Lookup(), collection_name="framed", client=chromadb.EphemeralClient()
    )
    options = {"mmr": {"lambda_mult": 1}, "similarity_score_threshold": {"score_threshold": 0.1}}.get(
        kind, {}
    )
    retriever = store.as_retriever(search_type=kind, search_kwargs={"k": 2, **options})
    telemetry.instrument(capture_content=True)
    await done((retriever.ainvoke if is_async else retriever.invoke)(QUERY))
    attributes = the_search(telemetry, "chroma")
    assert attributes["gen_ai.request.top_k"] == 2
    # With a threshold, LangChain turns the distances into relevance.
    assert ("app.retrieval.score_is_distance" in attributes) == (kind != "similarity_score_threshold")


async def test_langchain_on_qdrant(telemetry, is_async):
    store = QdrantVectorStore.from_documents(
        DOCUMENTS, Lookup(), location=":memory:", collection_name="framed"
    )
    telemetry.instrument(capture_content=True)
    await done((store.asimilarity_search if is_async else store.similarity_search)(QUERY, 2))
    assert "app.retrieval.score_is_distance" not in the_search(telemetry, "qdrant")


def test_llama_index_on_qdrant(telemetry):
    client = QdrantClient(":memory:")
    store = llama_qdrant.QdrantVectorStore("framed", client)
    store.add(
        [
            TextNode(id_=page.uuid, text=page.text, embedding=page.vector, metadata=page.metadata)
            for page in PAGES
        ]
    )
    retriever = VectorStoreIndex.from_vector_store(store, MockEmbedding(8)).as_retriever(similarity_top_k=2)
    telemetry.instrument(capture_content=True)
    retriever.retrieve(QueryBundle(QUERY, embedding=VECTOR))
    the_search(telemetry, "qdrant")

    telemetry.clear()
    client.query_points("framed", VECTOR, using=store.dense_vector_name, limit=2)
    the_search(telemetry, "qdrant")
    assert documents_of(telemetry.one())[0]["content"] == PAGES[0].text
