"""Arranges the rows of a record type ahead of time, so that writing a record has little to decide."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from types import NoneType

import msgspec

from spanloom_conventions import dialects
from spanloom_conventions.bulk import BulkField
from spanloom_conventions.records import Record
from spanloom_conventions.rows import SCALAR, Derived, Flat, Key, Row, Spread

_SCHEMA_LISTS = ("list[Message]", "list[Part]", "list[Document]", "list[ToolDefinition]", "list[str]")
# Kept first when a very low limit leaves no room even for all metadata.
_VITAL_FIELDS = frozenset((
    "error_type", "name", "provider", "request_model", "response_model", "input_tokens", "output_tokens",
    "finish_reasons", "conversation_id", "output", "output_messages",
))  # fmt: skip


class Plan:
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

    def layout(self, names: Sequence[str], types: Sequence[type]) -> Layout:
        """For the records that have these fields, in this order, with values of these types."""
        given = [None if kind is NoneType else name for name, kind in zip(names, types, strict=True)]
        direct = {self.direct[name]: types[at] for at, name in enumerate(given) if name in self.direct}
        return Layout(
            self,
            keys=[self.direct[name] for name in given if name in self.direct],
            is_direct=[name in self.direct for name in given],
            is_text=[name in self.direct and types[at] is str for at, name in enumerate(given)],
            compound_keys=[key for key, kind in direct.items() if kind not in (str, int, float, bool)],
            encoded=[(name, self.encoded[name]) for name in given if name in self.encoded],
            bulk=[self.bulk[name] for name in given if name in self.bulk],
            has_references="content_refs" in given,
        )


class Layout(msgspec.Struct, frozen=True):
    """A plan, narrowed to one set of fields. Spans are many and their sets few, so this is kept."""

    plan: Plan
    keys: list[str]  # of the values that go into an attribute as they are
    is_direct: list[bool]  # for each value: whether it is one of those
    is_text: list[bool]  # and whether it is also a string
    compound_keys: list[str]  # those among `keys` whose value is neither a string nor a number
    encoded: list[tuple[str, list[Key | Spread]]]
    bulk: list[BulkField]
    has_references: bool


def _bulk_field(kind: type[Record], field: str, rows: list[Key | Flat | Spread]) -> BulkField:
    keys = tuple(row for row in rows if isinstance(row, Key))
    flat = next((row for row in rows if isinstance(row, Flat)), None)
    held_whole = any(dialects.fields_held(row) for row in keys)
    spill = None if held_whole else dialects.own_row(kind, field)
    has_schema = kind.annotations[field].startswith((*_SCHEMA_LISTS, "Sequence[str]"))
    return BulkField(field, keys, flat, spill, has_schema)
