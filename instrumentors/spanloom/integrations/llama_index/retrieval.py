"""Retrievers, and node postprocessors as rerankers."""

from __future__ import annotations

import re
from typing import Any

from spanloom.extend import Hook, Rerank, Retrieval, rerank, retrieval
from spanloom.integrations.llama_index.models import model_name
from spanloom.integrations.llama_index.shared import TaggedCall, query_text, setting

_GENERATED_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_STORE_NAMES = ("collection_name", "index_name", "table_name")
_TOP_K = ("_similarity_top_k", "similarity_top_k", "_top_k", "top_k", "num_chunks_per_query")


class _Retriever(TaggedCall[Retrieval]):
    def start(self) -> Retrieval:
        """The data source must stay the same between processes, which an index's default id does not."""
        parts = vars(self.instance)
        index_id = getattr(getattr(parts.get("_index"), "_index_struct", None), "index_id", None)
        if isinstance(index_id, str) and not _GENERATED_ID.fullmatch(index_id):
            return retrieval.record(index_id)
        store = parts.get("_vector_store")
        return retrieval.record(setting(store, str, *_STORE_NAMES), self.instance if store is None else store)

    def read_request(self) -> None:
        top_k, filters = setting(self.instance, int, *_TOP_K), vars(self.instance).get("_filters")
        retrieval.read_request(self.operation, query_text(self.first_argument), top_k, filters)

    def read_result(self, result: Any) -> None:
        retrieval.read_result(self.operation, result)


class _Postprocessor(TaggedCall[Rerank]):
    def start(self) -> Rerank:
        return Rerank(name=type(self.instance).__name__, request_model=model_name(self.instance))

    def read_request(self) -> None:
        query = query_text(self.argument("query_bundle", "query_str"))
        top_n = setting(self.instance, int, "top_n", "top_k")
        min_score = setting(self.instance, (float, int), "similarity_cutoff")
        rerank.read_request(self.operation, self.first_argument, query, top_n, min_score)

    def read_result(self, result: Any) -> None:
        rerank.read_result(self.operation, result)


_RETRIEVE = "llama_index.core.base.base_retriever:BaseRetriever.{,a}{,text_,text_to_image_}retrieve"
_POSTPROCESS = "llama_index.core.postprocessor.types:BaseNodePostprocessor.{,a}postprocess_nodes"
HOOKS = [
    Hook(_RETRIEVE, _Retriever, subclasses=True),
    Hook(_POSTPROCESS, _Postprocessor, subclasses=True),
    rerank.name_after_cross_encoder,
]
