"""Elasticsearch and OpenSearch, which share a query language. Most of their searches are not retrieval."""

from collections.abc import Iterator
from typing import Any

from spanloom.extend import Call, Hook, Retrieval, current_operation, retrieval

_BY_MEANING = {"knn", "retriever", "semantic", "neural", "neural_sparse", "sparse_vector", "query_vector"}
_BY_WORDS = {"match", "multi_match", "match_phrase", "query_string", "simple_query_string"}


def _clauses(value: Any) -> Iterator[tuple[str, Any]]:
    """Every member of a request, except those inside a filter, a vector or an aggregation."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield name, inner
            yield from () if name in ("filter", "aggs", "aggregations") else _clauses(inner)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        yield from (clause for item in value for clause in _clauses(item))


def _hook(target: str, store: str) -> Hook:
    def start(call: Call[Retrieval]) -> Retrieval | None:
        names = {name for name, value in _clauses([call.kwargs, *call.args[:1]]) if value is not None}
        record = retrieval.record(call.argument("index"), call.instance, store=store)
        is_named = record.data_source in call.runtime.settings.sections.get("indexes", ())
        return (
            record if is_named or names & _BY_MEANING or (names & _BY_WORDS and current_operation()) else None
        )

    return retrieval.hook(target, start=start, request=_read_request)


def _read_request(call: Call[Retrieval]) -> None:
    clauses = list(_clauses([call.kwargs, *call.args[:1]]))
    found = dict(reversed(clauses))
    texts = [value for name, value in clauses if name in ("query", "query_text", "model_text")]
    texts += [text for name, value in clauses if name in ("match", "match_phrase") for text in value.values()]
    query = next((text for text in texts if isinstance(text, str)), None)
    filters = [value for name, value in clauses if name in ("filter", "post_filter") and value]
    retrieval.read_request(call.operation, query, found.get("size") or found.get("k"), filters or None)


ELASTICSEARCH = [_hook("elasticsearch:{,Async}Elasticsearch.search", "elasticsearch")]
OPENSEARCH = [_hook("opensearchpy.{client:OpenSearch,_async.client:AsyncOpenSearch}.search", "opensearch")]
