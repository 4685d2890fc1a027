"""Turns a record into span attributes, in one convention and within a span's limits."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import msgspec

from spanloom_conventions.model.naming import is_client, span_name
from spanloom_conventions.model.records import Record
from spanloom_conventions.tables import dialects, neutral
from spanloom_conventions.tables.rows import SCALAR, Attributes, Derived, Flat, Key, Row, Spread
from spanloom_conventions.write.bulk import BulkField, write_bulk
from spanloom_conventions.write.limits import MAX_METADATA_LENGTH, SHORT_METADATA, Limits, Truncation

DEFAULT_LIMITS = Limits()
_CUT_COUNTERS = 3
_SCHEMA_LISTS = ("list[Message]", "list[Part]", "list[Document]", "list[ToolDefinition]", "list[str]")
# Kept first when a very low limit leaves no room even for all metadata.
_VITAL_FIELDS = frozenset((
    "error_type", "name", "provider", "request_model", "response_model", "input_tokens", "output_tokens",
    "finish_reasons", "conversation_id", "output", "output_messages",
))  # fmt: skip


class StartAttributes(msgspec.Struct, frozen=True):
    """What a span starts with. It is shared between spans, so nothing in it may be changed."""

    name: str
    is_client: bool
    attributes: Attributes
    # It holds for a record as long as `identify` gives `identity`.
    identify: Callable[[Record], tuple[Any, ...]]
    identity: tuple[Any, ...]


class _Plan:
    """A record type's rows, arranged by field so that writing touches only the fields that are set."""

    __slots__ = ("bulk", "derived", "direct", "encoded", "reference_keys", "vital_keys")

    def __init__(self, kind: type[Record], rows_of_kind: Sequence[Row], without: Collection[str]) -> None:
        by_field: dict[str, list[Key | Flat | Spread]] = {}
        self.derived: list[Derived] = []
        for row in rows_of_kind:
            if not isinstance(row, Derived):
                by_field.setdefault(row.field, []).append(row)
            elif not (row.holds and set(row.holds) <= set(without)):
                self.derived.append(row)

        self.reference_keys = dialects.reference_keys(kind, rows_of_kind)
        self.vital_keys = {row.key for row in self.derived}
        self.vital_keys.update(row.key for field in _VITAL_FIELDS for row in by_field.get(field, ()))
        self.direct: dict[str, str] = {}
        self.encoded: dict[str, list[Key | Spread]] = {}
        self.bulk: dict[str, BulkField] = {}
        for field, rows in by_field.items():
            first = rows[0]
            if field in without:
                continue
            if not isinstance(first, Spread) and (
                field in kind.content_fields or not dialects.is_scalar(kind, field)
            ):
                self.bulk[field] = _bulk_field(kind, field, rows)
            elif len(rows) == 1 and isinstance(first, Key) and first.codec is SCALAR:
                self.direct[field] = first.key
            else:
                self.encoded[field] = [row for row in rows if not isinstance(row, Flat)]


def _bulk_field(kind: type[Record], field: str, rows: list[Key | Flat | Spread]) -> BulkField:
    keys = tuple(row for row in rows if isinstance(row, Key))
    flat = next((row for row in rows if isinstance(row, Flat)), None)
    held_whole = any(dialects.fields_held(row) for row in keys)
    spill = None if held_whole else dialects.own_row(kind, field)
    has_schema = kind.annotations[field].startswith((*_SCHEMA_LISTS, "Sequence[str]"))
    return BulkField(field, keys, flat, spill, has_schema)


class _Plans(dict[type[Record], _Plan]):
    def __init__(self, build: Callable[[type[Record]], _Plan]) -> None:
        self._build = build

    def __missing__(self, kind: type[Record]) -> _Plan:
        plan = self[kind] = self._build(kind)
        return plan


class _Identities(dict[type[Record], Callable[[Record], tuple[Any, ...]]]):
    def __missing__(self, kind: type[Record]) -> Callable[[Record], tuple[Any, ...]]:
        getter = self[kind] = attrgetter("__class__", *kind.opening)
        return getter


_IDENTITY_OF = _Identities()


