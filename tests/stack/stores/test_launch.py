"""Under the launcher each store is patched as it is imported, which must change nothing."""

import re

from tests.support.unchanged import assert_process_unchanged

PROGRAM = """
import tempfile
import chromadb, elasticsearch, faiss, lancedb, numpy, opensearchpy, pinecone, pymilvus, qdrant_client
import sqlalchemy.dialects.postgresql, weaviate

index = faiss.IndexFlatL2(2)
index.add(numpy.eye(2, dtype="float32"))
print(faiss.clone_index(index).search(numpy.eye(2, dtype="float32"), 1))
collection = chromadb.EphemeralClient().create_collection("first", embedding_function=None)
collection.add(["a"], [[1.0, 0.0]])
print(collection.query([[1.0, 0.0]], n_results=1)["ids"])
with tempfile.TemporaryDirectory() as folder:
    table = lancedb.connect(folder).create_table("second", [{"id": 1, "vector": [1.0, 0.0]}])
    print(table.search([1.0, 0.0]).to_list())
"""


def test_every_store_imported_in_one_process(tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    traces = tmp_path / "traces.jsonl"
    assert_process_unchanged(
        tmp_path,
        "app.py",
        OTEL_TRACES_EXPORTER="spanloom",
        OTEL_PYTHON_SPANLOOM_FILE=str(traces),
        PYTHONWARNINGS="ignore",
    )
    assert re.findall(r'"retrieval (\w+)"', traces.read_text()) == ["IndexFlatL2", "first", "second"]
