"""Chroma, embedded or on a server."""

from spanloom.extend import retrieval

HOOKS = [
    retrieval.hook(
        "chromadb.api.models.{Collection:Collection,AsyncCollection:AsyncCollection}.{query,search}",
        store="chroma",
        data_source="self.name",
        query="query_texts",
        top_k="n_results",
        distance=True,
        optional=True,  # `search` came with 1.1.
    )
]
