"""Replaces one convention's keys on a span with another's."""

from __future__ import annotations

from typing import NamedTuple

from openinference.semconv.trace import SpanAttributes as Span

from spanloom_conventions.model.records import Record
from spanloom_conventions.tables import genai, key_maps, legacy, neutral
from spanloom_conventions.tables.rows import Attributes, Derived, Flat, Row, Spread, rows_for
from spanloom_conventions.translation.detection import (
    FAMILIES,
    GENAI,
    OPENINFERENCE,
    OPENINFERENCE_KEYS,
    ROUND_TRIP,
    family_of,
)
from spanloom_conventions.translation.reader import Reading
from spanloom_conventions.write.writer import write


class Format(NamedTuple):
    """A convention, exactly as one span is written in it."""

    convention: str
    genai_version: str = key_maps.DEFAULT_VERSION
    # Keys of other GenAI versions and of OpenLLMetry that it has as well. `name.*` stands for a list.
    spellings: tuple[str, ...] = ()


def _spelling(row: Row) -> str:
    return f"{row.key}.*" if isinstance(row, (Flat, Spread)) else row.key


@key_maps.cached
def _other_rows(kind: type[Record], convention: str, genai_version: str) -> dict[str, Row]:
    usual = set(map(_spelling, key_maps.rows(kind, convention, genai_version)))
    tables = (*map(genai.table, key_maps.GENAI_VERSIONS), legacy.TABLE)
    every = {_spelling(row): row for table in tables for row in rows_for(table, kind)}
    return {name: row for name, row in every.items() if name not in usual}


def format_of(attributes: Attributes, reading: Reading) -> Format:
    if not reading.families & GENAI:
        return Format("openinference")
    convention = "both" if reading.families & OPENINFERENCE else "genai"
    names = {*attributes, *(f"{name}.*" for name in reading.lists)}
    versions = key_maps.GENAI_VERSIONS
    if structured := genai.STRUCTURED & names:
        versions = ("1.41",) if all(isinstance(attributes[key], str) for key in structured) else ("0.1",)
    others = {each: names & _other_rows(type(reading.record), convention, each).keys() for each in versions}
    version = min(versions, key=lambda each: len(others[each]))
    return Format(convention, version, tuple(sorted(others[version])))


@key_maps.cached
def _key_map(kind: type[Record], target: Format, present: frozenset[str]) -> key_maps.KeyMap:
    convention, version, spellings = target
    usual, others = key_maps.rows(kind, convention, version), _other_rows(kind, convention, version)
    rows = usual + [others[name] for name in spellings if name in others]
    theirs = [row for row in rows if not isinstance(row, Derived) and family_of(row.key) & OPENINFERENCE]
    given = {row.field for row in theirs if row.key in present}
    key_map = key_maps.key_map(kind, rows, without=[row for row in theirs if row.field in given])
    return key_map._replace(references=key_maps.reference_keys(kind, usual))


def written_as(record: Record, target: Format, present: frozenset[str] = frozenset()) -> Attributes:
    """The record's attributes. A field that has an OpenInference key in `present` gets no second one."""
    return write(record, _key_map(type(record), target, present), limits=None)


def rewrite(attributes: Attributes, reading: Reading, target: Format) -> Attributes:
    """Removes the other convention's keys, and adds the target's. Existing ones keep their values."""
    record, origins, families, lists = reading
    wanted = FAMILIES[target.convention]
    unwanted = families & ~wanted | ROUND_TRIP
    kept = {key: value for key, value in attributes.items() if not family_of(key) & unwanted}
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
    if not families & wanted & OPENINFERENCE:
        return written_as(record, target) | kept
    return written_as(record, target, frozenset((*kept, *lists)) & OPENINFERENCE_KEYS) | kept
