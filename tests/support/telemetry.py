"""In-memory providers, and ways to look at what they received."""

from unittest.mock import ANY

from opentelemetry.exporter.otlp.proto.common._log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs import export as log_export
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import spanloom

PRICED = {"app.cost_usd": ANY, "app.price_version": ANY}
TIMED = {"gen_ai.response.time_to_first_chunk": ANY, "app.max_inter_token_ms": ANY}


class Telemetry:
    def __init__(self, batched=False):
        """With `batched`, operations are finished on another thread, as under the launcher."""
        self._processor = BatchSpanProcessor if batched else SimpleSpanProcessor
        self.started, self._providers = [], []
        self._exporter = InMemorySpanExporter()
        self.log_exporter = log_export.InMemoryLogRecordExporter()
        self.metric_reader = InMemoryMetricReader()
        self.meter_provider = MeterProvider([self.metric_reader], shutdown_on_exit=False)
        self.logger_provider = LoggerProvider(shutdown_on_exit=False)
        self.logger_provider.add_log_record_processor(log_export.SimpleLogRecordProcessor(self.log_exporter))
        self.use_provider()

    def use_provider(self, **options):
        """Replace the tracer provider, for example to give it a sampler or limits."""
        self.provider = TracerProvider(shutdown_on_exit=False, **options)
        processor = self._processor(self._exporter)
        processor.on_start = lambda span, parent_context=None: self.started.append(span)
        self.provider.add_span_processor(processor)
        self._providers.append(self.provider)
        self.tracer = self.provider.get_tracer("application")

    def instrument(self, **settings):
        spanloom.uninstrument()
        spanloom.instrument(
            tracer_provider=self.provider,
            meter_provider=self.meter_provider,
            logger_provider=self.logger_provider,
            **settings,
        )
        return self

    def _flushed(self, exporter):
        if self._processor is BatchSpanProcessor:
            for provider in self._providers:
                provider.force_flush()
        return exporter

    @property
    def exporter(self):
        return self._flushed(self._exporter)

    @property
    def open(self):
        """The names of the spans that have not ended, by id."""
        return {span.context.span_id: span.name for span in self._flushed(self.started) if not span.end_time}

    def close(self):
        for provider in self._providers if self._processor is BatchSpanProcessor else ():
            provider.shutdown()

    def clear(self):
        self.exporter.clear()
        self.log_exporter.clear()

    @property
    def spans(self):
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    @property
    def logs(self):
        return [item.log_record for item in self._flushed(self.log_exporter).get_finished_logs()]

    def named(self, prefix=""):
        return [span for span in self.spans if span.name.startswith(prefix)]

    def one(self, prefix=""):
        (span,) = self.named(prefix)
        return span

    def attributes(self, prefix=""):
        return dict(self.one(prefix).attributes)

    def tree(self):
        """Span names in order of their start, indented by depth. A span with a lost parent fails."""
        spans = self.spans
        known = {span.context.span_id for span in spans}
        assert all(span.parent is None or span.parent.span_id in known for span in spans)

        def lines(parent_id, depth):
            for span in spans:
                if (span.parent and span.parent.span_id) == parent_id:
                    yield "  " * depth + span.name
                    yield from lines(span.context.span_id, depth + 1)

        return list(lines(None, 0))

    def metrics(self):
        """Data points by metric name."""
        data = self.metric_reader.get_metrics_data()
        return {
            metric.name: list(metric.data.data_points)
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
        }

    def otlp_bytes(self):
        """Everything that a backend would receive."""
        messages = [encode_spans(self.spans), encode_logs(self.log_exporter.get_finished_logs())]
        if data := self.metric_reader.get_metrics_data():
            messages.append(encode_metrics(data))
        return b"".join(message.SerializeToString() for message in messages)
