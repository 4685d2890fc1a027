"""The rows that the mapping tables are made of. A row says how a field is written and how it is read."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from spanloom_conventions.model.records import Record
from spanloom_conventions.model.values import dumps, plain

Attributes = dict[str, Any]
# By list and index, in order: the members of an entry.
Groups = dict[str, dict[int, Attributes]]
# What reading a value of the wrong shape can raise.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)

_decode = msgspec.json.Decoder().decode


def same(value: Any) -> Any:
    return value


class Codec(NamedTuple):
    """Converts between a field's value and an attribute's. Encoding to None writes nothing."""

    encode: Callable[[Any], Any]
    # None: the attribute repeats what another row holds, and is not read.
    decode: Callable[[Any], Any] | None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} could not be written as JSON again")
    return number


def strict_loads(text: str) -> Any:
    try:
        return _decode(text)
    except (ValueError, msgspec.DecodeError):
        # Only the standard parser accepts half a surrogate pair.
        return json.loads(text, parse_float=_finite, parse_constant=_finite)


def _decode_json(value: Any) -> Any:
    return strict_loads(value) if isinstance(value, str) else nested_data(value)


def _text_or_json(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value)


def decode_any(value: Any) -> Any:
    """The object or array that a text holds as JSON, or else the text."""
    if not isinstance(value, str):
        return nested_data(value)
    if value.startswith(("{", "[")):
        try:
            return strict_loads(value)
        except MALFORMED:
            pass
    return value


def _decode_list(value: Any) -> Any:
    return None if isinstance(value, str) and not value.startswith("[") else decode_any(value)


def nested_data(value: Any) -> Any:
    """A copy that OTLP can carry. Nothing is cut for its size, which would break a list's schema."""
    return plain(value, sys.maxsize)


SCALAR = Codec(same, same)
JSON = Codec(dumps, _decode_json)
NESTED = Codec(nested_data, _decode_json)
TEXT_OR_JSON = Codec(_text_or_json, decode_any)
# For a key that may hold other JSON, which is then not worth parsing.
JSON_LIST = Codec(dumps, _decode_list)
TEXT_OR_NESTED = Codec(nested_data, decode_any)


def view(encode: Callable[[Any], Any]) -> Codec:
    return Codec(encode, None)


def renamed(names: Mapping[str, str]) -> Codec:
    """Values that a convention spells differently. Others pass as they are."""
    back = {theirs: ours for ours, theirs in names.items()}
    return Codec(lambda value: names.get(value, value), lambda value: back.get(value, value))


class Key(NamedTuple):
    """One field in one attribute."""

    field: str
    key: str
    codec: Codec = SCALAR


class Flat(NamedTuple):
    """A list spread over keys `{key}.{index}.{member}`, as OpenInference does."""

    field: str
    key: str
    # One item can take several indexes, so this gives a list of members for each.
    flatten: Callable[[Any], list[Attributes]]
    # The field's value from the members at each index. None: another row reads these keys.
    gather: Callable[[list[Attributes]], Any] | None
    # When the list does not fit: keep its first item and its end, and not its beginning.
    keep_latest: bool = False
    # Another field whose entry, if there is one, takes index 0.
    after: str | None = None
    # The field is one item and not a list of them.
    single: bool = False


class Spread(NamedTuple):
    """A dict whose entries each become a key `{key}.{entry}`."""

    field: str
    key: str


class Derived(NamedTuple):
    """One attribute computed from several fields."""

    key: str
    compute: Callable[[Any], Any]
    # The fields that the attribute holds whole, and how to get them back.
    holds: tuple[str, ...] = ()
    expand: Callable[[Any], dict[str, Any]] | None = None
    is_json: bool = False


Row = Key | Flat | Spread | Derived
# Rows listed under a record type also apply to its subclasses.
Table = Mapping[type[Record], Sequence[Row]]


def keys(codec: Codec = SCALAR, /, **field_keys: str) -> list[Row]:
    return [Key(field, key, codec) for field, key in field_keys.items()]


def rows_for(table: Table, kind: type[Record]) -> list[Row]:
    return [row for owner, rows in table.items() if issubclass(kind, owner) for row in rows]
