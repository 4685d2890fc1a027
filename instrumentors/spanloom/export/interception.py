"""Puts one processor in front of all of a tracer provider's processors, also those added later.

The SDK has no public way to do so. Every tracer holds the provider's one composite processor, so that
object's methods are shadowed on the instance.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from spanloom.config.otel_providers import Providers
from spanloom.diagnostics import guarded, warn_once
from spanloom.patching.patcher import Patcher

_METHODS = ("on_start", "on_end", "force_flush", "shutdown")


class Interceptor(SpanProcessor):
    """Passes everything on. A subclass overrides what it needs, and must not raise."""

    def __init__(self, downstream: SpanProcessor) -> None:
        self.downstream = downstream

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        self.downstream.on_start(span, parent_context=parent_context)

    def _on_ending(self, span: Span) -> None:
        if (hook := getattr(self.downstream, "_on_ending", None)) is not None:
            hook(span)

    def on_end(self, span: ReadableSpan) -> None:
        self.downstream.on_end(span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self.downstream.force_flush(timeout_millis)

    def shutdown(self) -> None:
        self.release()
        self.downstream.shutdown()

    def release(self) -> None:
        """Pass on the spans that it still holds, because it is being removed or shut down."""


# Takes the processor to pass spans to, and the provider's composite processor.
Factory = Callable[[SpanProcessor, Any], Interceptor]


def intercept(providers: Providers, make: Factory) -> Callable[[], None]:
    """Returns the undo. A provider keeps its first interceptor until every caller has undone its call.

    With no provider given, the global one is intercepted, now or when the application sets it.
    """
    patcher = Patcher()

    def join() -> bool:
        provider = providers.tracer_provider or trace.get_tracer_provider()
        if isinstance(provider, trace.ProxyTracerProvider):
            return False
        composite = getattr(provider, "_active_span_processor", None)
        if composite is not None:
            interception = _interceptions.get(id(composite)) or _Interception(composite, make)
            interception.users += 1
            patcher.on_undo(interception.leave)
        elif not isinstance(provider, trace.NoOpTracerProvider):
            kind = type(provider).__name__
            warn_once(f"sampling of spans is off: it needs the SDK's TracerProvider, not {kind}")
        return True

    def join_once_set(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        if waiting:
            waiting.clear()
            guarded(join)

    waiting = [True]
    if not join():
        # Unlike the public function, this one cannot have been imported by name already.
        patcher.wrap("opentelemetry.trace:_set_tracer_provider", join_once_set)
    return patcher.undo


class _Original(SpanProcessor):
    """The composite processor as it was."""

    def __init__(self, composite: Any) -> None:
        vars(self).update({name: getattr(composite, name) for name in _METHODS})


class _Interception:
    def __init__(self, composite: Any, make: Factory) -> None:
        self.users = 0
        self._composite = composite
        self._shadowed = {name: vars(composite)[name] for name in _METHODS if name in vars(composite)}
        self._interceptor = make(_Original(composite), composite)
        for name in _METHODS:
            setattr(composite, name, getattr(self._interceptor, name))
        _interceptions[id(composite)] = self

    def leave(self) -> None:
        self.users -= 1
        if self.users:
            return
        for name in _METHODS:
            if name in self._shadowed:
                setattr(self._composite, name, self._shadowed[name])
            else:
                delattr(self._composite, name)
        del _interceptions[id(self._composite)]
        self._interceptor.release()


# Each is kept alive by its users' undo steps, and keeps its composite processor alive.
_interceptions: WeakValueDictionary[int, _Interception] = WeakValueDictionary()
