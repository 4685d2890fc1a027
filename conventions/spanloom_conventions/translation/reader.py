"""Turns span attributes back into a record, by the same rows that write them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from openinference.semconv.trace import SpanAttributes as Span

from spanloom_conventions.model import records
from spanloom_conventions.model.providers import present_name
from spanloom_conventions.model.records import Record
from spanloom_conventions.tables import key_maps, legacy, neutral
from spanloom_conventions.tables.rows import MALFORMED, Attributes, Derived, Flat, Key, Lists, Row, rows_for
from spanloom_conventions.translation import detection, openinference_reading
from spanloom_conventions.translation.detection import GENAI, OPENINFERENCE
from spanloom_conventions.translation.field_types import Check, check_for
from spanloom_conventions.translation.legacy_events import read_events

# Beside one of these fields, the key only repeats it or holds the provider's raw payload for it.
_REPEATS = {
    Span.INPUT_VALUE: ("input_messages", "query", "texts"),
    Span.OUTPUT_VALUE: ("output_messages", "documents", "texts"),
}


class Reading(NamedTuple):
    record: Record
    origins: dict[str, Row]  # the row that gave each field
    families: int  # the conventions that the span has keys of
    lists: Lists


def read(attributes: Mapping[str, Any], events: Iterable[Any] = ()) -> Record | None:
    """The record that a span describes, in whichever convention. None for a span of no known kind.

    `events` are `(name, attributes)` pairs or the SDK's events. A malformed value is left out.
    """
    reading = read_span(dict(attributes), events)
    return reading.record if reading.families or type(reading.record) is not Record else None


def read_span(
    attributes: Attributes,
    events: Iterable[Any] = (),
    *,
    families: int = 0,
    chain: type[Record] = records.Workflow,
) -> Reading:
    """`families` are conventions that the span is known to have, although its keys may not show it."""
    details, from_events = read_events(events)
    attributes = details | attributes
    families |= detection.families_of(attributes)
    lists = detection.lists_of(attributes)
    operation = detection.operation_of(attributes)
    kind = detection.kind_of(attributes, operation, chain)
    # These two have no key that shows their convention.
    usable = GENAI | OPENINFERENCE if kind in (records.Sql, records.Attempt) else families
    steps, referring = _plan(kind, usable, (*attributes, *lists))

    fields, origins = _read_rows(kind, steps, attributes, lists)
    for field, value in from_events.items():
        if field not in fields and _checked(kind, field, value):
            fields[field] = value
    if stored := [key for key in referring if isinstance(attributes.get(key), str)]:
        fields["content_refs"] = {referring[key]: attributes[key] for key in stored}
    fields.pop("operation", None)
    if operation not in (None, kind.operation):
        fields["operation"] = operation
    if "provider" in fields:
        fields["provider"] = present_name(fields["provider"])

    record = kind(**fields)
    if usable & OPENINFERENCE:
        openinference_reading.complete(record, attributes, lists, origins)
    if isinstance(record, records.Inference) and record.finish_reasons is None and usable == GENAI:
        _reasons_from_replies(record, origins.get("output_messages"))
    return Reading(record, origins, families, lists)


def _reasons_from_replies(record: records.Inference, origin: Row | None) -> None:
    if record.output_messages and (origin is None or origin.key == legacy.COMPLETION):
        reasons = [reply["finish_reason"] for reply in record.output_messages if "finish_reason" in reply]
        record.finish_reasons = reasons or None


def _checked(kind: type[Record], field: str, value: Any) -> Any:
    return check_for(kind.annotations[field])(value) if field in kind.annotations else None


class _Step(NamedTuple):
    """One row to read, with what can be known of it before any value is seen."""

    row: Row
    field: str | None  # None: the row may give several
    repeated: str | None
    decode: Callable[[Any], Any] | None  # only if it is one field in one attribute
    check: Check | None


@key_maps.cached
def _plan(kind: type[Record], families: int, keys: tuple[str, ...]) -> tuple[list[_Step], dict[str, str]]:
    """The steps that read these keys, and the keys of stored content. Cached, as spans share key sets."""
    rows, referring = _sources(kind, families)
    present, steps = set(keys), []
    for row in (row for row in rows if row.key in present):
        if isinstance(row, Derived):
            steps.append(_Step(row, None, None, None, None))
        elif isinstance(row, Key) and row.codec.decode and row.field in kind.annotations:
            check = check_for(kind.annotations[row.field])
            steps.append(_Step(row, row.field, _repeated_field(kind, row.key), row.codec.decode, check))
        else:
            steps.append(_Step(row, row.field, _repeated_field(kind, row.key), None, None))
    return steps, {key: referring[key] for key in keys if key in referring}


def _read_rows(
    kind: type[Record], steps: list[_Step], attributes: Attributes, lists: Lists
) -> tuple[dict[str, Any], dict[str, Row]]:
    """The first row that gives a field a value of its type wins."""
    fields: dict[Any, Any] = {}
    origins: dict[Any, Row] = {}
    for row, field, repeated, decode, check in steps:
        if field in fields or repeated in fields:
            continue
        try:
            if decode and check:
                if (value := check(decode(attributes[row.key]))) is not None:
                    fields[field], origins[field] = value, row
                continue
            for name, value in row.read(attributes, lists).items():
                # What is gathered from a list has the right type already.
                value = value if isinstance(row, Flat) else _checked(kind, name, value)
                if value is not None and name not in fields:
                    fields[name], origins[name] = value, row
        except MALFORMED:
            continue
    return fields, origins


def _repeated_field(kind: type[Record], key: str) -> str | None:
    if key not in _REPEATS or kind is records.Rerank:
        return None
    return next((field for field in _REPEATS[key] if field in kind.annotations), None)


def _rank(row: Row) -> int:
    """Lower is read first. `input.value` is tried as messages or a query before it is taken as input."""
    if isinstance(row, Flat):
        return 1
    return 2 if isinstance(row, Key) and row.field in ("input", "output") else 0


@key_maps.cached
def _sources(kind: type[Record], families: int) -> tuple[list[Row], dict[str, str]]:
    """The rows to read, best first, and the field of each key that refers to stored content."""
    written = [
        key_maps.rows(kind, "genai", version) for version in key_maps.GENAI_VERSIONS if families & GENAI
    ]
    if families & OPENINFERENCE:
        written.append(key_maps.rows(kind, "openinference", key_maps.DEFAULT_VERSION))
    rows: list[Row] = [key_maps.own_row(kind, field) for field in sorted(key_maps.exported_fields(kind))]
    rows += rows_for(neutral.TABLE, kind)
    # Another instrumentation's user id is not a hash, and ours is also under `app.*`.
    rows += [row for each in written for row in each if row.key != Span.USER_ID]
    rows.sort(key=_rank)
    if families & GENAI:
        rows += rows_for(legacy.TABLE, kind)
    references = (key_maps.reference_keys(kind, each) for each in written)
    return list(dict.fromkeys(rows)), {key: field for each in references for field, key in each.items()}
