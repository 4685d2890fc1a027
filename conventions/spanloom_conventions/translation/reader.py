"""Turns span attributes back into a record, by the same rows that write them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from openinference.semconv.trace import SpanAttributes as Span

from spanloom_conventions.model import records
from spanloom_conventions.model.records import Record
from spanloom_conventions.tables import dialects, legacy, neutral
from spanloom_conventions.tables.rows import (
    MALFORMED,
    SCALAR,
    Attributes,
    Derived,
    Flat,
    Groups,
    Key,
    Row,
    rows_for,
    same,
)
from spanloom_conventions.translation import openinference_reading
from spanloom_conventions.translation.field_types import Check, check_for
from spanloom_conventions.translation.key_index import (
    GENAI,
    OPENINFERENCE,
    PLACES,
    KeyIndex,
    kind_of,
    operation_of,
    survey,
)
from spanloom_conventions.translation.legacy_events import read_events

# Beside these fields, the key only repeats them or holds the provider's raw payload for them.
_REPEATS = (
    (Span.INPUT_VALUE, "input_messages"),
    (Span.INPUT_VALUE, "query"),
    (Span.INPUT_VALUE, "texts"),
    (Span.OUTPUT_VALUE, "texts"),
    (Span.OUTPUT_VALUE, "documents"),
    (Span.OUTPUT_VALUE, "output_messages"),  # The last one wins, and a model call has documents too.
)


_PLAIN_TYPES: dict[str, type] = {f"{kind.__name__} | None": kind for kind in (str, int, float, bool)}

# A row, its key and field, a type that needs no decoding or check, and a field that makes it redundant.
_Step = tuple[Row, str, str, type | None, str | None]


class Reading(NamedTuple):
    record: Record
    origins: dict[str, Row]  # the row that gave each field
    survey: KeyIndex


class _Plan(NamedTuple):
    # By key: the rows that can read it, each with its rank. The lowest rank gives the field.
    rows: dict[str, list[tuple[int, Row]]]
    checks: dict[str, Check]
    references: dict[str, str]  # key: field
    repeats: dict[str, str]  # key: field


def read(attributes: Mapping[str, Any], events: Iterable[Any] = ()) -> Record | None:
    """The record that a span describes, in whichever dialect. None for a span of no known kind.

    `events` are `(name, attributes)` pairs or the SDK's events. A malformed value is left out.
    """
    reading = read_span(dict(attributes), events)
    known = reading.survey.families or type(reading.record) is not Record
    return reading.record if known else None


def read_span(
    attributes: Attributes,
    events: Iterable[Any] = (),
    *,
    families: int = 0,
    chain: type[Record] = records.Workflow,
) -> Reading:
    """`families` are conventions that the span is known to have, although its keys may not show it."""
    from_events: dict[str, Any] = {}
    if events:
        details, from_events = read_events(events)
        attributes = details | attributes
    found = survey(attributes)
    operation = operation_of(attributes)
    kind = kind_of(attributes, operation, chain)
    if families:
        found = found._replace(families=found.families | families)
    # These two have no key that shows their convention.
    usable = GENAI | OPENINFERENCE if kind in (records.Sql, records.Attempt) else found.families
    plan, steps, has_references = _course(kind, usable, found.outline, tuple(found.groups))

    fields, origins = _read_rows(plan, steps, attributes, found.groups)
    for field, value in from_events.items():
        if field not in fields and field in plan.checks and plan.checks[field](value):
            fields[field] = value
    if has_references:
        given = {field: attributes.get(key) for key, field in plan.references.items() if key in attributes}
        if references := {field: value for field, value in given.items() if isinstance(value, str)}:
            fields["content_refs"] = references
    fields.pop("operation", None)
    if operation not in (None, kind.operation):
        fields["operation"] = operation

    if "provider" in fields:
        fields["provider"] = legacy.PROVIDERS.get(fields["provider"], fields["provider"])

    record = kind(**fields)
    if usable & OPENINFERENCE:
        openinference_reading.complete(record, attributes, found.groups, origins)
    if isinstance(record, records.Inference) and record.finish_reasons is None and usable == GENAI:
        _reasons_from_replies(record, origins)
    return Reading(record, origins, found)


def _reasons_from_replies(record: records.Inference, origins: dict[str, Row]) -> None:
    origin = origins.get("output_messages")
    if record.output_messages and (origin is None or origin.key == legacy.COMPLETION):
        reasons = [reply["finish_reason"] for reply in record.output_messages if "finish_reason" in reply]
        record.finish_reasons = reasons or None


def _read_rows(
    plan: _Plan, steps: list[_Step], attributes: Attributes, groups: Groups
) -> tuple[dict[str, Any], dict[str, Row]]:
    checks = plan.checks
    fields: dict[str, Any] = {}
    origins: dict[str, Row] = {}
    for row, key, field, plain_type, rival in steps:
        if field in fields or rival in fields:
            continue
        if type(value := attributes.get(key)) is plain_type:
            fields[field], origins[field] = value, row
            continue
        try:
            if type(row) is Derived:
                for field, item in (row.expand or same)(value).items():
                    if field not in fields and field in checks and (item := checks[field](item)) is not None:
                        fields[field], origins[field] = item, row
                continue
            if type(row) is Key:
                value = checks[field]((row.codec.decode or same)(value)) if key in attributes else None
            elif type(row) is Flat:
                value = (row.gather or same)(list(groups[key].values()))
            else:
                value = groups[key][-1]
        except MALFORMED:
            continue
        if value is not None:
            fields[field], origins[field] = value, row
    return fields, origins


def _may_have(key: str, outline: tuple[str, ...], groups: tuple[str, ...]) -> bool:
    """An evaluation's keys are entries of a list, so the outline leaves them out."""
    return key in outline or PLACES[key].group in groups


