"""The contract for retrievers, over real clients and scripted servers.

SPANLOOM_TEST_OPENSEARCH_URL names a real OpenSearch on loopback, whose index `atlas` is then replaced.
"""

import os
import struct
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import elasticsearch
import grpc
import opensearchpy
import pinecone
import pytest
import weaviate
from weaviate.classes.query import Filter, MetadataQuery
from weaviate.proto.v1 import search_get_pb2, weaviate_pb2_grpc

import spanloom
from tests.support.modes import done
from tests.support.retriever_contract import OWNER, PAGES, QUERY, VECTOR, RetrieverContract, documents_of

OF_OWNER = {"bool": {"must": [{"term": {"owner": OWNER}}]}}


def stored(page):
    return page.metadata | {"text": page.text, "embedding": page.vector}


def search_engine(path, body):
    if "missing" in path:
        return 404, {"error": {"type": "index_not_found_exception", "reason": OWNER}, "status": 404}
    hits = [
        {"_id": str(page.number), "_score": 1 / page.number, "_source": stored(page)} for page in PAGES[:2]
    ]
    return 200, {"took": 1, "hits": {"total": {"value": 2}, "hits": hits}}


class TestElasticsearch(RetrieverContract):
    store = "elasticsearch"

    @pytest.fixture
    async def search(self, is_async, serve, silent_port):
        kind = elasticsearch.AsyncElasticsearch if is_async else elasticsearch.Elasticsearch
        client, silent = (kind(f"http://127.0.0.1:{port}") for port in (serve(search_engine), silent_port))
        knn = {"field": "embedding", "query_vector": VECTOR, "k": 2, "filter": OF_OWNER}

        def search(how):
            if how == "positions":  # It takes only keywords, but has two spellings.
                return client.search(index=["atlas"], body={"knn": knn})
            return (silent if how == "stall" else client).search(
                index="missing" if how == "fail" else "atlas", knn=knn
            )

        yield search
        await done(client.close())
        await done(silent.close())


def test_other_searches_of_elasticsearch_are_not_retrieval(telemetry, serve):
    client = elasticsearch.Elasticsearch(f"http://127.0.0.1:{serve(search_engine)}")
    telemetry.instrument(capture_content=True, indexes={"named": "2026-03"})
    client.search(index="logs", query={"match": {"text": QUERY}})
    client.search(index="named", query={"match_all": {}})
    with spanloom.turn("helper"):
        client.search(index="orders", query={"bool": {"filter": {"match": {"owner": OWNER}}}})
        client.search(index="atlas", query={"match": {"text": QUERY}}, size=2)
    assert telemetry.tree() == ["retrieval named", "invoke_agent helper", "  retrieval atlas"]
    assert telemetry.attributes("retrieval atlas")["gen_ai.retrieval.query.text"] == QUERY


@pytest.fixture(scope="module")
def opensearch_url(serve):
    if not (url := os.environ.get("SPANLOOM_TEST_OPENSEARCH_URL")):
        return f"http://127.0.0.1:{serve(search_engine)}"
    with opensearchpy.OpenSearch(url, timeout=60) as client:
        client.indices.delete(index="atlas", ignore_unavailable=True)
        client.indices.create(
            index="atlas", body={"mappings": {"properties": {"owner": {"type": "keyword"}}}}
        )
        for page in PAGES:
            client.index(
                index="atlas", id=page.number, body=stored(page) | {"rank": 4 - page.number}, refresh=True
            )
    return url


class TestOpenSearch(RetrieverContract):
    store = "opensearch"

    def comparable(self, result):
        return result["hits"]

    @pytest.fixture
    async def search(self, is_async, opensearch_url, silent_port):
        kind = opensearchpy.AsyncOpenSearch if is_async else opensearchpy.OpenSearch
        client, silent = kind(opensearch_url, timeout=60), kind(f"http://127.0.0.1:{silent_port}")
        # A scoring script, since not every build of the server has the k-NN plugin.
        script = {"source": "doc['rank'].value", "params": {"query_vector": VECTOR}}
        body = {
            "size": 2,
            "query": {"script_score": {"query": {"bool": {"filter": OF_OWNER}}, "script": script}},
        }

        def search(how):
            return (silent if how == "stall" else client).search(
                index="missing" if how == "fail" else "atlas", body=body
            )

        yield search
        await done(client.close())
        await done(silent.close())


