"""An exporter that hands spans to another in one convention, whichever they were written in."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from spanloom.config.settings import resolve
from spanloom.export import covered
from spanloom.privacy.foreign.spans import Source
from spanloom.runtime import active
from spanloom.runtime.foreign_spans import is_written_by_us
from spanloom.runtime.pipeline import gate_for


class TranslatingSpanExporter(SpanExporter):
    """Gives `exporter` every span in the convention `to`: `genai`, `openinference` or `both`.

    Other libraries' spans pass the strict privacy policy first. `settings` are those of `instrument()`,
    such as `capture_content` and `privacy`; without any, the policy is that of the running instrumentors.
    """

    def __init__(
        self, exporter: SpanExporter, to: str = "genai", *, genai_version: str | None = None, **settings: Any
    ) -> None:
        if not hasattr(exporter, "export"):
            raise TypeError(f"exporter must be a span exporter, not {type(exporter).__name__}")
        chosen = resolve(**settings, convention=to, genai_version=genai_version)
        self.exporter = exporter
        self._gate = gate_for(chosen) if settings else None
        self._target = chosen.convention, genai_version and chosen.genai_version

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

    def _prepared(self, span: ReadableSpan) -> ReadableSpan:
        if is_written_by_us(span):
            return covered.translated(span, True, *self._target)
        span, source = covered.uncovered(span)
        if source is None:
            scope = span.instrumentation_scope
            source = Source(
                scope.name if scope else "", trace_id=span.context.trace_id if span.context else 0
            )
        # The running instrumentors' policy does not narrow one that this exporter was given.
        source = source._replace(is_strict=True, policy=None if self._gate else source.policy)
        gate = self._gate or active.latest().runtime().pipeline.gate
        return covered.translated(covered.cleaned(span, gate, source), False, *self._target)
