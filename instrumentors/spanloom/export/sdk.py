"""Finds the parts of OpenTelemetry's SDK that it gives no public way to reach."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter

from spanloom.patching.imports import LOGS_PACKAGES
from spanloom.runtime.active import Setup

_GLOBAL_PROVIDERS = (
    ("opentelemetry.trace", "get_tracer_provider"),
    ("opentelemetry.metrics", "get_meter_provider"),
    *((f"opentelemetry.{logs}._internal", "get_logger_provider") for logs in LOGS_PACKAGES),
)
# Where the SDK's processors keep an exporter, which need not subclass `SpanExporter`.
_EXPORTER_NAMES = ("span_exporter", "_exporter")
_BATCHER_NAME = "_batch_processor"
_MAX_DEPTH = 6


def providers_in(in_use: Iterable[Setup]) -> list[Any]:
    """The providers that the application passed and the global ones, each once."""
    providers: list[Any] = [provider for setup in in_use for provider in setup.providers if provider]
    providers += [
        getattr(sys.modules[module], name)() for module, name in _GLOBAL_PROVIDERS if module in sys.modules
    ]
    return list({id(each): each for each in providers}.values())


def exporter_places(holder: Any, depth: int = _MAX_DEPTH) -> Iterator[tuple[Any, str]]:
    """Each object and attribute that holds an exporter, also in processors that wrap other processors."""
    for name, value in list(getattr(holder, "__dict__", {}).items()) if depth else ():
        if isinstance(value, SpanExporter) or (name in _EXPORTER_NAMES and hasattr(value, "export")):
            yield holder, name
            continue
        for inner in value if isinstance(value, (list, tuple)) else (value,):
            if isinstance(inner, SpanProcessor) or name in (_BATCHER_NAME, "_span_processors"):
                yield from exporter_places(inner, depth - 1)


def batchers_in(processor: Any) -> Iterator[Any]:
    """The objects that hold the queues of a processor, or of the processors that it wraps."""
    return (holder for holder, _ in exporter_places(processor) if hasattr(holder, "_worker_awaken"))


def batchers_of(provider: Any) -> Iterator[Any]:
    """The objects that hold the queues of a tracer provider or a logger provider."""
    yield from batchers_in(getattr(provider, "_active_span_processor", None))
    for processor in getattr(
        getattr(provider, "_multi_log_record_processor", None), "_log_record_processors", ()
    ):
        yield from batchers_in(processor)


def metric_storages(provider: Any) -> dict[Any, Any]:
    """A meter provider's readers, each with the storage of its measurements."""
    return getattr(getattr(provider, "_measurement_consumer", None), "_reader_storages", {})


def holds_unsent(provider: Any) -> bool:
    return any(batcher._queue or batcher._export_lock.locked() for batcher in batchers_of(provider)) or any(
        storage._instrument_view_instrument_matches for storage in metric_storages(provider).values()
    )
