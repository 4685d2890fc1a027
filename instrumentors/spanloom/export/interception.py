"""Puts one processor in front of all of a tracer provider's processors, also those added later.

The SDK has no public way to do so. Every tracer holds the provider's one composite processor, so that
object's methods are shadowed on the instance.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry import trace

from spanloom.diagnostics import guarded, warn_once
from spanloom.patching.patcher import Patcher
from spanloom.runtime.active import Setup, SharedPatches

_METHODS = ("on_start", "on_end", "force_flush", "shutdown")
# Unlike the public function, this one cannot have been imported by name already.
_SET_PROVIDER = "opentelemetry.trace:_set_tracer_provider"
# Takes the processor to pass spans to, and the provider's composite processor. The result needs `release`.
Factory = Callable[[Any, Any], Any]
# By the id of a composite processor. Each is kept alive by its setups, and keeps that processor alive.
_interceptions: WeakValueDictionary[int, SharedPatches] = WeakValueDictionary()


def intercept(setup: Setup, make: Factory) -> None:
    """A provider keeps its first interceptor for as long as any setup that asked for one is in use."""
    provider = setup.tracer_provider
    if (composite := getattr(provider, "_active_span_processor", None)) is not None:
        shared = _interceptions.setdefault(id(composite), SharedPatches())
        shared.join(setup, partial(_shadow, composite, make))
    elif isinstance(provider, trace.ProxyTracerProvider):
        setup.patcher.wrap(_SET_PROVIDER, partial(_intercept_once_set, setup, make))
    elif not isinstance(provider, trace.NoOpTracerProvider):
        kind = type(provider).__name__
        warn_once(f"sampling of spans is off: it needs the SDK's TracerProvider, not {kind}")


def _intercept_once_set(setup: Setup, make: Factory, wrapped: Any, _: None, args: Any, kwargs: Any) -> None:
    before = setup.tracer_provider
    wrapped(*args, **kwargs)
    if setup.tracer_provider is not before:
        guarded(intercept, setup, make)


def _shadow(composite: Any, make: Factory, patcher: Patcher) -> None:
    original = SimpleNamespace(**{name: getattr(composite, name) for name in _METHODS})
    interceptor = make(original, composite)
    patcher.on_undo(interceptor.release)
    for name in _METHODS:
        patcher.replace(composite, name, getattr(interceptor, name))
