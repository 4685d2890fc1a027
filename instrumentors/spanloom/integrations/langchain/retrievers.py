"""Retrievers and vector stores. A retriever and the store that it stands for are one span."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.formats.members import obj, string
from spanloom.integrations.langchain import calls, documents, objects
from spanloom.integrations.langchain.chains import Chains
from spanloom.integrations.langchain.objects import fields_of, first_string
from spanloom.patching.calls import Args, Begin, CallObserver, Kwargs
from spanloom.patching.inspection import argument
from spanloom.patching.patcher import Patcher
from spanloom.runtime.operation import Operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Retrieval

_SEARCHES = (
    "similarity_search",
    "similarity_search_by_vector",
    "similarity_search_with_score",
    "similarity_search_with_score_by_vector",
    "similarity_search_with_relevance_scores",
    "max_marginal_relevance_search",
    "max_marginal_relevance_search_by_vector",
)
_SOURCE_FIELDS = tuple(
    prefix + name
    for name in ("collection_name", "index_name", "table_name", "knowledge_base_id")
    for prefix in ("", "_")
)
_FILTER_ARGUMENTS = ("filter", "filters", "where", "pre_filter")
_MAX_FILTER_DEPTH = 6
_TESTS = ("match", "range")  # Beside one of these, Qdrant's `key` holds the field's name.
_GRAMMAR = frozenset(("bool", "must", "must_not", "should", "filter", "term", "terms", "match", "range"))


class _Search(calls.Call[Retrieval]):
    def __init__(self, operation: Operation[Retrieval], instance: Any, query: str | None) -> None:
        super().__init__(operation, instance)
        self.query = query
        self.store = fields_of(instance).get("vectorstore", instance)
        self.scores: documents.Scores = {}
        self.inner_scores: list[documents.Scores] = []
        if operation.wants_content:
            operation.record.query = query

    def read_options(self, options: Kwargs, top_k: object) -> None:
        record = self.operation.record
        if record.top_k is None and type(top_k) is int:
            record.top_k = top_k
        if record.filter_keys is None:
            for name in _FILTER_ARGUMENTS:
                if name in options and (keys := set(_filter_keys(options[name], 0))):
                    record.filter_keys = sorted(keys)

    def note_scores(self, result: Any) -> None:
        """An outer method has the last word, so relevance replaces the distance that it came from."""
        if isinstance(result, list) and result and type(result[0]) is tuple:
            self.scores = {id(pair[0]): (pair[0], pair[1]) for pair in result}

    def read(self, result: Any) -> None:
        operation = self.operation
        self.note_scores(result)
        # The scores of several searches say nothing about the order that their results were merged in.
        scores = self.scores or (self.inner_scores[0] if len(self.inner_scores) == 1 else {})
        if (found := documents.documents_in(result)) is not None:
            operation.record.documents = documents.convert_scored(found, scores, operation.wants_content)
        if operation.parent is not None and isinstance(outer := operation.parent.call, _Search):
            outer.inner_scores.append(scores)
        documents.remember(operation, self.query, scores)


def _filter_keys(condition: Any, depth: int) -> Iterator[str]:
    """The fields that a filter tests, and never their values."""
    if depth > _MAX_FILTER_DEPTH:
        return
    if isinstance(condition, (list, tuple)):
        for item in condition:
            yield from _filter_keys(item, depth + 1)
        return
    members = obj(condition)
    if any(obj(members.get(test)) for test in _TESTS) and (field := string(members.get("key"))):
        yield field
        return
    for key, value in members.items():
        if not isinstance(key, str) or value is None:
            continue
        if key.startswith("$") or (key in _GRAMMAR and not isinstance(value, (str, int, float))):
            yield from _filter_keys(value, depth + 1)
        else:
            yield key


def _data_source(instance: Any, config: Any) -> str:
    fields = fields_of(instance)
    store = fields.get("vectorstore", instance)
    return (
        string(obj(fields.get("metadata")).get("data_source"))
        or objects.given_name(instance, config)
        or first_string(fields_of(store), _SOURCE_FIELDS)
        or type(store).__name__
    )


def _start(runtime: Runtime, instance: Any, query: str | None, config: Any = None) -> _Search | None:
    record = Retrieval(data_source=_data_source(instance, config))
    if conversation := objects.conversation_id(config):
        record.conversation_id = conversation
    operation = calls.start(runtime, record, instance)
    return None if operation is None else _Search(operation, instance, query)


def _retrieve(
    runtime: Runtime, chains: Chains, retriever: Any, args: Args, kwargs: Kwargs
) -> CallObserver | None:
    if objects.is_a(retriever, "ContextualCompressionRetriever"):
        return chains.begin(0, "input", retriever, args, kwargs)  # It only chains a retriever and a reranker.
    query = string(argument(args, kwargs, 0, "input"))
    outer = calls.current(_Search)
    if outer is not None and outer.instance is retriever and outer.query == query:
        return None
    search = _start(runtime, retriever, query, argument(args, kwargs, 1, "config"))
    if search is not None and search.operation.observed:
        fields = fields_of(retriever)
        options = fields | obj(fields.get("search_kwargs")) | kwargs
        guarded(search.read_options, options, options.get("k", options.get("top_k")))
    return search


def _search(runtime: Runtime, method: str, store: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    outer = calls.current(_Search)
    is_inner = outer is not None and outer.store is store
    search = outer if is_inner else _start(runtime, store, string(argument(args, kwargs, 0, "query")))
    if search is None or not search.operation.observed:
        return None if is_inner else search
    if search.operation.record.top_k is None:
        kind: type = type(store)
        guarded(search.read_options, kwargs, argument(args, kwargs, 1, "k") or _default_k(kind, method))
    return calls.OnResult(search.note_scores) if is_inner else search


@lru_cache(maxsize=256)
def _default_k(store: type, method: str) -> object:
    try:
        return inspect.signature(getattr(store, method)).parameters["k"].default
    except (KeyError, TypeError, ValueError):
        return None


def install(patcher: Patcher, runtime: Runtime) -> None:
    retrieve = partial(_retrieve, runtime, Chains(runtime))
    methods: dict[str, Begin] = {"invoke": retrieve, "ainvoke": retrieve}
    calls.observe_family(patcher, "langchain_core.retrievers:BaseRetriever", methods)
    methods = {a + name: partial(_search, runtime, a + name) for name in _SEARCHES for a in ("", "a")}
    calls.observe_family(patcher, "langchain_core.vectorstores.base:VectorStore", methods)
