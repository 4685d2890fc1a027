"""Joins the tables into one map from a record type's fields to a convention's keys."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast

import msgspec

from spanloom_conventions.model.records import Record
from spanloom_conventions.tables import genai, neutral, openinference
from spanloom_conventions.tables.rows import DOUBLE, JSON, SCALAR, Derived, Flat, Key, Row, Spread, rows_for

CONVENTIONS = ("genai", "openinference", "both")
GENAI_VERSIONS = tuple(genai.SCHEMA_URLS)
DEFAULT_VERSION = GENAI_VERSIONS[0]

# The annotations of fields that an attribute can hold as they are.
_PLAIN_TYPES: dict[str, type] = {f"{kind.__name__} | None": kind for kind in (str, int, float, bool)}
_PLAIN_TYPES["Sequence[str] | None"] = list
_Function = TypeVar("_Function", bound=Callable[..., Any])


def cached(function: _Function) -> _Function:
    """`lru_cache` that keeps the signature. Type checkers take a record's class to be unhashable."""
    return cast("_Function", lru_cache(maxsize=512)(function))


def check(convention: str, genai_version: str) -> None:
    if convention not in CONVENTIONS:
        raise ValueError(f"convention must be one of {', '.join(CONVENTIONS)}, not {convention!r:.40}")
    if genai_version not in GENAI_VERSIONS:
        raise ValueError(
            f"genai_version must be one of {', '.join(GENAI_VERSIONS)}, not {genai_version!r:.40}"
        )


def exported_fields(kind: type[Record]) -> list[str]:
    """The fields that have keys of their own. A content reference is written beside its content's key."""
    return [field for field in kind.annotations if field not in kind.unexported and field != "content_refs"]


def own_row(kind: type[Record], field: str) -> Key:
    """Where a field goes when the convention has no key for it."""
    return Key(field, neutral.OWN_PREFIX + field, SCALAR if kind.annotations[field] in _PLAIN_TYPES else JSON)


def rows(kind: type[Record], convention: str, genai_version: str, nested: bool | None = None) -> list[Row]:
    """Every exported field has a row here, so both conventions carry the same facts."""
    tables = [genai.table(genai_version, nested)] if convention != "openinference" else []
    if convention != "genai":
        tables.append(openinference.TABLE)
    found = [row for table in (*tables, neutral.TABLE) for row in rows_for(table, kind)]
    held = {field for row in found for field in row.holds}
    found += [own_row(kind, field) for field in exported_fields(kind) if field not in held]
    return [_typed(kind, row) for row in found]


def _typed(kind: type[Record], row: Row) -> Row:
    if isinstance(row, Key) and row.codec is SCALAR and kind.annotations[row.field] == "float | None":
        return row._replace(codec=DOUBLE)
    return row


class FieldKeys(msgspec.Struct):
    """The rows that write one field."""

    name: str
    rows: list[Key | Flat | Spread]
    # A value of exactly this type needs no encoding, and goes under `key` alone.
    plain_type: type | None
    key: str
    # The rest is for content and other fields of any size, which share a span's budgets.
    is_bulk: bool
    whole_rows: list[Key]
    flat: Flat | None
    overflow: Key | None  # holds the whole list when `flat` has no room for it and no other row does
    is_list: bool
    key_count: int  # the most keys that the field takes, apart from those of `flat`


class KeyMap(NamedTuple):
    fields: dict[str, FieldKeys]
    derived: list[Derived]
    references: dict[str, str]


def key_map(kind: type[Record], given: Sequence[Row], without: Collection[Row] = ()) -> KeyMap:
    """Arrange rows by field, so that writing touches only the fields that are set."""
    by_field: dict[str, list[Key | Flat | Spread]] = {}
    derived = []
    for row in given:
        if row in without:
            continue
        if isinstance(row, Derived):
            derived.append(row)
        else:
            by_field.setdefault(row.field, []).append(row)
    fields = {field: _field_keys(kind, field, found) for field, found in by_field.items()}
    return KeyMap(fields, derived, reference_keys(kind, given))


def _field_keys(kind: type[Record], field: str, found: list[Key | Flat | Spread]) -> FieldKeys:
    first, annotation = found[0], kind.annotations[field]
    is_bulk = not isinstance(first, Spread) and (
        field in kind.content_fields or annotation not in _PLAIN_TYPES
    )
    is_plain = not is_bulk and len(found) == 1 and isinstance(first, Key) and first.codec in (SCALAR, DOUBLE)
    whole_rows = [row for row in found if isinstance(row, Key)]
    plain_type = float if is_plain and whole_rows[0].codec is DOUBLE else _PLAIN_TYPES.get(annotation)
    overflow = None if any(row.holds for row in whole_rows) else own_row(kind, field)
    return FieldKeys(
        name=field,
        rows=found,
        plain_type=plain_type if is_plain else None,
        key=first.key,
        is_bulk=is_bulk,
        whole_rows=whole_rows,
        flat=next((row for row in found if isinstance(row, Flat)), None),
        overflow=overflow,
        key_count=len(whole_rows) + (overflow is not None),
        is_list=annotation.startswith(("list[", "Sequence[")),
    )


def reference_keys(kind: type[Record], given: Sequence[Row]) -> dict[str, str]:
    """By field, the key that says where its content is stored. No two fields share one."""
    field_at = {
        row.key: row.field
        for row in given
        if (isinstance(row, Key) and row.holds) or (isinstance(row, Flat) and row.gather)
    }
    found = {field: neutral.OWN_PREFIX + field for field in kind.annotations}
    found.update({field: key for key, field in reversed(field_at.items())})
    return {field: key + neutral.REF_SUFFIX for field, key in found.items()}
