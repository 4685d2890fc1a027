"""Translates spans between the conventions, without loss.

Each translation is tried backwards at once. Whatever that does not give back is kept beside the result.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from spanloom_conventions.model import messages, records
from spanloom_conventions.model.naming import OPENINFERENCE_EMBEDDINGS, is_client, span_name
from spanloom_conventions.model.values import parsed
from spanloom_conventions.tables import genai, key_maps, legacy, neutral
from spanloom_conventions.tables.rows import Attributes
from spanloom_conventions.translation import round_trip
from spanloom_conventions.translation.detection import (
    FAMILIES,
    GENAI,
    OPENINFERENCE,
    families_of,
    family_of,
    is_tool_call,
)
from spanloom_conventions.translation.reader import Reading, read_span
from spanloom_conventions.translation.rewriting import Format, format_of, rewrite, written_as
from spanloom_conventions.translation.round_trip import RoundTrip, is_equal
from spanloom_conventions.write.limits import MAX_SPAN_BYTES, UNLIMITED, Limits, measure
from spanloom_conventions.write.writer import Writer

_NAMED_BY_SPAN = (records.Run, records.Step, records.Tool, records.Guardrail, records.Evaluation)
_LEGACY_ROWS = frozenset(row for rows in legacy.TABLE.values() for row in rows)


class SpanData(NamedTuple):
    """The parts of a span that a translation looks at. Only the first three can change."""

    attributes: Attributes
    name: str | None = None
    kind: str | None = None  # internal, client, server, producer or consumer
    events: Sequence[tuple[str, Mapping[str, Any]]] = ()
    has_parent: bool = False
    failed: bool = False
    is_spanloom: bool = False  # Spanloom wrote it


def translate(
    attributes: Mapping[str, Any],
    to: str = "genai",
    *,
    genai_version: str | None = None,
    events: Iterable[Any] = (),
) -> dict[str, Any]:
    """A span's attributes in the convention `to`: `genai`, `openinference` or `both`.

    With no `genai_version`, GenAI keys that the span has keep their form, and new ones follow 1.41.
    """
    return translate_span(SpanData(dict(attributes), None, None, tuple(events)), to, genai_version).attributes


def translate_span(span: SpanData, to: str, genai_version: str | None = None) -> SpanData:
    """The result may share its attributes with `span`."""
    key_maps.check(to, genai_version or key_maps.DEFAULT_VERSION)
    if earlier := round_trip.note_of(span.attributes):
        if earlier.to == to and (genai_version is None or to == "openinference"):
            return span
        span = _restore(span, earlier)

    attributes = span.attributes
    known = families_of(attributes, is_spanloom=True) if span.is_spanloom else 0
    if known == FAMILIES[to] and genai_version is None:
        return span
    chain = records.Step if span.has_parent and not span.is_spanloom else records.Workflow
    reading = read_span(attributes, span.events, families=known, chain=chain)
    families = reading.families
    if not families or (families == OPENINFERENCE and to == "openinference"):
        return span
    if not span.is_spanloom:
        _complete_from_span(reading, span)
    if families == GENAI and to == "genai":
        return span._replace(attributes=_modernised(attributes, reading, genai_version))
    return _translated(span, reading, to, genai_version)


def within_ceiling(attributes: Attributes, to: str, genai_version: str | None) -> Attributes:
    """Shorten a translated span of Spanloom's own as its writer would: OpenInference has messages twice."""
    if measure(attributes)[0] <= MAX_SPAN_BYTES:
        return attributes
    record = read_span(attributes, families=FAMILIES[to]).record
    limits = Limits(attributes=UNLIMITED.attributes)
    written = Writer(to, genai_version or key_maps.DEFAULT_VERSION, limits).write(record)
    for key in (neutral.TRUNCATED_CHARACTERS, neutral.TRUNCATED_ITEMS, neutral.TRUNCATED_ATTRIBUTES):
        if key in attributes:
            written[key] = written.get(key, 0) + attributes[key]
    return {key: value for key, value in attributes.items() if not family_of(key)} | written


