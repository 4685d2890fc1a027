"""Reads one hit of any store, framework or hand-written retriever into a document."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

from spanloom.kinds.hits import fields_of, hits_in
from spanloom.kinds.vectors import without_vectors
from spanloom.runtime.fates import Fates, fates_of
from spanloom.runtime.operation import Operation
from spanloom_conventions.model.messages import Document, document
from spanloom_conventions.model.values import parsed

_IDS = (
    "id", "id_", "_id", "uuid", "chunk_id", "x-amz-bedrock-kb-chunk-id", "doc_id", "document_id", "node_id",
    "pk", "file_id", "_rowid",
)  # fmt: skip
_DISTANCES = ("distance", "_distance")
_SCORES = (
    "reranking_score", "relevance_score", "_relevance_score", "relevanceScore", "rerank_score", "score",
    "_score", "similarity", *_DISTANCES, "certainty",
)  # fmt: skip
_TEXTS = ("page_content", "content", "text", "chunk_text", "document", "chunk", "body", "text_resource")
_VERSIONS = ("version", "doc_version", "document_version")
_SOURCES = (
    "source", "x-amz-bedrock-kb-source-uri", "file_path", "file_name", "filename", "url", "uri", "path",
)  # fmt: skip
_DATES = (
    "updated_at", "last_modified", "last_modified_date", "last_updated", "modified", "moddate", "date",
    "published_at", "published", "created_at", "creation_date", "creationdate",
)  # fmt: skip
_POSITIONS = ("index", "corpus_id")
# Where a store keeps what the application put in it, and where a framework keeps the rest.
_PAYLOADS = ("payload", "_source", "entity", "properties", "fields")
_METADATA = ("metadata", "meta", "meta_data", "cmetadata", "attributes", "source_metadata")
_NAMES = (*_IDS, *_SCORES, *_TEXTS, *_VERSIONS, *_SOURCES, *_DATES, *_POSITIONS, *_PAYLOADS, *_METADATA)
_ROLES = {
    name: (role, rank)
    for role, names in enumerate((_IDS, _SCORES, _TEXTS, _VERSIONS, _SOURCES, _DATES, _POSITIONS))
    for rank, name in enumerate(names)
}
_ID, _SCORE, _TEXT, _VERSION, _SOURCE, _DATE, _POSITION = range(7)
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[+-][\d:]+)?)?)?").fullmatch
_PATH_OR_TITLE = re.compile(
    r"[!-~]+|.*\.\w{1,5}([?#]\S*)?|\S*/.*|(?=.{,48}$)\S{1,24}( \S{1,24}){,3}"
).fullmatch
_LONGEST_NAME = 512
_UNSTATED = object()


class Hit(NamedTuple):
    document: Document
    text: str | None  # It stays in the process unless content is captured.
    is_distance: bool = False
    position: int | None = None  # among the documents that a reranker was given


def read_hits(operation: Operation[Any], result: Any) -> list[Hit] | None:
    """None if the result is nothing that holds documents."""
    if (items := hits_in(result)) is None:
        return None
    hits = [_read(item, operation.wants_content) for item in items]
    return [
        hit if "id" in hit.document or not hit.text else _identified(operation, hit, hit.text) for hit in hits
    ]


def _identified(operation: Operation[Any], hit: Hit, text: str) -> Hit:
    """A document with no id is the one that had its text earlier in the turn, or else gets a stable id."""
    source = hit.document.get("source", "")
    if (earlier := fates_of(operation).document_with(text, source)) is not None:
        known = document(
            earlier["id"],
            version=earlier.get("version"),
            source=earlier.get("source"),
            date=earlier.get("date"),
        )
    else:
        # A URL's query may hold a signature, which differs from one search to the next.
        known = document(f"{source.partition('?')[0]}#{operation.runtime.pseudonym(text)[:12]}")
    return hit._replace(document=known | hit.document)


def known_id(fates: Fates, item: Any) -> str:
    """The id of an item that is one of the turn's documents, or else an empty text."""
    text = _read(item, False).text
    return (text and fates.id_of(text)) or ""


def _read(item: Any, wants_content: bool) -> Hit:
    score: Any = _UNSTATED
    if type(item) is not dict:
        item, score = _unpacked(item)
    layers = _layers(item, wants_content)
    values, names = _members(layers)
    text = values[_TEXT]
    found = document(
        values[_ID],
        values[_SCORE] if score is _UNSTATED else _number(score),
        version=values[_VERSION],
        source=values[_SOURCE],
        date=values[_DATE],
        content=text if wants_content else None,
    )
    if wants_content and (metadata := without_vectors(_metadata(layers, text))):
        found["metadata"] = metadata
    return Hit(found, text, score is _UNSTATED and names[_SCORE] in _DISTANCES, values[_POSITION])


def _is_object(value: Any) -> bool:
    return hasattr(value, "__dict__") and not isinstance(value, UUID)


