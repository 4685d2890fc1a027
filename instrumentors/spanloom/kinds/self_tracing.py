"""What an integration declares for a framework that traces itself. Its spans are adopted without one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry import metrics, trace

from spanloom.diagnostics import guarded
from spanloom.kinds import adoption
from spanloom.patching.calls import Args, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.privacy.foreign import errors, scopes
from spanloom.privacy.policy.policy import NOTHING
from spanloom.privacy.redact.rules import Counts
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import RECORD_TYPES, Tool
from spanloom_conventions.tables.instruments import instruments_for

_INSTRUMENTS = "opentelemetry.sdk.metrics._internal.instrument"
_TOOL_LABELS = frozenset(("gen_ai.tool.name", "tool_name"))


class SelfTracing:
    """A hook that names a framework's instrumentation scope, and holds the framework's other hooks.

    None of it applies if the application has asked to leave other libraries' telemetry alone.
    """

    def __init__(self, scope: str, *hooks: Callable[[Patcher, Runtime], object]) -> None:
        self._scope = scope
        self._hooks = hooks

    def __call__(self, patcher: Patcher, runtime: Runtime) -> None:
        if runtime.pipeline.gate.config.foreign_spans is not False:
            self._share_tracer_provider(patcher, runtime)
            self._measure_once(patcher, runtime)
            for hook in self._hooks:
                hook(patcher, runtime)

    def _share_tracer_provider(self, patcher: Patcher, runtime: Runtime) -> None:
        """The framework writes to the global provider, and the application may only have given us one."""
        provider = runtime.pipeline.providers.tracer_provider
        if provider is None or isinstance(provider, trace.ProxyTracerProvider):
            return

        def start(wrapped: Any, proxy: Any, args: Args, kwargs: Kwargs) -> Any:
            is_unset = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
            if is_unset and proxy._instrumenting_module_name == self._scope:
                tracer = provider.get_tracer(self._scope, proxy._instrumenting_library_version)
                wrapped = getattr(tracer, wrapped.__name__)
            return wrapped(*args, **kwargs)

        for method in ("start_span", "start_as_current_span"):
            patcher.wrap(f"opentelemetry.trace:ProxyTracer.{method}", start)

    def _measure_once(self, patcher: Patcher, runtime: Runtime) -> None:
        """A dashboard would add up the framework's instrument and ours of the same name."""
        version = runtime.settings.genai_version
        names = {instrument.name for kind in RECORD_TYPES for instrument in instruments_for(kind, version)}

        def measure(wrapped: Any, instrument: Any, args: Args, kwargs: Kwargs) -> Any:
            scope = instrument.instrumentation_scope.name
            if scope == self._scope and instrument.name in names:
                provider = runtime.pipeline.providers.meter_provider or metrics.get_meter_provider()
                if getattr(provider, "_measurement_consumer", None) is instrument._measurement_consumer:
                    return None
            if scopes.is_ai_library(scope):
                args = tuple(guarded(_clean_labels, runtime, each) for each in args)
                kwargs = {name: guarded(_clean_labels, runtime, each) for name, each in kwargs.items()}
            return wrapped(*args, **kwargs)

        for method in ("Histogram.record", "Counter.add"):
            patcher.wrap(f"{_INSTRUMENTS}:{method}", measure)


def _clean_labels(runtime: Runtime, labels: Any) -> Any:
    """A tool's name on a metric can be prose that the model wrote. Any other argument is left as it is."""
    if type(labels) is not dict or not (keys := labels.keys() & _TOOL_LABELS):
        return labels
    tools = {key: Tool(name=labels[key]) for key in keys}
    changed = {
        key: runtime.pipeline.gate.changed_metadata(tool, ["name"], Counts()) for key, tool in tools.items()
    }
    return labels | {key: clean["name"] for key, clean in changed.items() if clean}


def leave_out(call: object) -> None:
    """Do not export the framework's current span, which only repeats others. It fits a `Listener`."""
    adoption.leave_out(trace.get_current_span())


def identify(runtime: Runtime, *sources: Any, span: trace.Span | None = None) -> None:
    """Read the user, tenant and conversation of the framework's span, by default the current one."""
    runtime.identities.read(adoption.identity_of(span or trace.get_current_span()), *sources)


def note_error(call: object, error: BaseException) -> None:
    """Remember an error that leaves an unsampled run, so that its text is removed from other spans too."""
    span = trace.get_current_span()
    trace_id = span.get_span_context().trace_id
    if not span.is_recording() and errors.known().find(str(error), trace_id, True) is None:
        errors.remember(error, NOTHING, trace_id)


def options(runtime: Runtime) -> dict[str, Any]:
    """For a framework whose tracing must be switched on: the providers, and whether content is wanted."""
    providers = runtime.pipeline.providers
    return {
        "tracer_provider": providers.tracer_provider,
        "meter_provider": providers.meter_provider,
        "include_content": runtime.pipeline.gate.policy_for(None, {}).wants_content,
    }
