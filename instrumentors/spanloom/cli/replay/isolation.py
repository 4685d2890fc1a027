"""Traces a replay into memory, with content, and keeps its telemetry from backends and the content store.

The application's own instrumentation stays in place, because without it some tools would not be traced.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import msgspec
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from spanloom import finishing, instrumentors
from spanloom.cli import CommandError
from spanloom.cli.turns.trace import Node, Trace
from spanloom.config.otel_providers import Providers
from spanloom.config.settings import resolve
from spanloom.export import otlp_json, otlp_reader
from spanloom.integration import Integration
from spanloom.patching.calls import Args, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime import active
from spanloom.runtime.pipeline import Pipeline, gate_for

# Through these go all log records and measurements. The logs package lost its underscore in 1.46.
_SILENCED = (
    *(
        f"opentelemetry.sdk.{package}._internal:{kind}MultiLogRecordProcessor.on_emit"
        for package in ("logs", "_logs")
        for kind in ("Synchronous", "Concurrent")
    ),
    "opentelemetry.sdk.metrics._internal.measurement_consumer:SynchronousMeasurementConsumer"
    ".consume_measurement",
)


class Isolation:
    """It lasts until the patcher is undone."""

    def __init__(self, patcher: Patcher) -> None:
        self._patcher = patcher
        self._spans = InMemorySpanExporter()
        self._provider = TracerProvider(ALWAYS_ON, shutdown_on_exit=False)
        self._provider.add_span_processor(SimpleSpanProcessor(self._spans))
        if isinstance(self._provider.get_tracer(__name__), trace.NoOpTracer):
            raise CommandError("a replay needs spans; unset OTEL_SDK_DISABLED")
        self._added: list[Integration] = []
        finishing.drain()  # Each operation must be finished by the rules under which it ran.
        self._divert_signals()
        for setup in active.setups():
            self._divert_pipeline(setup.runtime().pipeline)
        patcher.wrap_attribute(Pipeline, "__init__", self._new_pipeline)
        patcher.wrap_attribute(instrumentors, "start", self._yield_to_application)
        patcher.wrap_attribute(Integration, "instrument", self._yield_to_application)
        patcher.on_undo(self._stop_added)
        self._start_the_rest()

    def take_trace(self) -> Trace | None:
        """The spans that have ended since the last call, as one trace, even if they have several roots."""
        finishing.drain()
        spans = self._spans.get_finished_spans()
        self._spans.clear()
        request = otlp_reader.parse_typed(otlp_json.to_line(otlp_json.encode_spans(spans)))
        return Trace("", [Node(*found) for found in request.spans()]) if spans else None

    def _divert_signals(self) -> None:
        """Every tracer's spans come here, and log records and measurements go nowhere."""
        patcher, provider = self._patcher, self._provider

        def start_span(wrapped: Any, tracer: Any, args: Args, kwargs: Kwargs) -> Any:
            if tracer.span_processor is not provider._active_span_processor:
                scope = tracer._instrumentation_scope
                wrapped = provider.get_tracer(scope.name, scope.version).start_span
            return wrapped(*args, **kwargs)

        patcher.wrap("opentelemetry.sdk.trace:Tracer.start_span", start_span)
        properties = {
            (active.Setup, "tracer_provider"): lambda _: provider,
            (trace.ProxyTracer, "_tracer"): lambda proxy: provider.get_tracer(
                proxy._instrumenting_module_name
            ),
        }
        for (owner, name), getter in properties.items():
            patcher.replace(owner, name, property(getter))
        for target in _SILENCED:
            patcher.wrap(target, lambda *_: None, optional=True)

    def _new_pipeline(self, wrapped: Any, pipeline: Pipeline, args: Args, kwargs: Kwargs) -> None:
        wrapped(*args, **kwargs)
        self._divert_pipeline(pipeline)

    def _divert_pipeline(self, pipeline: Pipeline) -> None:
        """The privacy rules stay, so that before and after are redacted alike."""
        sections = dict(pipeline.settings.sections)
        if "privacy" in sections:  # Presidio works only on stored content.
            sections["privacy"] = msgspec.structs.replace(sections["privacy"], presidio=None)
        settings = pipeline.settings._replace(
            capture_content="SPAN_ONLY", content_store=None, sections=sections
        )
        changes = {"gate": gate_for(settings), "content_in_events_only": False}
        self._patcher.on_undo(partial(vars(pipeline).update, {key: vars(pipeline)[key] for key in changes}))
        vars(pipeline).update(changes)

    def _start_the_rest(self) -> None:
        """Start each integration that the application has not, with the application's settings."""
        in_use = [setup for setup in active.setups() if setup.users]
        settings = in_use[-1].settings if in_use else resolve()
        providers = in_use[-1].providers if in_use else Providers()
        if settings.problems:  # An ignored table could leave a tool untraced, and so let it run.
            raise CommandError(f"mend the settings first: {settings.problems[0]}")
        for integration in (kind() for kind in instrumentors.integrations()):
            if not integration.is_instrumented_by_opentelemetry:
                self._added.append(integration)
                integration.instrument_with(settings, providers)

    def _stop_added(self) -> None:
        while self._added:
            # Not `uninstrument`, which would also release what the application gave to `instrument_tools`.
            integration = self._added.pop()
            Integration._uninstrument(integration)
            integration._is_instrumented_by_opentelemetry = False

    def _yield_to_application(self, instrument: Any, _: Any, args: Args, kwargs: Kwargs) -> None:
        """Its own call of `instrument` may list tools, and would be ignored while ours is in force."""
        self._stop_added()
        try:
            instrument(*args, **kwargs)
        finally:
            self._start_the_rest()
