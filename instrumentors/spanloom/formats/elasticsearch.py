"""The query language of Elasticsearch and OpenSearch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

# The clauses that rank documents. A request with none of them only looks up, filters or counts.
BY_MEANING = {"knn", "retriever", "semantic", "neural", "neural_sparse", "sparse_vector", "query_vector"}
BY_WORDS = {"match", "multi_match", "match_phrase", "query_string", "simple_query_string"}


def clauses_in(value: Any) -> Iterator[tuple[str, Any]]:
    """Every member of a request, except those inside a filter, a vector or an aggregation."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield name, inner
            yield from () if name in ("filter", "aggs", "aggregations") else clauses_in(inner)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        yield from (clause for item in value for clause in clauses_in(item))


def search_in(request: Any) -> tuple[str | None, Any, list[Any] | None]:
    """A request's text, the number of hits that it asks for, and its filters."""
    clauses = list(clauses_in(request))
    first_of = dict(reversed(clauses))
    texts = [value for name, value in clauses if name in ("query", "query_text", "model_text")]
    texts += [text for name, value in clauses if name in ("match", "match_phrase") for text in value.values()]
    query = next((text for text in texts if isinstance(text, str)), None)
    filters = [value for name, value in clauses if name in ("filter", "post_filter") and value]
    return query, first_of.get("size") or first_of.get("k"), filters or None
