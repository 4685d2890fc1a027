"""Puts a wrapper round a tracer provider's exporters, for the spans of other instrumentations."""

from __future__ import annotations

from collections.abc import Callable
from threading import RLock
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from spanloom.config.otel_providers import Providers
from spanloom.config.settings import Settings
from spanloom.diagnostics import guarded
from spanloom.export import pipeline


def attach(settings: Settings, providers: Providers) -> Callable[[], None] | None:
    """Translate if the settings say so, and else only apply a policy that asks for it. Returns the undo."""
    policy = settings.sections.get("privacy")
    if not (settings.translate or (policy is not None and policy.foreign_spans)):
        return None

    def make(downstream: SpanProcessor) -> pipeline.Stage:
        return _Wrapping(downstream, pipeline.composite_of(providers), settings)

    return pipeline.insert(providers, pipeline.Place.TRANSLATION, make)


class _Wrapping(pipeline.Stage):
    """Wraps each new processor's exporter before a span reaches it. The exporting thread does the work."""

    def __init__(self, downstream: SpanProcessor, processors: Any, settings: Settings) -> None:
        super().__init__(downstream)
        self._processors = processors
        self._settings = settings
        self._seen: object = ()
        self._wrapped: list[tuple[Any, str, Any]] = []
        self._lock = RLock()

    def on_end(self, span: ReadableSpan) -> None:
        self._catch_up()
        self.downstream.on_end(span)

    def shutdown(self) -> None:
        """The wrappers stay, since the last batch is exported during shutdown."""
        self._catch_up()
        self.downstream.shutdown()

    def release(self) -> None:
        """Spans that ended under the policy leave under it."""
        if self._wrapped:
            guarded(self.downstream.force_flush)
        for holder, name, wrapper in self._wrapped:
            if vars(holder).get(name) is wrapper:
                setattr(holder, name, wrapper.exporter)
        self._wrapped.clear()

    def _catch_up(self) -> None:
        # The SDK replaces this tuple whenever a processor is added.
        current = getattr(self._processors, "_span_processors", None)
        if current is not self._seen:
            with self._lock:
                guarded(self._wrap_all)
                self._seen = current

    def _wrap_all(self) -> None:
        from spanloom.export.translating import CoveringExporter

        for holder, name in pipeline.exporter_places(self._processors):
            exporter = vars(holder)[name]
            if not isinstance(exporter, CoveringExporter):
                wrapper = vars(holder)[name] = CoveringExporter(exporter, self._settings)
                self._wrapped.append((holder, name, wrapper))