def _build_course(
    kind: type[Record], families: int, outline: tuple[str, ...], groups: tuple[str, ...]
) -> tuple[_Plan, list[_Step], bool]:
    """The rows that apply to spans with these keys, best first, and whether any key is a reference."""
    plan = _plan(kind, families)
    ranked = sorted(
        (rank, row)
        for key, rows in plan.rows.items()
        for rank, row in rows
        if (_may_have(key, outline, groups) if isinstance(row, (Key, Derived)) else key in groups)
    )
    steps = []
    for _, row in ranked:
        field = "" if isinstance(row, Derived) else row.field
        is_plain = isinstance(row, Key) and row.codec is SCALAR
        plain_type = _PLAIN_TYPES.get(kind.annotations[field]) if is_plain else None
        steps.append((row, row.key, field, plain_type, plan.repeats.get(row.key)))
    return plan, steps, any(_may_have(key, outline, groups) for key in plan.references)


_course: Callable[..., tuple[_Plan, list[_Step], bool]] = lru_cache(maxsize=512)(_build_course)


def _rank(row: Row) -> int:
    """OpenInference's `input.value` has the messages whole, the query, or else anything at all."""
    if isinstance(row, Flat):
        return 1
    return 2 if isinstance(row, Key) and row.field in ("input", "output") else 0


def _build_plan(kind: type[Record], families: int) -> _Plan:
    written = [dialects.rows(kind, "genai", version) for version in ("1.41", "0.1") if families & GENAI]
    if families & OPENINFERENCE:
        written.append(dialects.rows(kind, "openinference", "1.41"))
    exported = kind.annotations.keys() - kind.unexported - {"content_refs"}
    rows: list[Row] = [dialects.own_row(kind, field) for field in sorted(exported)]
    rows += rows_for(neutral.TABLE, kind)
    rows += [row for dialect in written for row in dialect]
    rows.sort(key=_rank)
    if families & GENAI:
        rows += rows_for(legacy.TABLE, kind)

    by_key: dict[str, list[tuple[int, Row]]] = {}
    for rank, row in enumerate(dict.fromkeys(rows)):
        if _is_readable(row):
            by_key.setdefault(row.key, []).append((rank, row))
    references = {
        key: field for dialect in written for field, key in dialects.reference_keys(kind, dialect).items()
    }
    checks = {field: check_for(kind.annotations[field]) for field in exported}
    repeats = {key: field for key, field in _REPEATS if field in checks and kind is not records.Rerank}
    return _Plan(by_key, checks, references, repeats)


_plan: Callable[..., _Plan] = cache(_build_plan)


def _is_readable(row: Row) -> bool:
    if isinstance(row, Key):
        # Another instrumentation's user id is not a hash, and ours is also under `app.*`.
        return row.codec.decode is not None and row.key != Span.USER_ID
    if isinstance(row, Derived):
        return row.expand is not None
    return not isinstance(row, Flat) or row.gather is not None
