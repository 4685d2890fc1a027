"""Turns any Python value into plain JSON data, with bounded work and without running its `repr`."""

from __future__ import annotations

import json
import math
from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import islice
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

MAX_DEPTH = 24
MAX_NODES = 10_000
_LONGEST_WHOLE_TEXT = 65_536
_SAMPLE = 4096
VECTOR = "<vector>"  # stands for an embedding, from which its text could be recovered
_SHORTEST_EMBEDDING = 96  # for an embedding that no key names
_EMBEDDING_KEYS = frozenset(("embedding", "embeddings", "dense_vector", "query_vector"))

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
# For hashing plain data: equal values give the same text, in this release as in every other.
canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode
INT64 = range(-(2**63), 2**63)


def encodable(text: str) -> str:
    """Replace halves of surrogate pairs, which OTLP cannot carry."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def dumps(value: Any) -> str:
    """Strict JSON for plain data."""
    return json_bytes(value).decode()


def as_text(value: Any) -> str | None:
    """Text as it is, and any other value as JSON."""
    return value if value is None or isinstance(value, str) else dumps(plain(value))


def json_bytes(value: Any) -> bytes:
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError):
        return _encode(plain(value))


def loads(text: str | bytes) -> Any:
    """Parse JSON, or raise ValueError."""
    try:
        return _decode(text)
    except (ValueError, TypeError, msgspec.DecodeError):
        # Only the standard parser accepts half a surrogate pair, which models do send, or a subclass of str.
        return json.loads(text)


def parsed(value: Any) -> Any:
    """The object or array that a string holds as JSON; any other value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def replaced(items: Any, changes: Mapping[int, Any]) -> Any:
    """A list with other items at these positions, or `items` itself if there are none."""
    if not changes:
        return items
    result = list(items)
    for position, item in changes.items():
        result[position] = item
    return result


def data_uri_summary(text: str) -> tuple[str | None, int] | None:
    """The media type and decoded size of a base64 data URI, or None for other text."""
    if not text.startswith("data:"):
        return None
    end = text.find(";base64,", 5, 200)
    if end < 0:
        return None
    return text[5:end].partition(";")[0] or None, (len(text) - end - 8) * 3 // 4


def plain(value: Any, max_nodes: int = MAX_NODES, stand_in: Callable[[Any], Any] | None = None) -> Any:
    """A snapshot of `value` as JSON data. Text is shared, not cut: it must be redacted whole.

    `stand_in` sees each object and container first, and returns it or what to record in its place.
    """
    return _Snapshot(max_nodes, stand_in).of(value, 0)


def outline(value: Any, max_nodes: int) -> Any:
    """As `plain(parsed(value))`, but with a sample of each long text. For hashing at a bounded cost."""
    return _Outline(max_nodes, None).of(parsed(_sampled(value)), 0)


def _sampled(value: Any) -> Any:
    if not issubclass(type(value), str) or len(value) <= _LONGEST_WHOLE_TEXT:
        return value
    step = len(value) // _SAMPLE
    return f"{len(value)}:{value[:_SAMPLE]}{value[::step]}{value[-_SAMPLE:]}"


