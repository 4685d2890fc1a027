"""The spans that wait for the tail sampler's decision, within its bounds. Not thread-safe."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from sys import getsizeof
from time import monotonic
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from spanloom.config.sections import Sampling
from spanloom.diagnostics import warn_once

# A trace that stays unfinished and silent for this long is stuck, which is an incident.
STUCK_SECONDS = 3600

_KEPT_IDS = 20_000
# What the SDK's objects take beside the values that they hold.
_SPAN_BYTES, _EVENT_BYTES, _ITEM_BYTES = 3000, 900, 150
_SMALL = frozenset({int, float, bool, type(None)})


@dataclass(slots=True)
class _Trace:
    spans: list[ReadableSpan] = field(default_factory=list)
    response_ids: set[str] = field(default_factory=set)
    open_spans: int = 0
    size: int = 0
    touched: float = 0


class Buffer:
    """A trace is running while one of its spans is open in this process, whoever made its root.

    Then it is held, until it expires or is rescued. A late span makes it run again.
    """

    def __init__(self, limits: Sampling) -> None:
        self._limits = limits
        self._max_bytes = limits.max_megabytes * 2**20
        # Each in order of last use.
        self._running: OrderedDict[int, _Trace] = OrderedDict()
        self._held: OrderedDict[int, _Trace] = OrderedDict()
        self._kept: OrderedDict[int, None] = OrderedDict()
        self._due: list[ReadableSpan] = []
        self._spans = self._bytes = 0

    def open(self, trace_id: int) -> None:
        if trace_id not in self._kept:
            trace = self._take(trace_id)
            trace.open_spans += 1
            self._put(trace_id, trace)

    def add(self, span: ReadableSpan, size: int, response_id: str | None) -> None:
        trace_id = span.context.trace_id
        if trace_id in self._kept:
            self._kept.move_to_end(trace_id)
            self._due.append(span)
            return
        trace = self._take(trace_id)
        trace.spans.append(span)
        trace.size += size
        # The span may have started before the sampler did, or before a fork.
        trace.open_spans = max(trace.open_spans - 1, 0)
        if response_id is not None:
            trace.response_ids.add(response_id)
        self._put(trace_id, trace)

    def rescue(self, trace_ids: Iterable[int], response_id: str | None) -> None:
        """Keep these traces, and any with this response, also their spans to come."""
        self._expire(monotonic())
        found = list(trace_ids)
        if response_id is not None:
            for traces in (self._running, self._held):
                found += [trace_id for trace_id, trace in traces.items() if response_id in trace.response_ids]
        for trace_id in found:
            self._keep(trace_id)

    def close(self) -> None:
        for trace_id in list(self._running):
            self._keep(trace_id)
        for trace_id in list(self._held):
            self._take(trace_id)

    def take_due(self) -> list[ReadableSpan]:
        """The spans that have been kept since the last call."""
        due, self._due = self._due, []
        return due

    def _take(self, trace_id: int) -> _Trace:
        trace = self._running.pop(trace_id, None) or self._held.pop(trace_id, None) or _Trace()
        self._spans -= len(trace.spans) + trace.open_spans
        self._bytes -= trace.size
        return trace

    def _put(self, trace_id: int, trace: _Trace) -> None:
        trace.touched = monotonic()
        (self._running if trace.open_spans else self._held)[trace_id] = trace
        self._spans += len(trace.spans) + trace.open_spans
        self._bytes += trace.size
        # Looking for expired traces only when one finishes is often enough.
        if not trace.open_spans:
            self._expire(trace.touched)
        self._make_room()

    def _keep(self, trace_id: int) -> None:
        self._due += self._take(trace_id).spans
        self._kept[trace_id] = None
        if len(self._kept) > _KEPT_IDS:
            self._kept.popitem(last=False)

    def _expire(self, now: float) -> None:
        while (trace_id := _oldest(self._held, now - self._limits.hold_seconds)) is not None:
            self._take(trace_id)
        while (trace_id := _oldest(self._running, now - STUCK_SECONDS)) is not None:
            self._keep(trace_id)

    def _make_room(self) -> None:
        """Held traces go first. A running one may yet fail, so it is exported and not dropped."""
        while self._spans > self._limits.max_spans or self._bytes > self._max_bytes:
            if self._held:
                self._take(next(iter(self._held)))
            else:
                warn_once(
                    "the tail sampler is full, so unfinished traces are exported unsampled; "
                    "raise max_spans or max_megabytes"
                )
                self._keep(next(iter(self._running)))


def _oldest(traces: OrderedDict[int, _Trace], untouched_since: float) -> int | None:
    for trace_id, trace in traces.items():
        return trace_id if trace.touched <= untouched_since else None
    return None


def span_size(span: ReadableSpan, attributes: dict[str, Any]) -> int:
    """An estimate of the memory that holding the span takes."""
    size = _SPAN_BYTES + _size(attributes) + _size((span.name, span.status.description))
    parts: list[Any] = [*span.events, *span.links]
    for part in parts:
        size += _EVENT_BYTES + _size(part.attributes or ())
    return size


def _size(container: Any) -> int:
    values = container if isinstance(container, (tuple, list)) else container.values()
    size = _ITEM_BYTES * len(values)
    for value in values:
        if type(value) is str:
            size += len(value) if value.isascii() else getsizeof(value)
        elif type(value) not in _SMALL:
            size += _size(value) if isinstance(value, (tuple, list, Mapping)) else getsizeof(value)
    return size
