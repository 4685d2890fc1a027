"""Reads one hit of any store, framework or hand-written retriever into a document."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from functools import lru_cache
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

from spanloom.kinds.hits import fields_of, hits_in, member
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
_NODE = "_node_content"  # LlamaIndex stores a whole node there, as JSON.
_ROLES = (_IDS, _SCORES, _TEXTS, _VERSIONS, _SOURCES, _DATES, _POSITIONS)
_NAMES = frozenset(_PAYLOADS).union(_METADATA, *_ROLES)
_KNOWN = _NAMES | {_NODE}
_ID, _SCORE, _TEXT, _VERSION, _SOURCE, _DATE, _POSITION = range(7)
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[+-][\d:]+)?)?)?").fullmatch
_PATH_OR_TITLE = re.compile(
    r"[!-~]+|.*\.\w{1,5}([?#]\S*)?|\S*/.*|(?=.{,48}$)\S{1,24}( \S{1,24}){,3}"
).fullmatch
_LONGEST_NAME = 512
_MAX_LAYERS = 5
_UNSTATED = object()


class Hit(NamedTuple):
    document: Document
    text: str | None  # It stays in the process unless content is captured.
    is_distance: bool = False
    position: int | None = None  # among the documents that a reranker was given


class _Plan(NamedTuple):
    """Where to look in a layer with certain keys. The hits of one store have the same keys."""

    members: list[tuple[str, int, Callable[[Any], Any]]]  # each name with its role and check, best first
    metadata: list[str]
    payloads_and_metadata: list[str]


@lru_cache(maxsize=256)
def _plan_for(keys: frozenset[str]) -> _Plan:
    members = [
        (name, role, _CHECKS[role]) for role, names in enumerate(_ROLES) for name in names if name in keys
    ]
    metadata = [name for name in _METADATA if name in keys]
    return _Plan(members, metadata, [name for name in _PAYLOADS if name in keys] + metadata)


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
    if _is_row_or_value(type(item)):  # type: ignore[arg-type]
        item, score = _unpacked(item)
    layers = [_own_members(item, wants_content)]
    values, is_distance = _members(layers)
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
    return Hit(found, text, is_distance and score is _UNSTATED, values[_POSITION])


def _is_object(value: Any) -> bool:
    return hasattr(value, "__dict__") and not isinstance(value, UUID)


@lru_cache(maxsize=256)
def _is_row_or_value(kind: type) -> bool:
    is_row = hasattr(kind, "_fields") or kind in (tuple, list) or kind.__module__ == "sqlite3"
    return is_row or issubclass(kind, (str, Integral))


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


def _own_members(item: Any, wants_content: bool) -> Mapping[str, Any]:
    stored = getattr(item, "__dict__", item)
    if isinstance(stored, dict) and "node" in stored and _is_object(node := stored["node"]):
        # LlamaIndex's wrapper. The node's properties only repeat its fields.
        return {**vars(node), "score": stored.get("score")}
    own = fields_of(item, _NAMES, () if wants_content else _TEXTS)
    if "payload" in own:
        return {**own, "version": None}  # Qdrant's counts the writes to the collection.
    if "entity" in own and isinstance(item, Mapping):
        return {"id": getattr(item, "id", None), **own}  # Milvus names it after the primary key.
    return own


def _public(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if not str(name).startswith("_")}


def _members(layers: list[Mapping[str, Any]]) -> tuple[list[Any], bool]:
    """The value for each role, from the first layer that has one, and whether the score is a distance.

    `layers` begins with the hit's own members, and gains those of its payload and metadata.
    """
    values: list[Any] = [None] * len(_ROLES)
    is_distance = False
    for layer in layers:
        members, metadata, payloads_and_metadata = _plan_for(_KNOWN.intersection(layer))
        for name, role, check in members:
            if values[role] is None and (value := layer[name]) is not None:
                values[role] = value = check(value)
                if role == _SCORE and value is not None:
                    is_distance = name in _DISTANCES
        for name in payloads_and_metadata if layer is layers[0] else metadata:
            if (inner := layer[name]) is not None and len(layers) < _MAX_LAYERS:
                layers.append(inner if type(inner) is dict else _public(fields_of(parsed(inner), _NAMES)))
        if _NODE in layer and isinstance(node := parsed(layer[_NODE]), dict):
            layers.append({"text": node.get("text")})
    return values, is_distance


def _metadata(layers: list[Mapping[str, Any]], text: str | None) -> dict[str, Any]:
    """What the application stored beside the text. A flat row may hold anything, so it gives nothing."""
    return {
        name: value
        for layer in layers[1:]
        for name, value in layer.items()
        if value is not None and value is not text and name not in _METADATA and name != _NODE
    }


def _name(value: Any) -> str | None:
    """An id or version leaves with content off, so nothing that looks like a passage is one."""
    if type(value) is not str:
        is_scalar = (
            isinstance(value, (int, str, Real, UUID, PurePath, date)) or type(value).__name__ == "ObjectId"
        )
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
    texts = (member(block, ("text",)) for block in (value if type(value) is list else [value]))
    return "\n".join(text for text in texts if isinstance(text, str)) or None


def _date(value: Any) -> str | None:
    if isinstance(value, date):
        return value.isoformat()
    if type(value) in (int, float) and 1e8 < value < 1e13:  # seconds or milliseconds since 1970
        return datetime.fromtimestamp(value if value < 1e10 else value // 1000, UTC).isoformat()
    return value if isinstance(value, str) and _ISO_DATE(value) else None


def _position(value: Any) -> int | None:
    return int(value) if isinstance(value, Integral) else None


_CHECKS: tuple[Callable[[Any], Any], ...] = (_name, _number, _text, _name, _source, _date, _position)
