"""The contract for retrievers, over the frameworks and the API. tests/stack/stores has the vector stores."""

import asyncio
import sys
from functools import partial
from types import ModuleType

import pytest
from langchain_core.vectorstores import InMemoryVectorStore
from llama_index.core import QueryBundle, StorageContext, VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, SimpleVectorStore

import spanloom
from tests.support.llama_index_parts import LocalEmbedding
from tests.support.retriever_contract import OWNER, PAGES, QUERY, VECTOR, RetrieverContract


def obey(how):
    if how == "fail":
        raise LookupError(f"nothing for {QUERY}")


async def obey_async(how):
    if how == "stall":
        await asyncio.Event().wait()
    obey(how)


def langchain_store(how):
    class Atlas(InMemoryVectorStore):
        def similarity_search_with_score(self, query, k=4, filter=None, **options):
            obey(how)
            return self.similarity_search_with_score_by_vector(VECTOR, k)

        async def asimilarity_search_with_score(self, query, k=4, filter=None, **options):
            await obey_async(how)
            return self.similarity_search_with_score_by_vector(VECTOR, k)

    store = Atlas(None)
    store.collection_name = "atlas"
    for page in PAGES:
        metadata = page.metadata | {"embedding": page.vector}
        store.store[page.number] = {
            "id": str(page.number),
            "vector": page.vector,
            "text": page.text,
            "metadata": metadata,
        }
    return store


class TestLangChainRetriever(RetrieverContract):
    knows_query = True

    @pytest.fixture
    def search(self, is_async):
        def search(how):
            retriever = langchain_store(how).as_retriever(search_kwargs={"k": 2, "filter": {"owner": OWNER}})
            invoke = retriever.ainvoke if is_async else retriever.invoke
            return invoke(QUERY) if how == "positions" else invoke(input=QUERY)

        return search


class TestLangChainStore(RetrieverContract):
    knows_query = True

    @pytest.fixture
    def search(self, is_async):
        def search(how):
            method = getattr(langchain_store(how), "a" * is_async + "similarity_search_with_score")
            wanted = {"owner": OWNER}
            return method(QUERY, 2, wanted) if how == "positions" else method(query=QUERY, k=2, filter=wanted)

        return search


class TestLlamaIndex(RetrieverContract):
    knows_query = True

    @pytest.fixture
    def search(self, is_async):
        class Store(SimpleVectorStore):
            def query(self, query, **options):
                obey(query.query_str)
                return super().query(query, **options)

            async def aquery(self, query, **options):
                await obey_async(query.query_str)
                return self.query(query, **options)

        nodes = [
            TextNode(
                id_=str(page.number),
                text=page.text,
                embedding=page.vector,
                metadata=page.metadata | {"copy": {"dense": page.vector}},
            )
            for page in PAGES
        ]
        storage = StorageContext.from_defaults(vector_store=Store())
        index = VectorStoreIndex(nodes, embed_model=LocalEmbedding(), storage_context=storage)
        index.set_index_id("atlas")
        filters = MetadataFilters(filters=[MetadataFilter(key="owner", value=OWNER)])
        retriever = index.as_retriever(similarity_top_k=2, filters=filters)

        def search(how):
            query = QueryBundle(how if how in ("fail", "stall") else QUERY, embedding=VECTOR)
            retrieve = retriever.aretrieve if is_async else retriever.retrieve
            return retrieve(query) if how == "positions" else retrieve(str_or_query_bundle=query)

        return search


def atlas(query, top_k, filters, how):
    obey(how)
    return [
        {
            "id": page.number,
            "score": 1 / page.number,
            "text": page.text,
            "metadata": page.metadata | {"v": page.vector},
        }
        for page in PAGES[:top_k]
    ]


async def atlas_async(query, top_k, filters, how):
    await obey_async(how)
    return atlas(query, top_k, filters, how)


class TestDecorator(RetrieverContract):
    knows_query = True

    @pytest.fixture
    def search(self, is_async):
        function = spanloom.retrieval("atlas")(atlas_async if is_async else atlas)

        def search(how):
            arguments = {"query": QUERY, "top_k": 2, "filters": {"owner": OWNER}, "how": how}
            return function(*arguments.values()) if how == "positions" else function(**arguments)

        return search


class TestListedFunction(RetrieverContract):
    """A function that the `trace` setting names."""

    knows_query = True

    @pytest.fixture
    def search(self, is_async, telemetry, monkeypatch):
        module = ModuleType("listed_search")
        source = "async def atlas(query, top_k, filters, how): return await inner(query, top_k, filters, how)"
        module.inner = atlas_async if is_async else atlas
        exec(source if is_async else source.replace("async ", "").replace("await ", ""), vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
        listed = partial(telemetry.instrument, trace={"retrievers": ["listed_search:atlas"]})
        monkeypatch.setattr(telemetry, "instrument", listed)

        def search(how):
            arguments = {"query": QUERY, "top_k": 2, "filters": {"owner": OWNER}, "how": how}
            return module.atlas(*arguments.values()) if how == "positions" else module.atlas(**arguments)

        return search
