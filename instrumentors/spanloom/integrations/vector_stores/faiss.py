"""FAISS. It knows a document only by its number, so the ids of a framework above it win."""

from spanloom.extend import Listener, retrieval, suppressing

_INNER_PRODUCT = 0

HOOKS = [
    retrieval.hook(
        "faiss:{Index,IndexBinary}.search",
        store="faiss",
        query=(),
        distance=lambda call: call.instance.metric_type != _INNER_PRODUCT,
        subclasses=True,
    ),
    # Milvus Lite serves its client's searches with FAISS, on threads of the same process.
    Listener(
        "milvus_lite.index.protocol:VectorIndex.search",
        lambda _: suppressing(),
        subclasses=True,
        optional=True,
    ),
]