class _Snapshot:
    __slots__ = ("nodes_left", "open_containers", "stand_in")

    def __init__(self, max_nodes: int, stand_in: Callable[[Any], Any] | None) -> None:
        self.stand_in = stand_in
        self.nodes_left = max_nodes
        self.open_containers: set[int] = set()

    def of(self, value: Any, depth: int) -> Any:
        self.nodes_left -= 1
        kind = type(value)
        if kind is str:
            media = data_uri_summary(value)
            return f"<{media[0] or 'data'}, {media[1]} bytes>" if media else encodable(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if value in INT64 else _huge_integer(value)
        if kind is float:
            return value if math.isfinite(value) else str(value)
        if depth >= MAX_DEPTH or id(value) in self.open_containers:
            return f"<{kind.__name__} cut>"
        self.open_containers.add(id(value))
        try:
            if self.stand_in is None and (kind is dict or kind is list):
                return self._mapping(value, depth + 1) if kind is dict else self._sequence(value, depth + 1)
            return self._compound(value, depth + 1)
        except Exception:
            return f"<{kind.__name__}>"
        finally:
            self.open_containers.discard(id(value))

    def _compound(self, value: Any, depth: int) -> Any:
        if self.stand_in is not None and (other := self.stand_in(value)) is not value:
            return self.of(other, depth)
        # Tested by type: `isinstance` would wake a lazy proxy through its `__class__`.
        kind = type(value)
        if issubclass(kind, (dict, Mapping)):
            return self._mapping(value, depth)
        if issubclass(kind, (list, tuple, set, frozenset, deque)):
            return self._sequence(value, depth)
        if issubclass(kind, Enum):
            return self.of(value.value, depth)
        if issubclass(kind, str):
            return self.of(str.__str__(value), depth)
        if issubclass(kind, int):
            return self.of(int(value), depth)
        if issubclass(kind, (float, Decimal)):
            return self.of(float(value), depth)
        if issubclass(kind, (bytes, bytearray, memoryview)):
            return f"<{len(value)} bytes>"
        if issubclass(kind, (date, time)):
            return value.isoformat()
        if issubclass(kind, (UUID, PurePath, timedelta)):
            return encodable(str(value))
        if kind.__module__ == "numpy" and value.shape == ():
            return self.of(value.item(), depth)
        # Only declared data fields are read. Other objects may be live clients that hold credentials.
        names = getattr(kind, "__pydantic_fields__", None) or getattr(kind, "__dataclass_fields__", None)
        if names is None:
            return f"<{kind.__name__}>"
        shown = (name for name, field in names.items() if field.repr and not name.startswith("_"))
        fields = {name: item for name in shown if (item := getattr(value, name, None)) is not None}
        return self._mapping(fields, depth)

    def _mapping(self, value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, item in list(islice(value.items(), max(self.nodes_left, 0))):
            if self.nodes_left <= 0:
                break
            if not (type(key) is str and key and key.isascii()):
                key = (encodable(key) if type(key) is str else str(self.of(key, depth))) or "<empty>"
            if type(item) is str and item.isascii() and not item.startswith("data:"):
                # Most members need no conversion, and a call for each would double the work.
                self.nodes_left -= 1
                result[key] = item
            elif key in _EMBEDDING_KEYS and type(item) is list and item and type(item[0]) is float:
                result[key] = VECTOR
            else:
                result[key] = self.of(item, depth)
        if len(result) < len(value):
            result["…"] = items_cut(len(value) - len(result))
        return result

    def _sequence(self, value: Any, depth: int) -> list[Any] | str:
        if len(value) >= _SHORTEST_EMBEDDING and _is_embedding(list(islice(value, 32))):
            return VECTOR
        result = []
        for item in list(islice(value, max(self.nodes_left, 0))):
            if self.nodes_left <= 0:
                break
            result.append(self.of(item, depth))
        if len(result) < len(value):
            result.append(items_cut(len(value) - len(result)))
        return result


def _is_embedding(sample: list[Any]) -> bool:
    """Small floats of both signs. A series of prices or measurements is rarely that."""
    is_floats = all(type(item).__name__.startswith("float") for item in sample)
    return is_floats and -10 < min(sample) < 0 < max(sample) < 10


class _Outline(_Snapshot):
    __slots__ = ()

    def of(self, value: Any, depth: int) -> Any:
        return super().of(_sampled(value), depth)

    def _mapping(self, value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        return {key: _sampled(item) for key, item in super()._mapping(value, depth).items()}


def _huge_integer(value: int) -> str:
    return str(value) if value.bit_length() < 4096 else f"<integer of {value.bit_length()} bits>"


def items_cut(count: int) -> str:
    return f"…[{count} items cut]"