class Writer:
    def __init__(
        self,
        convention: str = "genai",
        genai_version: str = "1.41",
        limits: Limits = DEFAULT_LIMITS,
        *,
        nested: bool | None = None,
    ) -> None:
        dialects.check(convention, genai_version)
        self.limits = limits
        self.convention = convention
        self.genai_version = genai_version
        rows = partial(dialects.rows, convention=convention, genai_version=genai_version, nested=nested)
        self._whole = _Plans(lambda kind: _Plan(kind, rows(kind), ()))
        self._closing = _Plans(lambda kind: _Plan(kind, rows(kind), kind.opening))
        self._opening = lru_cache(maxsize=1024)(self._build_opening)

    def opening(self, record: Record) -> StartAttributes:
        """The name, kind and few attributes that a sampler sees."""
        return self._opening(_IDENTITY_OF[type(record)](record))

    def _build_opening(self, identity: tuple[Any, ...]) -> StartAttributes:
        kind, *values = identity
        # A default operation is left unset, so that OpenInference spans need no key for it.
        given = zip(kind.opening, values, strict=True)
        record = kind(**{field: value for field, value in given if value != getattr(kind, field)})
        return StartAttributes(
            span_name(record), is_client(record), self.write(record), _IDENTITY_OF[kind], identity
        )

    def write(
        self, record: Record, limits: Limits | None = None, after_opening: bool = False, keys_used: int = 0
    ) -> Attributes:
        """The record's attributes. `after_opening` leaves out those that `opening` gave.

        `keys_used` is how many attributes the span already has.
        """
        limits = limits or self.limits
        plan = (self._closing if after_opening else self._whole)[type(record)]
        longest, short = MAX_METADATA_LENGTH, SHORT_METADATA
        if limits.value_length:
            longest, short = min(longest, limits.value_length), min(short, limits.value_length)
        direct = plan.direct
        attributes: Attributes = {}
        bulk: list[BulkField] = []
        cuts = Truncation()
        fields = record.__dict__
        for field, value in fields.items():
            if value is None:
                continue
            if field in direct:
                kind = type(value)
                if not (
                    kind is int or kind is float or (kind is str and len(value) <= short and value.isascii())
                ):
                    value = cuts.metadata(value, longest)
                attributes[direct[field]] = value
            elif field in plan.bulk:
                bulk.append(plan.bulk[field])
            elif field in plan.encoded:
                _encode(plan.encoded[field], value, attributes, longest, cuts)
        for row in plan.derived:
            value = row.compute(record)
            if row.is_json and value is not None and len(value) > longest:
                value = cuts.members(value, longest)
            if value is not None:
                attributes[row.key] = cuts.metadata(value, longest)
        if references := fields.get("content_refs"):
            for field, reference in references.items():
                attributes[plan.reference_keys[field]] = reference

        room = limits.attributes - keys_used - _CUT_COUNTERS
        if bulk:
            if cuts.metadata_bytes:
                limits = limits._replace(content_bytes=max(limits.content_bytes - cuts.metadata_bytes, 0))
            attributes.update(write_bulk(bulk, record, room - len(attributes), limits, cuts))
        if len(attributes) > room:
            kept = sorted(attributes, key=lambda key: key not in plan.vital_keys)[: max(room, 0)]
            cuts.attributes += len(attributes) - len(kept)
            attributes = {key: attributes[key] for key in kept}
        if cuts.characters or cuts.items or cuts.attributes:
            attributes.update(cuts.as_attributes())
        return attributes


def _encode(
    rows: list[Key | Spread], value: Any, attributes: Attributes, longest: int, cuts: Truncation
) -> None:
    for row in rows:
        if isinstance(row, Spread):
            attributes.update({f"{row.key}.{entry}": item for entry, item in value.items()})
        elif (encoded := row.codec.encode(value)) is not None:
            attributes[row.key] = cuts.metadata(encoded, longest)


def exception_attributes(record: Record) -> Attributes:
    """The attributes of the `exception` span event."""
    cuts = Truncation()
    return {
        key: cuts.metadata(value, 4096)
        for field, key in neutral.EXCEPTION_KEYS.items()
        if (value := getattr(record, field)) is not None
    }
