"""Copies of other libraries' spans and log records that clean themselves when they are first read.

A batch processor only queues them, so the work is done on its exporting thread, as it is for metrics.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import wrapt
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Link, SpanKind, Status, StatusCode

from spanloom.diagnostics import guarded
from spanloom.patching.imports import logs_package
from spanloom.privacy.foreign import errors
from spanloom.privacy.foreign.spans import Source, clean_labels, clean_log, clean_span
from spanloom.privacy.policy.gate import WITHHELD, Gate
from spanloom.privacy.policy.policy import NOTHING
from spanloom.runtime import foreign_spans
from spanloom.runtime.active import Setup
from spanloom.runtime.operation import current_operation

# The members of a `ReadableSpan` that cleaning or translating can change, by their private names.
Parts = dict[str, Any]
_PARTS = ("_name", "_kind", "_attributes", "_events", "_links", "_status")
_READ_AT_START = ("name", "attributes", "events", "links", "status", "to_json")
_LOG_PARTS = ("body", "attributes", "exception")
_LOG_MEMBERS = (
    "timestamp", "observed_timestamp", "context", "trace_id", "span_id", "trace_flags", "severity_text",
    "severity_number", "event_name",
)  # fmt: skip


class CoveredSpan(ReadableSpan):
    """A copy has no limit on its attributes, so it loses none."""

    def __init__(
        self, span: ReadableSpan, changes: Callable[[], Parts], source: Source | None = None
    ) -> None:
        self.__dict__ = members = vars(span).copy()
        for part in _PARTS:
            members.pop(part, None)
        self._changes = changes
        # In a function, so that an exporter which copies or prints the whole object does not reach it.
        self.uncovered: Callable[[], tuple[ReadableSpan, Source | None]] = lambda: (span, source)

    def __getattr__(self, name: str) -> Any:
        if name not in _PARTS:
            raise AttributeError(name)
        span, changes = self.uncovered()[0], self._changes()
        for part in _PARTS:  # A processor may have replaced one already.
            vars(self).setdefault(part, changes[part] if part in changes else getattr(span, part))
        return vars(self)[name]

    @property
    def dropped_attributes(self) -> int:
        return self.uncovered()[0].dropped_attributes

    @property
    def dropped_events(self) -> int:
        return self.uncovered()[0].dropped_events

    @property
    def dropped_links(self) -> int:
        return self.uncovered()[0].dropped_links


class StartedSpan(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """What processors are given at a span's start. Some export it then, to show work in progress.

    They write to the span itself, and read it cleaned and without content.
    """

    def __init__(self, span: Any, setup: Setup) -> None:
        super().__init__(span)
        self._self_setup = setup

    def __getattr__(self, name: str) -> Any:
        span = self.__wrapped__
        if name in _READ_AT_START:
            span, source = uncovered(span._readable_span())
            if source is not None:
                span = cleaned(span, self._self_setup.runtime().pipeline.gate, source._replace(limit=NOTHING))
        return getattr(span, name)


def covered_span(ended: ReadableSpan, live: Any, setup: Setup, is_our_provider: bool) -> ReadableSpan:
    if foreign_spans.is_written_by_us(ended):
        return ended
    followed = foreign_spans.followed(live)
    above, limit = (followed.above, followed.limit) if followed else (None, None)
    if setup.settings.capture_content == "EVENT_ONLY" and not setup.settings.content_store:
        limit = NOTHING
    source = foreign_spans.source_of(ended, setup, ended.context.trace_id, above, limit)
    if setup.covers_foreign_telemetry:
        ended = CoveredSpan(ended, _cleaner(ended, lambda: setup.runtime().pipeline.gate, source), source)
    if setup.settings.translate and is_our_provider:
        return translated(ended, False, setup.settings.convention, setup.settings.genai_version)
    return ended


def cleaned(span: ReadableSpan, gate: Gate, source: Source) -> ReadableSpan:
    return CoveredSpan(span, _cleaner(span, lambda: gate, source), source)


def _cleaner(span: ReadableSpan, find_gate: Callable[[], Gate], source: Source) -> Callable[[], Parts]:
    def clean() -> Parts:
        gate, events, code = find_gate(), span.events, span.status.status_code
        failed, description = code is StatusCode.ERROR, span.status.description
        result = clean_span(
            gate, span.attributes, events, description, name=span.name, failed=failed, source=source
        )
        return {
            "_name": result.name,
            "_attributes": result.attributes,
            "_events": [Event(*pair, old.timestamp) for pair, old in zip(result.events, events, strict=True)],
            "_links": [
                Link(link.context, clean_span(gate, link.attributes, source=source).attributes)
                for link in span.links
            ],
            "_status": Status(code, result.status_text),
        }

    def withheld() -> Parts:
        """A span that could not be cleaned keeps only its place in the trace."""
        status = Status(span.status.status_code)
        return {"_name": WITHHELD, "_attributes": {}, "_events": (), "_links": (), "_status": status}

    return lambda: guarded(clean) or withheld()


def translated(span: ReadableSpan, is_spanloom: bool, to: str, genai_version: str | None) -> ReadableSpan:
    def translate() -> Parts:
        from spanloom_conventions.translation.translator import SpanData, translate_span, within_ceiling

        given = SpanData(
            dict(span.attributes or {}),
            span.name,
            span.kind.name.lower(),
            [(event.name, event.attributes or {}) for event in span.events],
            has_parent=span.parent is not None and not span.parent.is_remote,
            failed=span.status.status_code is StatusCode.ERROR,
            is_spanloom=is_spanloom,
        )
        if (result := translate_span(given, to, genai_version)) is given:
            return {}
        attributes = (
            within_ceiling(result.attributes, to, genai_version) if is_spanloom else result.attributes
        )
        return {"_name": result.name, "_kind": SpanKind[str(result.kind).upper()], "_attributes": attributes}

    return CoveredSpan(span, lambda: guarded(translate) or {})


def uncovered(span: ReadableSpan) -> tuple[ReadableSpan, Source | None]:
    """The span as its library wrote it, and where it came from if that is known."""
    source = None
    while isinstance(span, CoveredSpan):
        span, found = span.uncovered()
        source = found or source
    return span, source


def clean_metrics(scope_metrics: Any, setup: Setup) -> None:
    """In place: the SDK makes new points for each collection."""
    gate = setup.runtime().pipeline.gate
    source = Source(scope_metrics.scope.name, setup.is_strict, errors=errors.known())
    for metric in scope_metrics.metrics:
        for point in metric.data.data_points:
            if point.attributes:
                object.__setattr__(point, "attributes", clean_labels(gate, point.attributes, source))


def covered_log(entry: Any, setup: Setup) -> Any:
    """`entry` is the SDK's holder of a log record and its scope."""
    record, copy = entry.log_record, object.__new__(_covered_log_type())
    if isinstance(record, type(copy)):
        return record  # A processor has handed it on to another provider.
    context = record.context or Context()
    above, limit = current_operation(context), foreign_spans.limit_in(context)
    source = foreign_spans.source_of(entry, setup, record.trace_id or 0, above, limit)

    def clean() -> Parts:
        gate = setup.runtime().pipeline.gate
        attributes, body = clean_log(gate, record.attributes, record.body, record.event_name, source)
        if attributes == record.attributes and body == record.body:
            return {name: getattr(record, name, None) for name in _LOG_PARTS}
        return {"body": body, "attributes": attributes, "exception": None}

    for name in _LOG_MEMBERS:
        setattr(copy, name, getattr(record, name))
    copy.changes = lambda: guarded(clean) or {"body": WITHHELD, "attributes": {}, "exception": None}
    return copy


@cache
def _covered_log_type() -> Any:
    class CoveredLogRecord(logs_package().LogRecord):  # type: ignore[misc]
        def __getattr__(self, name: str) -> Any:
            if name not in _LOG_PARTS:
                raise AttributeError(name)
            for part, value in self.changes().items():
                try:
                    object.__getattribute__(self, part)  # A processor may have replaced it already.
                except AttributeError:
                    setattr(self, part, value)
            return getattr(self, name)

    return CoveredLogRecord