def _restore(span: SpanData, earlier: RoundTrip) -> SpanData:
    restored = _back(span.attributes, earlier.to, earlier.source_format)
    return span._replace(
        attributes=round_trip.undo(restored, span.attributes, earlier),
        name=span.name if earlier.name is None or span.name is None else earlier.name,
        kind=earlier.kind or span.kind,
    )


def _back(translated: Attributes, convention: str, source: Format) -> Attributes:
    return rewrite(translated, read_span(translated, families=FAMILIES[convention]), source)


def _translated(span: SpanData, reading: Reading, to: str, genai_version: str | None) -> SpanData:
    name, kind = _name_and_kind(span, reading, to)
    source = format_of(span.attributes, reading)
    result = rewrite(span.attributes, reading, Format(to, genai_version or source.genai_version))
    if (result, name, kind) == span[:3]:
        return span
    version = None if source.genai_version == key_maps.DEFAULT_VERSION else source.genai_version
    note = RoundTrip(source.convention, to, version, source.spellings)
    leftovers = round_trip.difference(span.attributes, _back(result, to, source), note)
    # Spanloom's own spans can usually be translated back with no note, so they get none.
    if leftovers or not span.is_spanloom or note != RoundTrip(note.source, to):
        note.name = None if name == span.name else span.name
        note.kind = None if kind == span.kind else span.kind
        round_trip.attach(result, note, leftovers)
    return span._replace(attributes=result, name=name, kind=kind)


def _modernised(attributes: Attributes, reading: Reading, genai_version: str | None) -> Attributes:
    """A GenAI span gains today's keys beside its older ones, so nothing needs restoring."""
    record = reading.record
    if genai_version is None:
        for field, row in reading.origins.items():
            if row not in _LEGACY_ROWS:
                setattr(record, field, None)
    written = written_as(record, Format("genai", genai_version or key_maps.DEFAULT_VERSION))
    if neutral.MCP_METHOD in attributes and not is_tool_call(attributes):
        written.pop(genai.OPERATION, None)
    result = dict(attributes)
    for key, value in written.items():
        if family_of(key) & GENAI and (key not in result or _differs_in_form(result[key], value)):
            result[key] = value
    return result


def _differs_in_form(given: Any, wanted: Any) -> bool:
    if isinstance(given, str) == isinstance(wanted, str):
        return False
    return is_equal(parsed(given), parsed(wanted))


def _complete_from_span(reading: Reading, span: SpanData) -> None:
    """Facts that the target wants in attributes, and the source gives only by other means."""
    record = reading.record
    if span.name and record.name is None and is_tool_call(span.attributes):
        record.name = span.name.partition("tools/call ")[2] or None
    if reading.families != OPENINFERENCE:
        return
    if span.name and record.name is None and isinstance(record, _NAMED_BY_SPAN):
        record.name = span.name
    if span.failed and record.error_type is None:
        key = neutral.EXCEPTION_KEYS["error_type"]
        raised = [body.get(key) for name, body in span.events if name == neutral.EXCEPTION_EVENT]
        record.error_type = raised[-1] if raised and isinstance(raised[-1], str) else "_OTHER"
    if isinstance(record, records.Run):
        if isinstance(record.input, str) and record.input:
            record.input_messages = [messages.said("user", record.input)]
            del record.input
        if isinstance(record.output, str) and record.output:
            record.output_messages = [
                messages.message("assistant", [messages.text(record.output)], None, "stop")
            ]
            del record.output


def _name_and_kind(span: SpanData, reading: Reading, to: str) -> tuple[str | None, str | None]:
    record = reading.record
    if span.name is None or neutral.MCP_METHOD in span.attributes or not record.operation:
        return span.name, span.kind
    if span.is_spanloom:
        has_usual_name = span.name in (span_name(record), OPENINFERENCE_EMBEDDINGS)
        return span_name(record, to) if has_usual_name else span.name, span.kind
    if to == "openinference":
        return OPENINFERENCE_EMBEDDINGS if isinstance(record, records.Embeddings) else span.name, span.kind
    if genai.OPERATION in span.attributes or not reading.families & OPENINFERENCE:
        return span.name, span.kind
    return span_name(record), "client" if span.kind == "internal" and is_client(record) else span.kind


def is_spanloom_scope(name: str | None) -> bool:
    return name is not None and name.partition(".")[0] == "spanloom"
