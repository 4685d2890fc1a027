"""Milvus, which calls every score a distance."""

from spanloom.extend import Call, Retrieval, retrieval


def _is_distance(call: Call[Retrieval]) -> retrieval.Distance:
    metric = (call.argument("search_params", "param") or {}).get("metric_type")
    return str(metric).upper() in ("L2", "HAMMING", "JACCARD") if metric else retrieval.BY_ORDER


HOOKS = [
    retrieval.hook(
        "pymilvus:{MilvusClient,AsyncMilvusClient,Collection}.{,hybrid_}search",
        store="milvus",
        data_source=("collection_name", "self._name"),
        query="data",
        filters=lambda call: call.argument("filter", "expr") or None,
        distance=_is_distance,
    )
]
