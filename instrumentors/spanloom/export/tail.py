"""Tail sampling in one process: every incident and every score, and a share of the other traces."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from threading import RLock
from typing import Any
from weakref import WeakSet

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import StatusCode

from spanloom.config.sections import Sampling, parse_table
from spanloom.diagnostics import contain, guarded
from spanloom.export import sdk
from spanloom.export.backlog import Backlog
from spanloom.export.interception import intercept
from spanloom.export.score_keys import RESPONSE_ID_KEYS, SCORE_KEYS
from spanloom.export.tail_buffer import Buffer, span_size
from spanloom.runtime.active import Setup
from spanloom_conventions.tables import neutral

_DEFAULTS = Sampling()
# W3C Trace Context makes only the last 56 bits of a trace id random.
_RANDOM_RANGE = 2**56
_EXIT_SECONDS = 30
_SETTINGS = ("keep_share", "hold_seconds", "max_spans", "max_megabytes")


class TailSampler(SpanProcessor):
    """Passes to `downstream` the traces with an error or a keep reason, and `keep_share` of the rest.

    The others wait `hold_seconds` after their last span, so that a negative score can still rescue them.
    """

    def __init__(
        self,
        downstream: SpanProcessor,
        keep_share: float = 0.1,
        *,
        hold_seconds: float = _DEFAULTS.hold_seconds,
        max_spans: int = _DEFAULTS.max_spans,
        max_megabytes: int = _DEFAULTS.max_megabytes,
    ) -> None:
        if not hasattr(downstream, "on_end"):
            raise TypeError("downstream must be a span processor; put an exporter in a BatchSpanProcessor")
        self.downstream = downstream
        limits = {"hold_seconds": hold_seconds, "max_spans": max_spans, "max_megabytes": max_megabytes}
        self._limits = parse_table("sampling", {"keep_share": keep_share, **limits})
        self._threshold = round((1 - keep_share) * _RANDOM_RANGE)
        self._released = False
        self._reset()
        _samplers.add(self)

    def _reset(self) -> None:
        self._buffer = Buffer(self._limits)
        self._backlog = Backlog(self._export, self._batchers, self._limits.max_spans)
        self._lock = RLock()
        self._changes: deque[Callable[[], None]] = deque()
        self._changing = False

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        self.downstream.on_start(span, parent_context=parent_context)
        trace_id = span.context.trace_id
        if not self._passes(trace_id):
            self._apply(partial(self._buffer.open, trace_id))

    def _on_ending(self, span: Span) -> None:
        if (hook := getattr(self.downstream, "_on_ending", None)) is not None:
            hook(span)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            trace_id = span.context.trace_id
            # Another library's span cleans itself when first read. Leave that to the exporting thread.
            seen = span.uncovered()[0] if hasattr(span, "uncovered") else span
            # A plain dict is several times quicker to search than the SDK's mapping.
            given: Any = seen.attributes
            attributes = given.copy()
            has_reasons = bool(attributes.get(neutral.KEEP_REASONS))
            is_score = span.parent is None and not SCORE_KEYS.isdisjoint(attributes)
            if has_reasons:
                linked = [link.context.trace_id for link in seen.links]
                judged = _response_id(attributes) if is_score and not linked else None
                self._apply(partial(self._buffer.rescue, linked, judged))
            if not self._passes(trace_id):
                if has_reasons or is_score or seen.status.status_code is StatusCode.ERROR:
                    self._apply(partial(self._buffer.rescue, [trace_id], None))
                size = span_size(seen, attributes)
                self._apply(partial(self._buffer.add, span, size, _response_id(attributes)))
                return
        except Exception as error:
            contain(error)
        self._export(span)

    def _export(self, span: ReadableSpan) -> None:
        self.downstream.on_end(span)

    def _batchers(self) -> list[Any]:
        return list(sdk.batchers_in(self.downstream))

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        self._backlog.drain(timeout_millis / 1000)
        return self.downstream.force_flush(timeout_millis)

    def shutdown(self) -> None:
        self.release()
        self.downstream.shutdown()

    def release(self) -> None:
        """A trace that is unfinished at exit may be the incident, so it is kept."""
        self._released = True
        self._apply(self._buffer.close)
        self._backlog.drain(_EXIT_SECONDS)

    def _passes(self, trace_id: int) -> bool:
        return trace_id % _RANDOM_RANGE >= self._threshold or self._released

    def _apply(self, change: Callable[[], None]) -> None:
        with self._lock:
            self._changes.append(change)
            # The garbage collector can end a span in the middle of a change. That one waits its turn.
            if self._changing:
                return
            due: list[ReadableSpan] = []
            while self._changes:
                self._changing = True
                try:
                    guarded(self._changes.popleft())
                    due += self._buffer.take_due()
                finally:
                    self._changing = False
        if due:
            self._backlog.add(due)


class _ProviderSampler(TailSampler):
    """Samples for the processors that export. The others may pair starts with ends, so they get every end."""

    def __init__(self, downstream: SpanProcessor, composite: Any, **limits: Any) -> None:
        super().__init__(downstream, **limits)
        self._composite = composite
        self._split: tuple[object, list[SpanProcessor], list[SpanProcessor]] = (), [], []

    def _batchers(self) -> list[Any]:
        return list(sdk.batchers_in(self._composite))

    def _processors(self) -> tuple[list[SpanProcessor], list[SpanProcessor]]:
        """Those that are sampled, and the others. If none is seen to export, all are sampled."""
        # The SDK replaces this tuple whenever a processor is added.
        current = getattr(self._composite, "_span_processors", ())
        if current is not self._split[0]:
            sampled = [each for each in current if any(sdk.exporter_places(each))]
            self._split = current, sampled, [each for each in current if sampled and each not in sampled]
        return self._split[1:]

    def on_end(self, span: ReadableSpan) -> None:
        for processor in self._processors()[1]:
            processor.on_end(span)
        super().on_end(span)

    def _export(self, span: ReadableSpan) -> None:
        sampled, others = self._processors()
        for processor in sampled if others else (self.downstream,):
            processor.on_end(span)


def _response_id(attributes: Any) -> str | None:
    for key in RESPONSE_ID_KEYS:
        if isinstance(found := attributes.get(key), str):
            return found
    return None


def attach(setup: Setup) -> None:
    """Sample in front of the provider's processors, as `[sampling]` says."""
    limits = {name: getattr(setup.settings.sections["sampling"], name) for name in _SETTINGS}
    intercept(setup, partial(_ProviderSampler, **limits))


def _after_fork() -> None:
    """The spans that were waiting are the parent's to export."""
    for sampler in _samplers:
        sampler._reset()


_samplers: WeakSet[TailSampler] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
