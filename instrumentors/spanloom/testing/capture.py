"""Traces a block of a test into memory."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from typing import Any, Self

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from spanloom.instrumentors import instrument, uninstrument
from spanloom.patching.imports import logs_package
from spanloom.testing.leaks import assert_no_leaks


class Capture:
    """Takes the keywords of `spanloom.instrument`. It replaces any earlier instrumentation, and ends it."""

    def __init__(self, **settings: Any) -> None:
        logs = logs_package("opentelemetry.sdk")
        log_export = import_module(f"{logs.__name__}.export")
        self._settings = settings
        self._spans = InMemorySpanExporter()
        self._logs = log_export.InMemoryLogRecordExporter()
        self._metrics = InMemoryMetricReader()
        self.tracer_provider = TracerProvider(ALWAYS_ON, shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self._spans))
        self.meter_provider = MeterProvider([self._metrics], shutdown_on_exit=False)
        self.logger_provider = logs.LoggerProvider(shutdown_on_exit=False)
        self.logger_provider.add_log_record_processor(log_export.SimpleLogRecordProcessor(self._logs))

    def __enter__(self) -> Self:
        uninstrument()
        instrument(
            tracer_provider=self.tracer_provider,
            meter_provider=self.meter_provider,
            logger_provider=self.logger_provider,
            **self._settings,
        )
        return self

    def __exit__(self, *error: object) -> None:
        uninstrument()

    @property
    def spans(self) -> list[ReadableSpan]:
        """The spans that have ended, in order of their start."""
        self.tracer_provider.force_flush()
        return sorted(self._spans.get_finished_spans(), key=lambda span: span.start_time or 0)

    @property
    def logs(self) -> list[Any]:
        return [item.log_record for item in self._logs.get_finished_logs()]

    def assert_no_leaks(self, *markers: str, allow: Iterable[str] = ()) -> None:
        """Fail if a secret, or one of the markers, is in any span, log or metric."""
        __tracebackhide__ = True
        data = self._metrics.get_metrics_data()
        metrics = [
            metric
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
        ]
        assert_no_leaks(self.spans, *markers, allow=allow, logs=self.logs, metrics=metrics)
