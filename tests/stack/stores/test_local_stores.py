"""The contract for retrievers, over the stores that really run here."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import chromadb
import faiss
import lancedb
import numpy
import pymilvus
import pytest
from qdrant_client import AsyncQdrantClient, QdrantClient, models

import spanloom
from tests.support.modes import done
from tests.support.retriever_contract import OWNER, PAGES, VECTOR, RetrieverContract, documents_of

OF_OWNER = models.Filter(must=[models.FieldCondition(key="owner", match=models.MatchValue(value=OWNER))])


async def qdrant(kind=QdrantClient, distance="Cosine"):
    client = kind(":memory:")
    await done(client.create_collection("atlas", models.VectorParams(size=8, distance=distance)))
    points = [
        models.PointStruct(id=page.number, vector=page.vector, payload=page.metadata | {"text": page.text})
        for page in PAGES
    ]
    await done(client.upsert("atlas", points))
    return client


class TestQdrant(RetrieverContract):
    store = "qdrant"

    @pytest.fixture
    async def search(self, is_async, silent_port):
        client = await qdrant(AsyncQdrantClient if is_async else QdrantClient, "Dot")
        remote = AsyncQdrantClient(host="127.0.0.1", port=silent_port, check_compatibility=False)

        def search(how):
            if how == "positions":
                return client.query_points("atlas", VECTOR, None, None, OF_OWNER, None, 2)
            name = "missing" if how == "fail" else "atlas"
            query = (remote if how == "stall" else client).query_points
            return query(
                collection_name=name, query=VECTOR, query_filter=OF_OWNER, limit=2, with_vectors=True
            )

        yield search
        await remote.close()


async def test_qdrant_distances_batches_and_groups(telemetry):
    client = await qdrant(distance="Euclid")
    telemetry.instrument()
    client.query_points("atlas", VECTOR, limit=2)
    client.query_batch_points("atlas", [models.QueryRequest(query=page.vector, limit=1) for page in PAGES])
    client.query_points_groups("atlas", "source", VECTOR, limit=2)
    assert [[each["id"] for each in documents_of(span)] for span in telemetry.spans] == [
        ["1", "2"],
        ["1", "2", "3"],
        ["1", "2"],
    ]
    assert telemetry.spans[0].attributes["app.retrieval.score_is_distance"]


async def fill_chroma(client):
    collection = await done(client.get_or_create_collection("atlas", embedding_function=None))
    numbers, texts, vectors = zip(*PAGES, strict=True)
    await done(
        collection.upsert(
            list(map(str, numbers)), list(vectors), [page.metadata for page in PAGES], list(texts)
        )
    )
    return collection


@pytest.fixture(scope="module")
def chroma_port(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    folder = tmp_path_factory.mktemp("chroma")
    command = [Path(sys.executable).with_name("chroma"), "run", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


class TestChroma(RetrieverContract):
    store, is_distance, can_stall = "chroma", True, False

    @pytest.fixture
    async def search(self, is_async, chroma_port):
        client = (
            await chromadb.AsyncHttpClient("127.0.0.1", chroma_port)
            if is_async
            else chromadb.EphemeralClient()
        )
        collection = await fill_chroma(client)

        def search(how):
            if how == "positions":
                return collection.query([VECTOR], None, None, None, None, 2, {"owner": OWNER})
            everything = ["embeddings", "documents", "metadatas", "distances"]
            vector = VECTOR[:3] if how == "fail" else VECTOR
            return collection.query(
                query_embeddings=[vector],
                n_results=2,
                where={"$and": [{"owner": OWNER}, {"owner": {"$ne": "x"}}]},
                include=everything,
            )

        return search


@pytest.fixture(scope="module")
def milvus_file(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("milvus") / "atlas.db")
    client = pymilvus.MilvusClient(path)
    client.create_collection("atlas", 8, primary_field_name="page", metric_type="COSINE")
    client.insert(
        "atlas",
        [{"page": page.number, "vector": page.vector, "text": page.text, **page.metadata} for page in PAGES],
    )
    yield path
    client.close()


class TestMilvus(RetrieverContract):
    store, can_stall = "milvus", False

    @pytest.fixture
    async def search(self, is_async, milvus_file):
        client = (pymilvus.AsyncMilvusClient if is_async else pymilvus.MilvusClient)(milvus_file)
        wanted, fields = f'owner == "{OWNER}"', ["text", "source", "date", "vector"]

        def search(how):
            if how == "positions":
                return client.search("atlas", [VECTOR], wanted, 2, fields)
            name = "missing" if how == "fail" else "atlas"
            return client.search(
                collection_name=name, data=[VECTOR], filter=wanted, limit=2, output_fields=fields
            )

        yield search
        await done(client.close())


def test_the_faiss_inside_milvus_lite_gives_no_span(telemetry, tmp_path):
    telemetry.instrument()
    client = pymilvus.MilvusClient(str(tmp_path / "indexed.db"))
    schema = client.create_schema().add_field("id", pymilvus.DataType.INT64, is_primary=True)
    schema.add_field("vector", pymilvus.DataType.FLOAT_VECTOR, dim=8)
    client.create_collection("atlas", schema=schema)
    client.insert("atlas", [{"id": page.number, "vector": page.vector} for page in PAGES])
    client.flush("atlas")
    client.create_index(
        "atlas", client.prepare_index_params("vector", index_type="IVF_FLAT", metric_type="L2")
    )
    client.load_collection("atlas")
    client.search("atlas", [VECTOR], limit=2)
    client.close()
    assert telemetry.tree() == ["retrieval atlas"]
    assert telemetry.attributes()["app.retrieval.score_is_distance"]


ROWS = [{"id": page.number, "vector": page.vector, "text": page.text, **page.metadata} for page in PAGES]


class TestLanceDB(RetrieverContract):
    store, is_distance, can_stall = "lancedb", True, False

    @pytest.fixture
    async def search(self, is_async, tmp_path):
        database = await lancedb.connect_async(tmp_path) if is_async else lancedb.connect(tmp_path)
        table = await done(database.create_table("atlas", ROWS))
        if is_async and not hasattr(table.query(), "_table"):
            self.data_source = "AsyncVectorQuery"  # In older releases a query does not know its table.

        def search(how):
            query = table.query().nearest_to(VECTOR) if is_async else table.search(VECTOR)
            query = query.where(f"{'missing' if how == 'fail' else 'owner'} = '{OWNER}'").limit(2)
            return query.to_pandas() if how == "positions" else query.to_list()

        return search


async def test_lancedb_text_and_hybrid_searches_are_one_span_each(telemetry, tmp_path, is_async):
    table = await (await lancedb.connect_async(tmp_path)).create_table("atlas", ROWS)
    await table.create_index("text", config=lancedb.index.FTS())
    telemetry.instrument(capture_content=True)
    if is_async:
        await table.query().nearest_to_text("needle").limit(1).to_list()
        await table.query().nearest_to(VECTOR).nearest_to_text("needle").limit(1).to_list()
        await table.query().limit(1).to_list()
    else:
        table = lancedb.connect(tmp_path).open_table("atlas")
        table.search("needle").limit(1).to_list()
        table.search(query_type="hybrid").vector(VECTOR).text("needle").limit(1).to_list()
        table.search().limit(1).to_list()
    assert [name.split()[0] for name in telemetry.tree()] == ["retrieval"] * 2
    for span in telemetry.spans:
        assert [(each["id"], each["score"] > 0) for each in documents_of(span)] == [("1", True)]
        assert "app.retrieval.score_is_distance" not in span.attributes
        assert span.attributes["gen_ai.retrieval.query.text"] == "needle"


def faiss_index(index):
    index.add_with_ids(numpy.array([page.vector for page in PAGES], "float32"), numpy.arange(1, 4))
    return index


class TestFaiss(RetrieverContract):
    data_source, store, is_distance, knows_pages, filter_keys = "IndexIDMap", "faiss", True, False, None

    def comparable(self, result):
        return [each.tolist() for each in result]

    @pytest.fixture
    def search(self, is_async):
        if is_async:
            pytest.skip("FAISS has no async form")
        index = faiss_index(faiss.IndexIDMap(faiss.IndexFlatL2(8)))

        def search(how):
            vectors = numpy.array([VECTOR[:3] if how == "fail" else VECTOR], "float32")
            return index.search(vectors, 2) if how == "positions" else index.search(x=vectors, k=2)

        return search


def test_faiss_inner_products_padding_and_batch_jobs(telemetry):
    index = faiss_index(faiss.IndexIDMap(faiss.IndexFlatIP(8)))
    telemetry.instrument()
    index.search(numpy.array([VECTOR], "float32"), 5)
    index.search(numpy.array([VECTOR] * 3000, "float32"), 1)
    one, many = telemetry.spans
    assert [each["id"] for each in documents_of(one)] == ["1", "2", "3"]
    assert "app.retrieval.score_is_distance" not in one.attributes
    assert "app.retrieval.returned" not in many.attributes


async def test_store_fills_in_the_applications_retriever(telemetry):
    collection = await fill_chroma(chromadb.EphemeralClient())

    @spanloom.retrieval("handbook")
    def texts():
        return collection.query([VECTOR], n_results=2)["documents"][0]

    telemetry.instrument()
    texts()
    span = telemetry.one()
    assert [sorted(each) for each in documents_of(span)] == [["date", "id", "score", "source"]] * 2
    assert [each["id"] for each in documents_of(span)] == ["1", "2"]
    assert (span.name, span.attributes["app.retrieval.collection"]) == ("retrieval handbook", "atlas")
    assert span.attributes["app.retrieval.score_is_distance"]
