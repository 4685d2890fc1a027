"""Feeds a large trace to batch processors no faster than they export. Their queues drop what does not fit."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from spanloom.diagnostics import guarded


class Backlog:
    def __init__(
        self, export: Callable[[ReadableSpan], None], batchers: Callable[[], list[Any]], limit: int
    ) -> None:
        self._export, self._batchers, self._limit = export, batchers, limit
        self._spans: deque[ReadableSpan] = deque()
        self._lock = threading.RLock()

    def add(self, spans: list[ReadableSpan]) -> None:
        """The caller never waits for a backend: what does not fit now is left to a thread."""
        fits = len(spans) == 1 or len(spans) <= self._room()
        if fits or len(self._spans) >= self._limit:
            for span in spans:
                guarded(self._export, span)
            return
        self._spans.extend(spans)
        try:
            threading.Thread(target=guarded, args=[self.drain], name="spanloom-backlog", daemon=True).start()
        except RuntimeError:
            pass  # The interpreter is shutting down. The sampler's own shutdown will drain the backlog.

    def drain(self, seconds: float = float("inf")) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with self._lock:
                for _ in range(min(max(1, self._room()), len(self._spans))):
                    guarded(self._export, self._spans.popleft())
            if not self._spans:
                return
            for batcher in self._batchers():
                batcher.force_flush()

    def _room(self) -> int:
        """A quarter of what is free, since other threads are adding spans too."""
        return min(
            ((each._queue.maxlen - len(each._queue)) // 4 for each in self._batchers()), default=self._limit
        )