def _unpacked(item: Any) -> tuple[Any, Any]:
    """The hit in a row, a pair or a bare value, and the score that stands beside it."""
    kind = type(item)
    is_named = hasattr(kind, "_fields")  # a named tuple, or SQLAlchemy's row
    if is_named and not any(map(_is_object, item[:1])):
        return dict(zip(item._fields, item, strict=False)), _UNSTATED
    if kind.__module__ == "sqlite3":
        return dict(item), _UNSTATED
    score: Any = _UNSTATED
    if (is_named or kind in (tuple, list)) and len(item) in (2, 3):
        first, second, *rest = item
        if isinstance(second, str) and isinstance(first, (Integral, UUID, str)):
            # Either of two strings may be the text, so neither is taken for an id.
            row = (
                {"text": max(first, second, key=len)}
                if isinstance(first, str)
                else {"id": first, "text": second}
            )
            return row, next(iter(rest), None)
        item, score = (
            (second, first) if isinstance(first, Real) and not isinstance(second, Real) else (first, second)
        )
    if isinstance(item, (str, Integral)):
        item = {"text" if isinstance(item, str) else "id": item}
    return item, score


def _layers(item: Any, wants_content: bool) -> list[Mapping[str, Any]]:
    """The hit's own members, and then those of its payload and metadata."""
    stored = getattr(item, "__dict__", item)
    if isinstance(stored, dict) and _is_object(node := stored.get("node")):
        # LlamaIndex's wrapper. The node's properties only repeat its fields.
        own: Mapping[str, Any] = {**getattr(node, "__dict__", {}), "score": stored.get("score")}
    else:
        own = fields_of(item, _NAMES, () if wants_content else _TEXTS)
        if "payload" in own:
            own = {**own, "version": None}  # Qdrant's counts the writes to the collection.
        elif "entity" in own and isinstance(item, Mapping):
            own = {"id": getattr(item, "id", None), **own}  # Milvus names it after the primary key.
    layers = [own]
    for layer in layers:
        for name in _PAYLOADS + _METADATA if layer is own else _METADATA:
            if (inner := layer.get(name)) is not None and len(layers) < 5:
                layers.append(inner if type(inner) is dict else _public(fields_of(parsed(inner), _NAMES)))
        if isinstance(node := parsed(layer.get("_node_content")), dict):  # as LlamaIndex stores a node
            layers.append({"text": node.get("text")})
    return layers


def _public(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if not str(name).startswith("_")}


def _members(layers: list[Mapping[str, Any]]) -> tuple[list[Any], list[str | None]]:
    """The value for each role and the name that it had: from the first layer with one, by the best name."""
    values: list[Any] = [None] * len(_CHECKS)
    names: list[str | None] = [None] * len(_CHECKS)
    for layer in layers:
        for name in sorted(filter(_ROLES.__contains__, layer), key=_ROLES.__getitem__):
            role = _ROLES[name][0]
            if values[role] is None and (value := layer[name]) is not None:
                values[role] = value = _CHECKS[role](value)
                names[role] = None if value is None else name
    return values, names


def _metadata(layers: list[Mapping[str, Any]], text: str | None) -> dict[str, Any]:
    """What the application stored beside the text. A flat row may hold anything, so it gives nothing."""
    return {
        name: value
        for layer in layers[1:]
        for name, value in layer.items()
        if value is not None and value is not text and name not in _METADATA and name != "_node_content"
    }


def _name(value: Any) -> str | None:
    """An id or version leaves with content off, so nothing that looks like a passage is one."""
    if type(value) is not str:
        is_scalar = isinstance(value, (str, Real, UUID, PurePath, date)) or type(value).__name__ == "ObjectId"
        if not is_scalar or isinstance(value, bool):
            return None
        value = str(value)
    return value if 0 < len(value) <= _LONGEST_NAME and "\n" not in value and value.count(" ") < 12 else None


def _source(value: Any) -> str | None:
    """A path, a URL or a short title. In a translation memory, for one, `source` is the text."""
    name = _name(value)
    return name if name and _PATH_OR_TITLE(name) else None


def _number(value: Any) -> Any:
    is_number = hasattr(value, "__float__") and not isinstance(value, str) and not getattr(value, "ndim", 0)
    return value if is_number else None


def _text(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    # Bedrock has one block with a `text`, and OpenAI has a list of them.
    texts = (fields_of(block, ("text",)).get("text") for block in (value if type(value) is list else [value]))
    return "\n".join(text for text in texts if isinstance(text, str)) or None


def _date(value: Any) -> str | None:
    if isinstance(value, date):
        return value.isoformat()
    if type(value) in (int, float) and 1e8 < value < 1e13:  # seconds or milliseconds since 1970
        return datetime.fromtimestamp(value if value < 1e10 else value // 1000, UTC).isoformat()
    return value if isinstance(value, str) and _ISO_DATE(value) else None


def _position(value: Any) -> int | None:
    return int(value) if isinstance(value, Integral) else None


_CHECKS = (_name, _number, _text, _name, _source, _date, _position)
