"""Weaviate. It returns a distance or a score only if the application asks for one."""

from typing import Any

from spanloom.extend import retrieval

_COLLECTIONS = "weaviate.collections.{query:_QueryCollection,generate:_GenerateCollection}{,Async}"


def _as_data(condition: Any) -> Any:
    """Only a single condition is a data model. `&`, `|` and `~` make plain objects."""
    parts = getattr(condition, "filters", None)
    return (
        condition if parts is None else {f"${condition.operator.value.lower()}": list(map(_as_data, parts))}
    )


HOOKS = [
    retrieval.hook(
        f"{_COLLECTIONS}.{{near_{{vector,text,object,image,media}},hybrid,bm25}}",
        store="weaviate",
        data_source="self._name",
        filters=lambda call: _as_data(call.argument("filters")),
    )
]
