"""Finds the hits in a search's result, whichever store or framework shaped it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

_HOLDERS = (
    "documents", "results", "matches", "points", "hits", "objects", "groups", "nodes", "source_nodes",
    "retrievalResults", "result", "data", "_body",
)  # fmt: skip
_MAY_READ_A_STREAM = ("result", "data")  # if it is a property, as on an HTTP response
# Chroma and LlamaIndex's stores return a list for each member of a hit.
_COLUMNS = {
    "ids": "id", "distances": "distance", "similarities": "score", "scores": "score", "documents": "text",
    "metadatas": "metadata", "nodes": "node",
}  # fmt: skip
_HOLDERS_AND_IDS = frozenset((*_HOLDERS, "ids"))
_MAX_DEPTH = 4
_MAX_ROWS = 2000  # A larger array or table is a batch job, whose hits are left out.


def member(item: Any, names: tuple[str, ...]) -> Any:
    """The first of these keys or attributes that the item has."""
    fields = fields_of(item, frozenset(names))
    return next(
        (value for name in names if (value := fields.get(name)) is not None and not callable(value)), None
    )


def fields_of(item: Any, names: frozenset[str], unless_stored: tuple[str, ...] = ()) -> Mapping[str, Any]:
    """An item's keys or attributes. Of the computed ones, only `names` are read, less `unless_stored`."""
    kind: Any = type(item)
    if kind is dict or (computed := _computed(kind, names, unless_stored)) is None:
        return item  # type: ignore[no-any-return]
    stored: dict[str, Any] = getattr(item, "__dict__", {})
    # SQLAlchemy and Django would query for a deferred or expired column.
    if not computed or "_sa_instance_state" in stored or type(stored.get("_state")).__name__ == "ModelState":
        return stored
    return {name: _attribute(item, name) for name in computed if name not in stored} | stored


@lru_cache(maxsize=512)
def _computed(kind: type, names: frozenset[str], unless_stored: tuple[str, ...]) -> tuple[str, ...] | None:
    """None for a mapping, which has only its keys."""
    if issubclass(kind, Mapping):
        return None
    is_dynamic = hasattr(kind, "__getattr__") and not hasattr(kind, "__pydantic_fields__")
    return tuple(
        name
        for name in sorted(names)
        if (is_dynamic or hasattr(kind, name))
        and not callable(definition := getattr(kind, name, None))
        and not (name in unless_stored and type(definition).__name__.endswith("property"))
    )


def _attribute(item: Any, name: str) -> Any:
    try:
        return getattr(item, name, None)
    except Exception:
        return None  # It is the application's own property, which it may never have read.


def hits_in(result: Any, depth: int = 0) -> list[Any] | None:
    """The hits of all the queries in one list. None for an iterator, which reading would use up."""
    if result is None or isinstance(result, (str, bytes)) or depth > _MAX_DEPTH:
        return None
    if isinstance(result, (list, tuple)):
        if len(result) == 2 and all(type(each).__name__ == "ndarray" for each in result):
            return _from_arrays(*result)
        if type(result) is tuple and len(result) == 2 and _are_documents_and_scores(*result):
            return list(zip(*result, strict=True))
        if not any(map(_may_hold_hits, set(map(type, result)))):
            return list(iter(result))
        return [hit for item in result for hit in _hits_of_one_query(item, depth)]
    if (package := type(result).__module__.partition(".")[0]) in ("pyarrow", "pandas", "polars"):
        return _from_table(result, package)
    fields = fields_of(result, _HOLDERS_AND_IDS, _MAY_READ_A_STREAM)
    if isinstance(fields.get("ids"), list):
        return _from_columns(fields_of(result, frozenset(_COLUMNS)))
    for held in map(fields.get, _HOLDERS):
        if held is not None and (hits := hits_in(held, depth + 1)) is not None:
            return hits
    return None


def _are_documents_and_scores(documents: Any, scores: Any) -> bool:
    is_parallel = type(documents) is type(scores) is list and len(documents) == len(scores)
    return is_parallel and all(isinstance(score, Real) for score in scores)


def _may_hold_hits(kind: type) -> bool:
    """A list's item is a hit, unless the list has an item for each query or group."""
    return issubclass(kind, list) or kind.__name__ in ("QueryResponse", "PointGroup")


def _hits_of_one_query(item: Any, depth: int) -> list[Any]:
    if isinstance(item, list):
        is_row = len(item) in (2, 3) and any(isinstance(each, Real) for each in item)
        return [item] if is_row else list(iter(item))  # Milvus fills its hits in on iteration.
    return (hits_in(item, depth + 1) or []) if _may_hold_hits(type(item)) else [item]


def _from_arrays(scores: Any, positions: Any) -> list[Any] | None:
    """As FAISS returns them. It pads a short result with -1."""
    if positions.dtype.kind == "f":
        scores, positions = positions, scores  # hnswlib's order
    if positions.dtype.kind not in "iu" or positions.size > _MAX_ROWS:
        return None
    pairs = zip(positions.ravel().tolist(), scores.ravel().tolist(), strict=False)
    return [{"id": position, "score": score} for position, score in pairs if position >= 0]


def _from_table(table: Any, package: str) -> list[Any] | None:
    if not hasattr(type(table), "columns") or len(table) > _MAX_ROWS:
        return None
    if package == "pyarrow":
        # Converting the vectors would cost more than all the rest.
        wanted = [field.name for field in table.schema if "list" not in str(field.type).partition("<")[0]]
        return list(table.select(wanted).to_pylist())
    return list(table.to_dict("records") if package == "pandas" else table.to_dicts())


def _from_columns(fields: Mapping[str, Any]) -> list[Any]:
    ids = fields["ids"]
    is_nested = bool(ids) and isinstance(ids[0], list)
    hits: list[dict[str, Any]] = [{} for _ in range(sum(map(len, ids)) if is_nested else len(ids))]
    for column, name in _COLUMNS.items():
        if isinstance(values := fields.get(column), list):
            flat = [value for query in values for value in query or ()] if is_nested else values
            for hit, value in zip(hits, flat, strict=False):
                hit[name] = value
    return hits
