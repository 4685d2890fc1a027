"""Splits a batch that an OTLP server would refuse whole. With content on, 512 spans easily pass 4 MiB."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.patching.calls import Args, Kwargs
from spanloom.patching.patcher import Patcher

MAX_REQUEST_BYTES = 3_500_000
_MARGIN = 0.85  # of a lower limit that the application gave its exporter
_ITEM_OVERHEAD = 400
# The module for logs lost its underscore in 1.46, and the old one now holds the same class.
_EXPORTERS = (
    "trace_exporter:OTLPSpanExporter",
    "log_exporter:OTLPLogExporter",
    "_log_exporter:OTLPLogExporter",
)


def install(patcher: Patcher) -> None:
    def patch(exporter: type, name: str) -> None:
        if not patcher.is_ours(getattr(exporter, name)):
            patcher.wrap_attribute(exporter, name, _export)

    for protocol, exporter in product(("grpc", "http"), _EXPORTERS):
        patcher.resolve(
            f"opentelemetry.exporter.otlp.proto.{protocol}.{exporter}.export", patch, optional=True
        )


def _export(wrapped: Any, exporter: Any, args: Args, kwargs: Kwargs) -> Any:
    is_batch = len(args) == 1 and isinstance(args[0], (list, tuple))
    batches = guarded(list, _split(args[0], exporter)) if is_batch else None
    if not batches:
        return wrapped(*args, **kwargs)
    for batch in batches:
        result = wrapped(batch, **kwargs)
        # After a failure the rest would only repeat the exporter's wait.
        if result.name != "SUCCESS":
            break
    return result


def _split(items: Iterable[Any], exporter: Any) -> Iterator[list[Any]]:
    from spanloom_conventions.write.limits import measure

    own_limit = getattr(exporter, "_max_request_size", 0) * _MARGIN
    limit = own_limit if 0 < own_limit < MAX_REQUEST_BYTES else MAX_REQUEST_BYTES
    batch: list[Any] = []
    room = limit
    for item in items:
        size = _ITEM_OVERHEAD + measure(_large_parts(item))[0]
        if batch and size > room:
            yield batch
            batch, room = [], limit
        batch.append(item)
        room -= size
    if batch:
        yield batch


def _large_parts(item: Any) -> list[Any]:
    """Of a span or a log record. The SDK's mappings copy several times quicker than they iterate."""
    record = getattr(item, "log_record", None)
    text, holders = (record.body, [record]) if record else (item.status.description, [item, *item.events])
    return [text, *(each.attributes.copy() for each in holders if each.attributes)]
