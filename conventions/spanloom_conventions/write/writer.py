"""Turns a record into span attributes, in one convention and within a span's limits."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from spanloom_conventions.model.naming import is_client, span_name
from spanloom_conventions.model.records import Record
from spanloom_conventions.tables import key_maps, neutral
from spanloom_conventions.tables.key_maps import KeyMap
from spanloom_conventions.tables.rows import MALFORMED, Attributes, Derived, Row
from spanloom_conventions.write.bulk import write_bulk
from spanloom_conventions.write.limits import MAX_METADATA_LENGTH, SHORT_METADATA, Limits, Truncation

DEFAULT_LIMITS = Limits()
_TRUNCATION_KEYS = 3  # Room is always left for the counts of what was cut.
# Kept first when a very low limit leaves no room even for all metadata.
_VITAL_FIELDS = frozenset((
    "error_type", "name", "provider", "request_model", "response_model", "input_tokens", "output_tokens",
    "finish_reasons", "conversation_id", "output", "output_messages",
))  # fmt: skip
_Getter = Callable[[Record], tuple[Any, ...]]  # gives a record's type and start fields


class StartAttributes(msgspec.Struct, frozen=True):
    """What a span starts with. It is cached and shared between spans, so nothing in it may be changed."""

    name: str
    is_client: bool
    attributes: Attributes
    _getter: _Getter
    _values: tuple[Any, ...]

    def is_current(self, record: Record) -> bool:
        """Whether the record's start fields still have the values that these came from."""
        return self._getter(record) == self._values


def _is_written_at_start(kind: type[Record], row: Row) -> bool:
    fields = row.holds if isinstance(row, Derived) else (row.field,)
    return bool(fields) and set(fields) <= set(kind.start_fields)


class Writer:
    def __init__(
        self,
        convention: str = "genai",
        genai_version: str = "1.41",
        limits: Limits = DEFAULT_LIMITS,
        *,
        nested: bool | None = None,
    ) -> None:
        key_maps.check(convention, genai_version)
        self.limits = limits
        self.convention = convention
        self.genai_version = genai_version
        self._nested = nested
        self._key_map: Callable[..., KeyMap] = cache(self._build_key_map)
        self._getters: dict[type[Record], _Getter] = {}
        self._start = lru_cache(maxsize=1024)(self._build_start)

    def _build_key_map(self, kind: type[Record], after_start: bool) -> KeyMap:
        rows = key_maps.rows(kind, self.convention, self.genai_version, self._nested)
        without = [row for row in rows if after_start and _is_written_at_start(kind, row)]
        return key_maps.key_map(kind, rows, without)

    def start_attributes(self, record: Record) -> StartAttributes:
        """The name, kind and few attributes that a sampler sees."""
        if (getter := self._getters.get(kind := type(record))) is None:
            getter = self._getters[kind] = attrgetter("__class__", *kind.start_fields)
        return self._start(getter(record))

    def _build_start(self, kind_and_values: tuple[Any, ...]) -> StartAttributes:
        kind, *values = kind_and_values
        # A default operation is left unset, so that OpenInference spans need no key for it.
        given = zip(kind.start_fields, values, strict=True)
        record = kind(**{field: value for field, value in given if value != getattr(kind, field)})
        name = span_name(record, self.convention)
        return StartAttributes(
            name, is_client(record), self.write(record), self._getters[kind], kind_and_values
        )

    def write(
        self, record: Record, limits: Limits | None = None, after_start: bool = False, keys_used: int = 0
    ) -> Attributes:
        """The record's attributes. `after_start` leaves out those that `start_attributes` gave.

        `keys_used` is how many attributes the span already has.
        """
        return write(record, self._key_map(type(record), after_start), limits or self.limits, keys_used)


def write(record: Record, key_map: KeyMap, limits: Limits | None, keys_used: int = 0) -> Attributes:
    """A translation has no `limits`: its span exists already, so every value is written as it is."""
    longest, short = MAX_METADATA_LENGTH, SHORT_METADATA
    if limits and limits.value_length:
        longest, short = min(longest, limits.value_length), min(short, limits.value_length)
    keys_of = key_map.fields.get
    attributes: Attributes = {}
    bulk = []
    truncation = Truncation()
    for name, value in record.__dict__.items():
        if value is None or (field := keys_of(name)) is None:
            continue
        if (kind := type(value)) is field.plain_type:
            if (kind is list or (kind is str and not (len(value) <= short and value.isascii()))) and limits:
                value = truncation.metadata(value, longest)
            attributes[field.key] = value
        elif not limits:
            for row in field.rows:
                try:
                    attributes |= row.write(value, record)
                except MALFORMED:
                    continue  # The source's key then counts as not mapped, and is kept.
        elif field.is_bulk:
            bulk.append(field)
        else:
            for row in field.rows:
                for key, item in row.write(value, record).items():
                    attributes[key] = truncation.metadata(item, longest)
    for computed in key_map.derived:
        value = computed.compute(record)
        if isinstance(value, str) and not (len(value) <= short and value.isascii()) and limits:
            value = truncation.members(value, longest) if computed.is_json else value
            value = truncation.metadata(value, longest)
        if value is not None:
            attributes[computed.key] = value
    if record.content_refs:
        attributes |= {key_map.references[name]: uri for name, uri in record.content_refs.items()}
    if not limits:
        return attributes

    room = limits.attributes - keys_used - _TRUNCATION_KEYS
    if bulk:
        write_bulk(bulk, record, attributes, room - len(attributes), limits, truncation)
    if len(attributes) > room:
        kept = _vital_first(attributes, key_map)[: max(room, 0)]
        truncation.attributes += len(attributes) - len(kept)
        attributes = {key: attributes[key] for key in kept}
    if truncation.characters or truncation.items or truncation.attributes:
        attributes |= truncation.as_attributes()
    return attributes


def _vital_first(attributes: Attributes, key_map: KeyMap) -> list[str]:
    vital = {row.key for name in _VITAL_FIELDS & key_map.fields.keys() for row in key_map.fields[name].rows}
    vital.update(row.key for row in key_map.derived)
    return sorted(attributes, key=lambda key: key not in vital)


def exception_attributes(record: Record) -> Attributes:
    """The attributes of the `exception` span event."""
    truncation = Truncation()
    return {
        key: truncation.metadata(value, 4096)
        for field, key in neutral.EXCEPTION_KEYS.items()
        if (value := getattr(record, field)) is not None
    }
