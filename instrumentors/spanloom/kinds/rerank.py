"""The rules for a reranking, whichever framework or API made it."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

from spanloom.kinds.documents import read_hits
from spanloom.kinds.retrieval import query_text
from spanloom.patching.patcher import Patcher
from spanloom.runtime.fates import fates_of
from spanloom.runtime.hooks import Invocation, Listener
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Rerank


def record(reranker: object, model: object = None, provider: str | None = None) -> Rerank:
    """The span is named after the model, or else after the class of `reranker`."""
    if isinstance(model, str) and model:
        return Rerank(request_model=model, provider=provider)
    return Rerank(name=type(reranker).__name__, provider=provider)


def read_request(
    operation: Operation[Rerank],
    documents: Any = None,
    query: Any = None,
    top_n: Any = None,
    min_score: Any = None,
) -> None:
    """Call it before the reranker runs, because many write their scores over the old ones."""
    reranking = operation.record
    if isinstance(top_n, Integral):
        reranking.top_n = int(top_n)
    if isinstance(min_score, Real):
        reranking.min_score = float(min_score)
    if not operation.recording:
        return
    text = query_text(query)
    if text and operation.wants_content:
        reranking.query = text
    if (hits := read_hits(operation, documents)) is not None:
        fates = fates_of(operation)
        fates.saw((hit.document, hit.text) for hit in hits)
        reranking.input_documents = [fates.with_search_score(hit.document, text) for hit in hits]


def read_result(operation: Operation[Rerank], result: Any) -> None:
    """`result` holds the documents that were kept, copies of them, or their positions with scores."""
    if not operation.recording or (hits := read_hits(operation, result)) is None:
        return
    given = operation.record.input_documents or []
    operation.record.documents = kept = []
    for document, _, _, position in hits:
        if "id" not in document and position is not None and 0 <= position < len(given):
            before = given[position].copy()
            before.pop("score", None)
            document = before | document
        kept.append(document)
    fates = fates_of(operation)
    fates.saw((hit.document, hit.text) for hit in hits)
    fates.reranked(operation.record)


def name_after_cross_encoder(patcher: Patcher, runtime: Runtime) -> None:
    """A hook that names a reranker's span after the sentence-transformers model that it calls."""
    listener = Listener("sentence_transformers:CrossEncoder.predict", _note_model)  # `rank` calls it too.
    patcher.on_import("sentence_transformers", lambda _: listener(patcher, runtime))


def _note_model(call: Invocation) -> None:
    operation = current_operation()
    if operation is not None and isinstance(operation.record, Rerank) and not operation.record.request_model:
        config = getattr(call.instance, "config", None)
        operation.record.request_model = getattr(config, "name_or_path", None) or None
