"""Finds the parts of OpenTelemetry's SDK that it gives no public way to reach."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from spanloom.config.otel_providers import Providers
from spanloom.export.pipeline import exporter_places

_GLOBAL_PROVIDERS = (
    ("opentelemetry.trace", "get_tracer_provider"),
    ("opentelemetry.metrics", "get_meter_provider"),
    ("opentelemetry._logs._internal", "get_logger_provider"),
    ("opentelemetry.logs._internal", "get_logger_provider"),
)


def providers_in(in_use: Iterable[Providers]) -> list[Any]:
    """These and the global ones, each once."""
    providers: list[Any] = [provider for user in in_use for provider in user if provider is not None]
    providers += [
        getattr(sys.modules[module], name)() for module, name in _GLOBAL_PROVIDERS if module in sys.modules
    ]
    return list({id(each): each for each in providers}.values())


def batchers_in(processor: Any) -> Iterator[Any]:
    """The objects that hold the queues of a processor, or of the processors that it wraps."""
    return (holder for holder, _ in exporter_places(processor) if hasattr(holder, "_worker_awaken"))


def batchers_of(provider: Any) -> Iterator[Any]:
    """Those of a tracer provider or a logger provider."""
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
