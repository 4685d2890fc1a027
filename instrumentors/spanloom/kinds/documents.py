"""Reads documents from whatever a hand-written retriever or reranker deals in."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from spanloom_conventions.model.messages import Document, document

_IDS = ("id", "doc_id", "document_id", "node_id")
_SCORES = ("score", "relevance_score", "similarity", "distance")
_TEXTS = ("content", "text", "page_content")
_COLLECTIONS = ("documents", "results", "matches", "points", "hits")


def member(item: Any, names: tuple[str, ...]) -> Any:
    """The first of these keys or attributes that the item has."""
    for name in names:
        value = item.get(name) if isinstance(item, Mapping) else _attribute(item, name)
        if value is not None and not callable(value):
            return value
    return None


def _attribute(item: Any, name: str) -> Any:
    stored = getattr(item, "__dict__", {})
    is_orm_row = "_sa_instance_state" in stored or type(stored.get("_state")).__name__ == "ModelState"
    if name in stored or is_orm_row:
        return stored.get(name)  # SQLAlchemy and Django would query for a deferred or expired column.
    try:
        return getattr(item, name, None)
    except Exception:
        return None  # It is the application's own property, which it may never have read.


def read_documents(items: Any, content: bool) -> list[Document] | None:
    """None for anything but a list or its holder: reading an iterator would use it up."""
    if not isinstance(items, (list, tuple)):
        items = member(items, _COLLECTIONS)
    return [read_document(item, content) for item in items] if isinstance(items, (list, tuple)) else None


def read_document(item: Any, content: bool) -> Document:
    score = None
    if type(item) in (tuple, list) and len(item) == 2:
        if isinstance(item[0], Integral) and isinstance(item[1], str):  # a row of id and text
            return document(item[0], content=item[1] if content else None)
        item, score = reversed(item) if _is_number(item[0]) and not _is_number(item[1]) else item
    if isinstance(item, str):
        # A bare string may be the text itself, so it is never taken for an id.
        return document(None, score, content=item if content else None)
    if isinstance(item, Integral):
        return document(item, score)
    metadata = member(item, ("metadata",))
    text = member(item, _TEXTS) if content else None
    return document(
        _first(item, metadata, _IDS),
        _first(item, metadata, _SCORES) if score is None else score,
        version=_first(item, metadata, ("version",)),
        content=text if isinstance(text, str) else None,
        metadata=metadata if content and isinstance(metadata, Mapping) else None,
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real)


def _first(item: Any, metadata: Any, names: tuple[str, ...]) -> Any:
    value = member(item, names)
    return member(metadata, names) if value is None and metadata is not None else value
