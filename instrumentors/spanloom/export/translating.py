"""An exporter that hands spans to another in one convention, whichever they were written in."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import Link, SpanKind, Status, StatusCode

from spanloom.config.settings import Settings, resolve
from spanloom.diagnostics import guarded
from spanloom.privacy.foreign.spans import clean_span
from spanloom.privacy.policy.gate import WITHHELD, Gate
from spanloom.runtime import active
from spanloom.runtime.pipeline import gate_for
from spanloom_conventions.translation.translator import (
    SpanData,
    is_spanloom_scope,
    translate_span,
    within_ceiling,
)


class _Copy(ReadableSpan):
    """Other exporters share the original. A copy has no limit on its attributes, so it loses none."""

    def __init__(self, span: ReadableSpan, **changes: Any) -> None:
        same = ("name", "context", "parent", "resource", "attributes", "events", "links", "kind", "status")
        names = (*same, "start_time", "end_time", "instrumentation_scope")
        super().__init__(**{name: getattr(span, name) for name in names if name not in changes}, **changes)
        self._dropped = span.dropped_attributes, span.dropped_events, span.dropped_links

    @property
    def dropped_attributes(self) -> int:
        return self._dropped[0]

    @property
    def dropped_events(self) -> int:
        return self._dropped[1]

    @property
    def dropped_links(self) -> int:
        return self._dropped[2]


class CoveringExporter(SpanExporter):
    """Applies the privacy policy to other instrumentations' spans, and translates them if so set."""

    def __init__(self, exporter: SpanExporter, settings: Settings | None) -> None:
        """With no settings, those of the latest instrumentor apply, or else the environment's."""
        self.exporter = exporter
        self._settings = settings
        self._gated: tuple[Settings, Gate] | None = None

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self.exporter.export([self._prepared(span) for span in spans])

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self.exporter.force_flush(timeout_millis)

    def shutdown(self, timeout_millis: float | None = None) -> None:
        """The batch processor passes its deadline to exporters that take one."""
        stop: Any = self.exporter.shutdown
        if timeout_millis is not None and "timeout_millis" in inspect.signature(stop).parameters:
            stop(timeout_millis=timeout_millis)
        else:
            stop()

    def __getattr__(self, name: str) -> Any:
        if name == "exporter":
            raise AttributeError(name)
        return getattr(self.exporter, name)

    def _target(self, is_spanloom: bool) -> tuple[str, str | None] | None:
        settings = self._settings
        if is_spanloom or settings is None or not settings.translate:
            return None
        return settings.convention, settings.genai_version

    def _prepared(self, span: ReadableSpan) -> ReadableSpan:
        scope = span.instrumentation_scope
        is_spanloom = scope is not None and is_spanloom_scope(scope.name)
        if not is_spanloom:
            span = guarded(self._cleaned, span) or _withheld(span)
        target = self._target(is_spanloom)
        return span if target is None else guarded(_translated, span, is_spanloom, *target) or span

    def _gate(self) -> Gate:
        settings = self._settings or active.latest().settings
        gated = self._gated
        if gated is None or gated[0] is not settings:
            gated = self._gated = settings, gate_for(settings)
        return gated[1]

    def _cleaned(self, span: ReadableSpan) -> ReadableSpan:
        gate, events, status = self._gate(), span.events, span.status
        trace_id = span.context.trace_id if span.context else 0
        clean = clean_span(
            gate, span.attributes, events, status.description, name=span.name, trace_id=trace_id
        )
        return _Copy(
            span,
            name=clean.name,
            attributes=clean.attributes,
            events=[Event(*pair, event.timestamp) for pair, event in zip(clean.events, events, strict=True)],
            links=[
                Link(link.context, clean_span(gate, link.attributes, trace_id=trace_id).attributes)
                for link in span.links
            ],
            status=Status(status.status_code, clean.status_text),
        )


class TranslatingSpanExporter(CoveringExporter):
    """Gives `exporter` every span in the convention `to`: `genai`, `openinference` or `both`.

    Other instrumentations' spans pass the privacy policy first. `settings` are those of `instrument()`,
    such as `capture_content` and `privacy`; without any, the policy is that of the running instrumentors.
    """

    def __init__(
        self, exporter: SpanExporter, to: str = "genai", *, genai_version: str | None = None, **settings: Any
    ) -> None:
        if not hasattr(exporter, "export"):
            raise TypeError(f"exporter must be a span exporter, not {type(exporter).__name__}")
        chosen = resolve(**settings, convention=to, genai_version=genai_version)
        super().__init__(exporter, chosen if settings else None)
        self._chosen = chosen.convention, genai_version and chosen.genai_version

    def _target(self, is_spanloom: bool) -> tuple[str, str | None]:
        return self._chosen


def _withheld(span: ReadableSpan) -> ReadableSpan:
    """A span that could not be cleaned keeps only its place in the trace."""
    status = Status(span.status.status_code)
    return _Copy(span, name=WITHHELD, attributes={}, events=(), links=(), status=status)


def _translated(span: ReadableSpan, is_spanloom: bool, to: str, genai_version: str | None) -> ReadableSpan:
    given = SpanData(
        dict(span.attributes or {}),
        span.name,
        span.kind.name.lower(),
        [(event.name, event.attributes or {}) for event in span.events],
        has_parent=span.parent is not None and not span.parent.is_remote,
        failed=span.status.status_code is StatusCode.ERROR,
        is_spanloom=is_spanloom,
    )
    result = translate_span(given, to, genai_version)
    if result is given:
        return span
    attributes = within_ceiling(result.attributes, to, genai_version) if is_spanloom else result.attributes
    return _Copy(span, name=result.name, kind=SpanKind[str(result.kind).upper()], attributes=attributes)
