"""Replaces one convention's keys on a span with another's. Nothing is cut: the span exists already."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from openinference.semconv.trace import SpanAttributes as Span

from spanloom_conventions.model.records import Record
from spanloom_conventions.tables import dialects, genai, legacy, neutral
from spanloom_conventions.tables.rows import (
    MALFORMED,
    SCALAR,
    Attributes,
    Derived,
    Flat,
    Key,
    Row,
    Spread,
    rows_for,
)
from spanloom_conventions.translation.key_index import BOOKKEEPING, FAMILIES, GENAI, OPENINFERENCE, PLACES
from spanloom_conventions.translation.reader import Reading


class Dialect(NamedTuple):
    convention: str
    genai_version: str = "1.41"
    # Keys of other GenAI versions and of OpenLLMetry to write as well, as `label` gives them.
    spellings: tuple[str, ...] = ()


class _Plan(NamedTuple):
    direct: dict[str, str]
    by_field: dict[str, list[Key | Flat | Spread]]
    derived: list[Derived]
    references: dict[str, str]
    other_spellings: frozenset[str]


def label(row: Row) -> str:
    return f"{row.key}.*" if isinstance(row, (Flat, Spread)) else row.key


def _build_plan(kind: type[Record], dialect: Dialect) -> _Plan:
    usual = dialects.rows(kind, dialect.convention, dialect.genai_version)
    tables = (*map(genai.table, dialects.GENAI_VERSIONS), legacy.TABLE)
    others = {label(row): row for table in tables for row in rows_for(table, kind)}
    for row in usual:
        others.pop(label(row), None)
    plan = _Plan({}, {}, [], dialects.reference_keys(kind, usual), frozenset(others))
    for row in (*usual, *(others[name] for name in dialect.spellings if name in others)):
        if isinstance(row, Derived):
            plan.derived.append(row)
        else:
            plan.by_field.setdefault(row.field, []).append(row)
    for field, (first, *more) in plan.by_field.items():
        if not more and isinstance(first, Key) and first.codec is SCALAR:
            plan.direct[field] = first.key
    return plan


plan_for: Callable[..., _Plan] = lru_cache(maxsize=512)(_build_plan)


def dialect_of(attributes: Attributes, reading: Reading) -> Dialect:
    """The dialect in which a span was written."""
    families = reading.survey.families
    if not families & GENAI:
        return Dialect("openinference")
    convention, kind = "both" if families & OPENINFERENCE else "genai", type(reading.record)
    labels = {*attributes, *(f"{group}.*" for group in reading.survey.groups)}
    candidates = [Dialect(convention, version) for version in dialects.GENAI_VERSIONS]
    if structured := genai.STRUCTURED & labels:
        is_nested = not all(isinstance(attributes[key], str) for key in structured)
        candidates = [candidates[is_nested]]
    spelt = [
        dialect._replace(spellings=tuple(sorted(plan_for(kind, dialect).other_spellings & labels)))
        for dialect in candidates
    ]
    return min(spelt, key=lambda dialect: len(dialect.spellings))


def write(record: Record, dialect: Dialect, is_present: Callable[[Row], bool] | None = None) -> Attributes:
    """Of a field that has a row which `is_present` in OpenInference, no other such row is written."""
    direct, by_field, derived, references, _ = plan_for(type(record), dialect)
    written: Attributes = {}
    for field, value in vars(record).items():
        if value is None:
            continue
        if field in direct:
            written[direct[field]] = value
            continue
        rows = by_field.get(field, [])
        if is_present is not None and any(map(is_present, rows)):
            rows = [row for row in rows if not PLACES[row.key].family & OPENINFERENCE]
        for row in rows:
            try:
                if isinstance(row, Key):
                    if (encoded := row.codec.encode(value)) is not None:
                        written[row.key] = encoded
                elif isinstance(row, Flat):
                    flatten(row, [value] if row.single else value, record, written)
                else:
                    written.update({f"{row.key}.{entry}": item for entry, item in value.items()})
            except MALFORMED:
                continue  # The source's key then counts as not mapped, and is kept.
    for computed in derived:
        if (value := computed.compute(record)) is not None:
            written[computed.key] = value
    for field, reference in (record.content_refs or {}).items():
        written[references[field]] = reference
    return written


def flatten(row: Flat, items: Iterable[object], record: Record, written: Attributes) -> None:
    index = 1 if row.after and getattr(record, row.after) else 0
    for item in items:
        for entry in row.flatten(item):
            prefix = f"{row.key}.{index}."
            index += 1
            for member, value in entry.items():
                if value is not None:
                    written[prefix + member] = value


def rewrite(attributes: Attributes, reading: Reading, dialect: Dialect) -> Attributes:
    """Keys of the other convention go. Those that the span has already keep their values."""
    record, origins, (families, groups, _) = reading
    wanted = FAMILIES[dialect.convention]
    unwanted = families & ~wanted | BOOKKEEPING
    kept = {key: value for key, value in attributes.items() if not PLACES[key].family & unwanted}
    # Spanloom's own keys for fields are written again where the new convention needs them.
    for row in origins.values():
        if row.key.startswith(neutral.OWN_PREFIX):
            kept.pop(row.key, None)
    for field in record.content_refs or ():
        kept.pop(neutral.OWN_PREFIX + field + neutral.REF_SUFFIX, None)
    if record.operation is not None:
        kept.pop(neutral.OWN_PREFIX + "operation", None)
    if unwanted & OPENINFERENCE and kept.get(Span.USER_ID) == record.user_id_hash:
        kept.pop(Span.USER_ID, None)

    def is_present(row: Row) -> bool:
        return bool(PLACES[row.key].family & OPENINFERENCE) and (row.key in kept or row.key in groups)

    return write(record, dialect, is_present if families & wanted & OPENINFERENCE else None) | kept
