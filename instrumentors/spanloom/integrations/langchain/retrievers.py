"""Retrievers and vector stores. A retriever and the store that it stands for are one span."""

from __future__ import annotations

from typing import Any

from spanloom.extend import Call, CallObserver, Hook, Layer, OnReturn, Retrieval, guarded, retrieval
from spanloom.formats.members import first_string, obj, string
from spanloom.integrations.langchain import configs, objects
from spanloom.integrations.langchain.calls import RetriableCall
from spanloom.integrations.langchain.objects import fields_of

_SEARCHES = (
    "similarity_search{,_by_vector,_with_score,_with_score_by_vector,_with_relevance_scores}",
    "max_marginal_relevance_search{,_by_vector}",
)
_NAMES = ("collection_name", "index_name", "table_name", "knowledge_base_id")
_SOURCE_FIELDS = tuple(prefix + name for name in _NAMES for prefix in ("", "_"))
_FILTERS = ("filter", "filters", "where", "pre_filter", "expr")


class _Search(Call[Retrieval]):
    """A retriever returns bare documents, so their scores are collected from the calls beneath it."""

    layer = Layer.FRAMEWORK
    # (document, score) pairs by the document's `id()`, which stays valid because the pair holds it.
    scored: dict[int, tuple[Any, Any]] = {}  # noqa: RUF012
    scored_beneath: tuple[dict[int, tuple[Any, Any]], ...] = ()

    @property
    def store(self) -> Any:
        return fields_of(self.instance).get("vectorstore", self.instance)

    def new_record(self, config: Any = None) -> Retrieval:
        stated = string(obj(fields_of(self.instance).get("metadata")).get("data_source"))
        name = stated or objects.given_name(self.instance, config)
        return retrieval.record(name or first_string(fields_of(self.store), _SOURCE_FIELDS), self.store)

    def note_scores(self, result: Any) -> None:
        """An outer method's scores replace an inner one's, as relevance does the distance it is made from."""
        if isinstance(result, list) and result and type(result[0]) is tuple:
            self.scored = {id(pair[0]): pair[:2] for pair in result}

    def read_result(self, result: Any) -> None:
        self.note_scores(result)
        # The scores of several searches say nothing about the order that their results were merged in.
        scored = self.scored or (self.scored_beneath[0] if len(self.scored_beneath) == 1 else {})
        if scored and isinstance(result, list):
            result = [scored.get(id(item), item) for item in result]
        retrieval.read_result(self.operation, result)
        if self.operation.parent is not None and isinstance(outer := self.operation.parent.call, _Search):
            outer.scored_beneath += (scored,)


class _Retriever(_Search, RetriableCall[Retrieval]):
    def start(self) -> Retrieval | None:
        if objects.is_a(self.instance, "ContextualCompressionRetriever"):
            return None  # It is traced as a chain.
        return self.new_record(self.argument("config"))

    def configs(self) -> list[Any]:
        fields = fields_of(self.instance)
        if type(self.store).__name__ in (fields.get("tags") or ()):
            fields = fields | {"tags": None}  # These are the class names that `as_retriever` adds.
        return [self.argument("config"), configs.labels_in(fields)]

    def is_part_of(self, outer: Call[Any]) -> bool:
        return outer.instance is self.instance and outer.first_argument == self.first_argument

    def read_request(self) -> None:
        fields = fields_of(self.instance)
        options = fields | obj(fields.get("search_kwargs")) | self.kwargs
        filters = next((options[name] for name in _FILTERS if options.get(name) is not None), None)
        retrieval.read_request(
            self.operation, self.first_argument, options.get("k", options.get("top_k")), filters
        )


class _StoreSearch(_Search):
    def start(self) -> Retrieval | CallObserver | None:
        outer = _Search.current()
        if outer is None or outer.store is not self.instance:
            return self.new_record()
        if not outer.operation.observed:
            return None
        guarded(retrieval.read_request, outer.operation, None, self.argument("k"), self.argument(*_FILTERS))
        return OnReturn(outer.note_scores)

    def read_request(self) -> None:
        retrieval.read_request(
            self.operation, self.first_argument, self.argument("k"), self.argument(*_FILTERS)
        )


HOOKS = [
    Hook("langchain_core.retrievers:BaseRetriever.{,a}invoke", _Retriever, subclasses=True),
    Hook(
        [f"langchain_core.vectorstores.base:VectorStore.{{,a}}{name}" for name in _SEARCHES],
        _StoreSearch,
        subclasses=True,
    ),
]