def pinecone_index(path, body):
    if body.get("namespace") == "missing":
        return 400, {"error": {"code": "INVALID_ARGUMENT", "message": OWNER}, "status": 400}
    if path.endswith("/search"):
        hits = [
            {"_id": str(page.number), "_score": 1 / page.number, "fields": stored(page)} for page in PAGES[:2]
        ]
        return 200, {"result": {"hits": hits}, "usage": {"read_units": 1}}
    matches = [
        {
            "id": str(page.number),
            "score": 1 / page.number,
            "values": page.vector,
            "metadata": page.metadata | {"text": page.text},
        }
        for page in PAGES[:2]
    ]
    return 200, {"matches": matches, "namespace": "", "usage": {"readUnits": 1}}


class TestPinecone(RetrieverContract):
    store = "pinecone"

    def comparable(self, result):
        return result.matches

    @pytest.fixture
    async def search(self, is_async, serve, silent_port):
        client = pinecone.Pinecone(api_key="unused")
        connect = client.IndexAsyncio if is_async else client.Index
        ports, indexes = (serve(pinecone_index), silent_port), []
        wanted = {"owner": {"$eq": OWNER}}

        def search(how):
            # An index binds its methods when it is made, so that must follow `instrument`.
            indexes.append(index := connect(host=f"http://127.0.0.1:{ports[how == 'stall']}"))
            self.data_source = type(index).__name__  # A host on loopback names no index.
            if how == "positions":  # It takes only keywords, but has a second kind of search.
                return index.search(
                    namespace="a", query={"vector": {"values": VECTOR}, "top_k": 2, "filter": wanted}
                )
            return index.query(
                vector=VECTOR, top_k=2, filter=wanted, namespace="missing" if how == "fail" else "a"
            )

        yield search
        for index in indexes if is_async else ():
            await index.close()


def test_pinecone_index_is_named_by_its_host_and_namespaces_are_one_search(telemetry, serve, monkeypatch):
    telemetry.instrument()
    index = pinecone.Pinecone(api_key="unused").Index(host=f"http://127.0.0.1:{serve(pinecone_index)}")
    # Only what the index reports changes. Requests still go to the server on loopback.
    host = "https://help-pages-a1b2c3d.svc.region.example"
    monkeypatch.setattr(type(index), "config", SimpleNamespace(host=host), raising=False)
    index.query_namespaces(vector=VECTOR, namespaces=["a", "b"], metric="cosine", top_k=2)
    assert telemetry.tree() == ["retrieval help-pages"]
    assert len(documents_of(telemetry.one())) == 2


class Weaviate(weaviate_pb2_grpc.WeaviateServicer):
    over = threading.Event()

    def Search(self, request, context):
        if request.collection == "Missing":
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, OWNER)
        if request.collection == "Silent":
            self.over.wait(30)
        reply = search_get_pb2.SearchReply()
        for page in PAGES[:2]:
            hit = reply.results.add()
            hit.metadata.id_as_bytes = uuid.UUID(page.uuid).bytes
            hit.metadata.distance, hit.metadata.distance_present = page.number / 4, True
            hit.metadata.vector_bytes = struct.pack("8f", *page.vector)
            for name, value in (page.metadata | {"text": page.text}).items():
                hit.properties.non_ref_props.fields[name].text_value = value
        return reply


@pytest.fixture(scope="module")
def weaviate_ports(serve):
    server = grpc.server(ThreadPoolExecutor(4))
    weaviate_pb2_grpc.add_WeaviateServicer_to_server(Weaviate(), server)
    grpc_port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield serve(lambda path, body: (200, {"version": "1.34.0"}) if "meta" in path else (404, {})), grpc_port
    Weaviate.over.set()
    server.stop(0)


class TestWeaviate(RetrieverContract):
    data_source, store, is_distance = "Atlas", "weaviate", True
    ids = (PAGES[0].uuid, PAGES[1].uuid)
    knows_query = True

    @pytest.fixture
    async def search(self, is_async, weaviate_ports):
        connect = weaviate.use_async_with_local if is_async else weaviate.connect_to_local
        client = connect("127.0.0.1", *weaviate_ports, skip_init_checks=True)
        await done(client.connect())
        wanted = Filter.by_property("owner").equal(OWNER) & Filter.by_property("owner").not_equal("x")
        options = {
            "limit": 2,
            "filters": wanted,
            "include_vector": True,
            "return_metadata": MetadataQuery(distance=True),
        }

        def search(how):
            query = client.collections.get({"fail": "Missing", "stall": "Silent"}.get(how, "Atlas")).query
            return (
                query.near_vector(VECTOR, **options)
                if how == "positions"
                else query.near_text(query=QUERY, **options)
            )

        yield search
        await done(client.close())
