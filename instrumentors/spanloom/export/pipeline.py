"""Puts stages in front of all of a tracer provider's processors, also those added later.

The SDK has no public way to do so. Every tracer holds the provider's one composite processor, so that
object's methods are shadowed on the instance.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter

from spanloom.config.otel_providers import Providers
from spanloom.diagnostics import guarded, warn_once
from spanloom.patching.patcher import Patcher

_METHODS = ("on_start", "on_end", "force_flush", "shutdown")
# Where the SDK's processors keep an exporter, which need not subclass `SpanExporter`.
_EXPORTER_NAMES = ("span_exporter", "_exporter")
_BATCHER_NAME = "_batch_processor"
_MAX_DEPTH = 6


class Place(IntEnum):
    """The order in which a span meets the stages."""

    SAMPLING = 2


class Stage(SpanProcessor):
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
        """Hand on what is still owed, because the stage is being removed or shut down."""


def insert(providers: Providers, place: Place, make: Callable[[SpanProcessor], Stage]) -> Callable[[], None]:
    """Returns the undo. A provider has one stage in each place: the first made, until its last user leaves.

    With no provider given, the stage goes on the global one, now or when the application sets it.
    """
    patcher = Patcher()

    def join() -> bool:
        provider = providers.tracer_provider or trace.get_tracer_provider()
        if isinstance(provider, trace.ProxyTracerProvider):
            return False
        processors = getattr(provider, "_active_span_processor", None)
        if processors is not None:
            pipeline = _pipelines.get(id(processors)) or _Pipeline(processors)
            pipeline.join(place, make)
            patcher.on_undo(lambda: pipeline.leave(place))
        elif not isinstance(provider, trace.NoOpTracerProvider):
            kind = type(provider).__name__
            warn_once(f"{place.name.lower()} of spans is off: it needs the SDK's TracerProvider, not {kind}")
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


def composite_of(providers: Providers) -> Any:
    provider: Any = providers.tracer_provider or trace.get_tracer_provider()
    return provider._active_span_processor


def exporter_places(holder: Any, depth: int = _MAX_DEPTH) -> Iterator[tuple[Any, str]]:
    """Each object and attribute that holds an exporter, also in processors that wrap other processors."""
    for name, value in list(getattr(holder, "__dict__", {}).items()) if depth else ():
        if isinstance(value, SpanExporter) or (name in _EXPORTER_NAMES and hasattr(value, "export")):
            yield holder, name
            continue
        for inner in value if isinstance(value, (list, tuple)) else (value,):
            if isinstance(inner, SpanProcessor) or name in (_BATCHER_NAME, "_span_processors"):
                yield from exporter_places(inner, depth - 1)


class _Exit(SpanProcessor):
    """The composite processor as it was."""

    def __init__(self, processors: Any) -> None:
        vars(self).update({name: getattr(processors, name) for name in _METHODS})


class _Pipeline:
    def __init__(self, processors: Any) -> None:
        self._processors = processors
        self._shadowed = {name: vars(processors)[name] for name in _METHODS if name in vars(processors)}
        self._exit = _Exit(processors)
        self._stages: dict[Place, Stage] = {}
        self._users = dict.fromkeys(Place, 0)
        _pipelines[id(processors)] = self

    def join(self, place: Place, make: Callable[[SpanProcessor], Stage]) -> None:
        if place not in self._stages:
            self._stages[place] = make(self._exit)
            self._connect()
        self._users[place] += 1

    def leave(self, place: Place) -> None:
        self._users[place] -= 1
        if not self._users[place]:
            stage = self._stages.pop(place)
            self._connect()
            stage.release()

    def _connect(self) -> None:
        first: SpanProcessor = self._exit
        for place in sorted(self._stages, reverse=True):
            self._stages[place].downstream, first = first, self._stages[place]
        for name in _METHODS:
            if self._stages:
                setattr(self._processors, name, getattr(first, name))
            elif name in self._shadowed:
                setattr(self._processors, name, self._shadowed[name])
            else:
                delattr(self._processors, name)
        if not self._stages:
            del _pipelines[id(self._processors)]


# A pipeline is kept alive by its users' undo steps, and keeps its processor alive.
_pipelines: WeakValueDictionary[int, _Pipeline] = WeakValueDictionary()
