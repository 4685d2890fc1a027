"""A search in Qdrant's local mode."""

from __future__ import annotations

from typing import Any

from qdrant_client import QdrantClient, models

from benchmarks.workloads import Workload
from benchmarks.workloads.text import Prose

_DIMENSIONS = 64


def search(hits: int = 5) -> Workload:
    prose, client = Prose(), QdrantClient(":memory:")

    def vector() -> list[float]:
        return [prose.random.uniform(-1, 1) for _ in range(_DIMENSIONS)]

    client.create_collection("wiki", models.VectorParams(size=_DIMENSIONS, distance=models.Distance.COSINE))
    points = [
        models.PointStruct(id=n, vector=vector(), payload={"source": f"wiki/{n}.md"}) for n in range(hits)
    ]
    client.upsert("wiki", points)
    payloads = client._client.collections["wiki"].payload

    def call(sent: tuple[list[float], list[str]]) -> Any:
        query, texts = sent
        for payload, text in zip(payloads, texts, strict=True):  # As from a corpus too large to repeat.
            payload["text"] = text
        return client.query_points("wiki", query=query, limit=hits)

    return Workload(lambda: (vector(), [prose(600) for _ in points]), call)
