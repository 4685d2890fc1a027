"""The complete list of rows for a record type in a convention."""

from __future__ import annotations

from collections.abc import Sequence

from spanloom_conventions.model.records import Record
from spanloom_conventions.tables import genai, neutral, openinference
from spanloom_conventions.tables.rows import JSON, SCALAR, Derived, Flat, Key, Row, Table, rows_for

CONVENTIONS = ("genai", "openinference", "both")
GENAI_VERSIONS = tuple(genai.SCHEMA_URLS)
DEFAULT_VERSION = GENAI_VERSIONS[0]

_SCALAR_ANNOTATIONS = frozenset(f"{name} | None" for name in ("str", "int", "float", "bool", "Sequence[str]"))


def check(convention: str, genai_version: str) -> None:
    if convention not in CONVENTIONS:
        raise ValueError(f"convention must be one of {', '.join(CONVENTIONS)}, not {convention!r:.40}")
    if genai_version not in GENAI_VERSIONS:
        raise ValueError(
            f"genai_version must be one of {', '.join(GENAI_VERSIONS)}, not {genai_version!r:.40}"
        )


def is_scalar(kind: type[Record], field: str) -> bool:
    return kind.annotations[field] in _SCALAR_ANNOTATIONS


def own_row(kind: type[Record], field: str) -> Key:
    """Where a field goes when the convention has no key for it."""
    return Key(field, neutral.OWN_PREFIX + field, SCALAR if is_scalar(kind, field) else JSON)


def fields_held(row: Row) -> tuple[str, ...]:
    """The fields that can be read back from a row."""
    if isinstance(row, Derived):
        return row.holds
    return () if isinstance(row, Key) and row.codec.decode is None else (row.field,)


def reference_keys(kind: type[Record], rows_of_kind: Sequence[Row]) -> dict[str, str]:
    """By field, the key that says where its content is stored. No two fields share one."""
    field_at = {
        row.key: row.field
        for row in rows_of_kind
        if (isinstance(row, Key) and row.codec.decode) or (isinstance(row, Flat) and row.gather)
    }
    found = {field: neutral.OWN_PREFIX + field for field in kind.annotations}
    found.update({field: key for key, field in reversed(field_at.items())})
    return {field: key + neutral.REF_SUFFIX for field, key in found.items()}


def rows(
    kind: type[Record], convention: str, genai_version: str, nested: bool | None = None
) -> tuple[Row, ...]:
    """Every exported field has a row here, so both conventions carry the same facts."""
    tables: list[Table] = []
    if convention != "openinference":
        tables.append(genai.table(genai_version, nested))
    if convention != "genai":
        tables.append(openinference.TABLE)
    found = [row for table in (*tables, neutral.TABLE) for row in rows_for(table, kind)]
    held = {field for row in found for field in fields_held(row)} | kind.unexported | {"content_refs"}
    return (*found, *(own_row(kind, field) for field in kind.annotations if field not in held))
