"""Splits a batch that a gRPC server would refuse whole. With content on, 512 spans easily pass 4 MiB."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.patching.calls import Args, Kwargs
from spanloom.patching.patcher import Patcher

MAX_REQUEST_BYTES = 3_500_000
_SPAN_OVERHEAD = 400


def install(patcher: Patcher) -> None:
    exporter = "opentelemetry.exporter.otlp.proto.grpc.trace_exporter:OTLPSpanExporter"
    patcher.wrap(f"{exporter}.export", _export, optional=True)


def _export(wrapped: Any, exporter: Any, args: Args, kwargs: Kwargs) -> Any:
    is_batch = len(args) == 1 and isinstance(args[0], (list, tuple))
    batches = guarded(list, _split(args[0])) if is_batch else None
    if not batches:
        return wrapped(*args, **kwargs)
    for batch in batches:
        result = wrapped(batch, **kwargs)
        # After a failure the rest would only repeat the exporter's wait.
        if result.name != "SUCCESS":
            break
    return result


def _split(spans: Iterable[Any]) -> Iterator[list[Any]]:
    from spanloom_conventions.write.limits import measure

    batch: list[Any] = []
    room = MAX_REQUEST_BYTES
    for span in spans:
        holders = [dict(each.attributes or ()) for each in (span, *span.events)]
        size = _SPAN_OVERHEAD + measure([*holders, span.status.description])[0]
        if batch and size > room:
            yield batch
            batch, room = [], MAX_REQUEST_BYTES
        batch.append(span)
        room -= size
    if batch:
        yield batch
