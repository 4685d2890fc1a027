"""Patches the SDK so that other libraries' spans, log records and metrics pass the privacy policy.

The patches are on the SDK's classes, so they cover every provider and processor, also those made later.
The modules that do the work are loaded when the first such span or record appears.
"""

from __future__ import annotations

from types import MethodType
from typing import Any

from spanloom.diagnostics import contain
from spanloom.patching.calls import Args, Kwargs
from spanloom.patching.imports import LOGS_PACKAGES
from spanloom.patching.patcher import Patcher
from spanloom.privacy.foreign.scopes import is_own
from spanloom.runtime import active

_SPAN = "opentelemetry.sdk.trace:Span"
_METRIC_STORAGE = "opentelemetry.sdk.metrics._internal.metric_reader_storage:MetricReaderStorage"
_LOG_PROCESSORS = ("SynchronousMultiLogRecordProcessor", "ConcurrentMultiLogRecordProcessor")

_shared = active.SharedPatches()
_setups = _shared.setups


def attach(setup: active.Setup) -> None:
    if setup.covers_foreign_telemetry or setup.settings.translate:
        _shared.join(setup, _install)


def _install(patcher: Patcher) -> None:
    patcher.wrap(f"{_SPAN}.start", _start)
    patcher.wrap(f"{_SPAN}._readable_span", _readable_span)
    patcher.wrap(f"{_METRIC_STORAGE}.collect", _collect, optional=True)
    for module in LOGS_PACKAGES:
        for processor in _LOG_PROCESSORS:
            patcher.wrap(f"opentelemetry.sdk.{module}._internal:{processor}.on_emit", _on_emit, optional=True)


def _is_foreign(holder: Any) -> bool:
    scope = holder.instrumentation_scope
    return scope is None or not is_own(scope.name)


def _setup_of(span: Any) -> tuple[active.Setup, bool]:
    """The setup whose settings apply to a span, and whether it writes to the span's provider."""
    for setup in reversed(_setups):
        if getattr(setup.tracer_provider, "_active_span_processor", None) is span._span_processor:
            return setup, True
    return _setups[-1], False


def _start(wrapped: Any, span: Any, args: Args, kwargs: Kwargs) -> Any:
    try:
        if _is_foreign(span):
            from spanloom.export.covered import StartedSpan
            from spanloom.kinds.adoption import follow

            setup, is_our_provider = _setup_of(span)
            follow(span, kwargs.get("parent_context"), setup, is_our_provider)
            if setup.covers_foreign_telemetry:
                wrapped = MethodType(wrapped.__func__, StartedSpan(span, setup))
    except Exception as error:
        contain(error)
    return wrapped(*args, **kwargs)


def _readable_span(wrapped: Any, span: Any, args: Args, kwargs: Kwargs) -> Any:
    ended = wrapped()
    try:
        if _is_foreign(span):
            from spanloom.export.covered import covered_span

            return covered_span(ended, span, *_setup_of(span))
    except Exception as error:
        contain(error)
    return ended


def _collect(wrapped: Any, storage: Any, args: Args, kwargs: Kwargs) -> Any:
    collected = wrapped(*args, **kwargs)
    try:
        for resource in collected.resource_metrics if collected else ():
            for each in resource.scope_metrics:
                if not is_own(each.scope.name) and (setup := _setups[-1]).covers_foreign_telemetry:
                    from spanloom.export.covered import clean_metrics

                    clean_metrics(each, setup)
    except Exception as error:
        contain(error)
    return collected


def _on_emit(wrapped: Any, processors: Any, args: Args, kwargs: Kwargs) -> Any:
    try:
        (entry,) = args or kwargs.values()
        if _is_foreign(entry) and (setup := _setups[-1]).covers_foreign_telemetry:
            from spanloom.export.covered import covered_log

            entry.log_record = covered_log(entry, setup)
    except Exception as error:
        contain(error)
    return wrapped(*args, **kwargs)
