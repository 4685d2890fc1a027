"""The rows that the mapping tables are made of. A row writes a field as attributes, and reads it back."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from spanloom_conventions.model.records import Record
from spanloom_conventions.model.values import dumps, plain

Attributes = dict[str, Any]
# The keys `{list}.{index}.{member}` of a span: by list, the members at each index, in order.
Lists = dict[str, list[Attributes]]
# What reading a value of the wrong shape can raise.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)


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


def _decode_json(value: Any) -> Any:
    if not isinstance(value, str):
        return nested_data(value)
    try:
        return msgspec.json.decode(value)
    except (ValueError, msgspec.DecodeError):
        # Only the standard parser accepts half a surrogate pair.
        return json.loads(value, parse_float=_finite, parse_constant=_finite)


def decode_any(value: Any) -> Any:
    """The object or array that a text holds as JSON, or else the text."""
    if not isinstance(value, str):
        return nested_data(value)
    if value.startswith(("{", "[")):
        with suppress(*MALFORMED):
            return _decode_json(value)
    return value


def text_or_json(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else dumps(value)


def nested_data(value: Any) -> Any:
    """A copy that OTLP can carry. Nothing is cut for its size, which would break a list's schema."""
    return plain(value, sys.maxsize)


def double(value: Any) -> float | None:
    """A backend keeps one type for each key, so `temperature=0` must not arrive as an integer."""
    try:
        return None if value is None else float(value)
    except MALFORMED:
        return None


SCALAR = Codec(same, same)
DOUBLE = Codec(double, same)
JSON = Codec(dumps, _decode_json)
NESTED = Codec(nested_data, _decode_json)
TEXT_OR_JSON = Codec(text_or_json, decode_any)
TEXT_OR_NESTED = Codec(nested_data, decode_any)


def write_only(encode: Callable[[Any], Any]) -> Codec:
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

    @property
    def holds(self) -> tuple[str, ...]:
        return (self.field,) if self.codec.decode else ()

    def write(self, value: Any, record: Record) -> Attributes:
        return {} if (encoded := self.codec.encode(value)) is None else {self.key: encoded}

    def read(self, attributes: Attributes, lists: Lists) -> dict[str, Any]:
        return {self.field: self.codec.decode(attributes[self.key])} if self.codec.decode else {}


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

    @property
    def holds(self) -> tuple[str, ...]:
        return (self.field,)

    def write(self, value: Any, record: Record) -> Attributes:
        return self.numbered(map(self.flatten, [value] if self.single else value), record)

    def numbered(self, flattened: Iterable[list[Attributes]], record: Record) -> Attributes:
        """The keys for items that `flatten` has been applied to."""
        attributes = {}
        index = 1 if self.after and getattr(record, self.after) else 0
        for entries in flattened:
            for entry in entries:
                prefix = f"{self.key}.{index}."
                index += 1
                for member, item in entry.items():
                    if item is not None:
                        attributes[prefix + member] = item
        return attributes

    def read(self, attributes: Attributes, lists: Lists) -> dict[str, Any]:
        return {self.field: self.gather(lists[self.key])} if self.gather else {}


class Spread(NamedTuple):
    """A dict whose entries each become a key `{key}.{entry}`. It is read as a list of one."""

    field: str
    key: str

    @property
    def holds(self) -> tuple[str, ...]:
        return (self.field,)

    def write(self, value: Any, record: Record) -> Attributes:
        return {f"{self.key}.{entry}": item for entry, item in value.items()}

    def read(self, attributes: Attributes, lists: Lists) -> dict[str, Any]:
        return {self.field: lists[self.key][0]}


class Derived(NamedTuple):
    """One attribute computed from several fields."""

    key: str
    compute: Callable[[Any], Any]
    # The fields that the attribute holds whole, and how to get them back.
    holds: tuple[str, ...] = ()
    expand: Callable[[Any], dict[str, Any]] | None = None
    is_json: bool = False

    def read(self, attributes: Attributes, lists: Lists) -> dict[str, Any]:
        return self.expand(attributes[self.key]) if self.expand else {}


Row = Key | Flat | Spread | Derived
# Rows listed under a record type also apply to its subclasses.
Table = Mapping[type[Record], Sequence[Row]]


def keys(codec: Codec = SCALAR, /, **field_keys: str) -> list[Row]:
    return [Key(field, key, codec) for field, key in field_keys.items()]


def rows_for(table: Table, kind: type[Record]) -> list[Row]:
    return [row for owner, rows in table.items() if issubclass(kind, owner) for row in rows]
