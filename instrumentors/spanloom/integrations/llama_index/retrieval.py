"""Retrievers, and node postprocessors as rerankers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.integrations.llama_index.models import model_name
from spanloom.integrations.llama_index.shared import is_reentry, query_text, setting
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.inspection import argument
from spanloom.runtime.hooks import OperationObserver
from spanloom.runtime.operation import Layer, Operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Document
from spanloom_conventions.model.records import Rerank, Retrieval

_GENERATED_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_STORE_NAMES = ("collection_name", "index_name", "table_name")
_VERSION_KEYS = ("version", "doc_version", "document_version")
_SCALARS = (str, int, float)
_TOP_K = ("_similarity_top_k", "similarity_top_k", "_top_k", "top_k", "num_chunks_per_query")


def begin_retrieval(runtime: Runtime, retriever: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    if is_reentry(retriever):
        return None
    operation = runtime.start(Retrieval(data_source=_data_source(retriever)))
    if operation is None:
        return None
    operation.call = retriever
    if operation.recording:
        guarded(_read_search, operation, retriever, argument(args, kwargs, 0, "str_or_query_bundle"))
    return OperationObserver(operation, _read_results)


def _data_source(retriever: Any) -> str:
    """A name that stays the same from one process to the next, which an index's default id does not."""
    parts = vars(retriever)
    index_id = getattr(getattr(parts.get("_index"), "_index_struct", None), "index_id", None)
    if isinstance(index_id, str) and not _GENERATED_ID.fullmatch(index_id):
        return index_id
    store = parts.get("_vector_store")
    return setting(store, str, *_STORE_NAMES) or type(retriever if store is None else store).__name__


def _read_search(operation: Operation[Retrieval], retriever: Any, query: Any) -> None:
    record = operation.record
    record.top_k = setting(retriever, int, *_TOP_K)
    if (filters := vars(retriever).get("_filters")) is not None:
        record.filter_keys = sorted(set(_filter_keys(filters))) or None
    if operation.wants_content:
        record.query = query_text(query)


def _filter_keys(filters: Any) -> Iterator[str]:
    for item in getattr(filters, "filters", ()):
        if key := setting(item, str, "key"):
            yield key
        yield from _filter_keys(item)


def begin_rerank(runtime: Runtime, postprocessor: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    if is_reentry(postprocessor):
        return None
    record = Rerank(name=type(postprocessor).__name__, request_model=model_name(postprocessor))
    operation = runtime.start(record, layer=Layer.FRAMEWORK)
    if operation is None:
        return None
    operation.call = postprocessor
    if operation.recording:
        guarded(_read_candidates, operation, postprocessor, args, kwargs)
    return OperationObserver(operation, _read_results)


def _read_candidates(operation: Operation[Rerank], postprocessor: Any, args: Args, kwargs: Kwargs) -> None:
    record = operation.record
    record.top_n = setting(postprocessor, int, "top_n", "top_k")
    record.min_score = setting(postprocessor, (float, int), "similarity_cutoff")
    # Read now, because rerankers overwrite the scores in place.
    record.input_documents = _documents(argument(args, kwargs, 0, "nodes"), operation.wants_content)
    if operation.wants_content:
        query = argument(args, kwargs, 1, "query_bundle") or argument(args, kwargs, 2, "query_str")
        record.query = query_text(query)


def _read_results(operation: Operation[Rerank | Retrieval], nodes: Any) -> None:
    if operation.recording:
        operation.record.documents = _documents(nodes, operation.wants_content)


def _documents(nodes: Any, wants_content: bool) -> list[Document] | None:
    return [_document(node, wants_content) for node in nodes] if isinstance(nodes, (list, tuple)) else None


def _document(scored: Any, wants_content: bool) -> Document:
    node = getattr(scored, "node", scored)
    metadata = getattr(node, "metadata", None) or {}
    return messages.document(
        getattr(node, "id_", None),
        getattr(scored, "score", None),
        version=next((metadata[key] for key in _VERSION_KEYS if type(metadata.get(key)) in _SCALARS), None),
        content=getattr(node, "text", None) if wants_content else None,
        metadata=metadata if wants_content else None,
    )
