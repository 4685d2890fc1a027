"""Turns span attributes back into a record, by the same rows that write them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from openinference.semconv.trace import SpanAttributes as Span

from spanloom_conventions import dialects, legacy, neutral, openinference_reading, records
from spanloom_conventions.field_types import Check, check_for
from spanloom_conventions.indexed import in_order
from spanloom_conventions.legacy_events import read_events
from spanloom_conventions.records import Record
from spanloom_conventions.rows import MALFORMED, Attributes, Derived, Flat, Key, Row, rows_for, same
from spanloom_conventions.survey import GENAI, OPENINFERENCE, Survey, kind_of, operation_of, survey

# Beside these fields, the key only repeats them or holds the provider's raw payload for them.
_REPEATS = (
    (Span.INPUT_VALUE, "input_messages"),
    (Span.INPUT_VALUE, "query"),
    (Span.OUTPUT_VALUE, "output_messages"),
)


class Reading(NamedTuple):
    record: Record
    origins: dict[str, Row]  # the row that gave each field
    survey: Survey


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
    found = Survey(found.families | families, found.groups)
    # These two have no key that shows their convention.
    usable = GENAI | OPENINFERENCE if kind in (records.Sql, records.Attempt) else found.families
    plan = _plan(kind, usable)

    fields, origins = _read_rows(plan, attributes, found)
    for field, value in from_events.items():
        if field not in fields and field in plan.checks and plan.checks[field](value):
            fields[field] = value
    if not plan.references.keys().isdisjoint(attributes):
        fields["content_refs"] = {
            field: attributes[key]
            for key, field in plan.references.items()
            if isinstance(attributes.get(key), str)
        }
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


def _read_rows(plan: _Plan, attributes: Attributes, found: Survey) -> tuple[dict[str, Any], dict[str, Row]]:
    rows, checks, groups = plan.rows, plan.checks, found.groups
    present = [ranked for key in rows.keys() & (*attributes, *groups) for ranked in rows[key]]
    present.sort()
    fields: dict[str, Any] = {}
    origins: dict[str, Row] = {}
    taken = set()
    for _, row in present:
        key = row.key
        try:
            if type(row) is Derived:
                assert row.expand is not None
                for field, value in row.expand(attributes[key]).items():
                    if (
                        field not in fields
                        and field in checks
                        and (value := checks[field](value)) is not None
                    ):
                        fields[field], origins[field] = value, row
                continue
            field = row.field  # type: ignore[union-attr]
            if field in fields or key in taken or (key in plan.repeats and plan.repeats[key] in fields):
                continue
            if (value := checks[field](_decode(row, attributes, groups))) is not None:
                fields[field], origins[field] = value, row
                taken.add(key)
        except MALFORMED:
            continue
    return fields, origins


def _decode(row: Row, attributes: Attributes, groups: dict[str, dict[int, Attributes]]) -> Any:
    if isinstance(row, Key):
        return (row.codec.decode or same)(attributes[row.key])
    if isinstance(row, Flat):
        return (row.gather or same)(in_order(groups[row.key]))
    return groups[row.key][-1]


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


_plan: Callable[[type[Record], int], _Plan] = cache(_build_plan)


def _is_readable(row: Row) -> bool:
    if isinstance(row, Key):
        # Another instrumentation's user id is not a hash, and ours is also under `app.*`.
        return row.codec.decode is not None and row.key != Span.USER_ID
    if isinstance(row, Derived):
        return row.expand is not None
    return not isinstance(row, Flat) or row.gather is not None
