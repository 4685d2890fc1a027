"""Qdrant, on a server or in its local mode."""

from spanloom.extend import retrieval

_CLIENTS = "qdrant_client:{,Async}QdrantClient"
# Clients before 1.16 also have `search`.
_SEARCHES = {f"{_CLIENTS}.query_{{points,points_groups,batch_points}}": False, f"{_CLIENTS}.search": True}

HOOKS = [
    retrieval.hook(
        target,
        store="qdrant",
        data_source="collection_name",
        query="query.text",  # A bare string is a point's id.
        filters="query_filter",
        distance=lambda call: retrieval.BY_ORDER if call.method in ("query_points", "search") else False,
        optional=is_optional,
    )
    for target, is_optional in _SEARCHES.items()
]
