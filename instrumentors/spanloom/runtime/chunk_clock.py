"""Times the chunks of a model's stream."""

from __future__ import annotations

from time import time_ns

from spanloom_conventions.model.records import Inference


class ChunkClock:
    """Times the chunks of a stream. Time that the reader spends between reads is not the model's."""

    __slots__ = ("chunks", "first", "longest_wait", "total_wait")

    def __init__(self) -> None:
        self.first = self.chunks = self.longest_wait = self.total_wait = 0

    def tick(self, asked_at: int) -> None:
        now = time_ns()
        self.add([now - asked_at], now)

    def add(self, waits: list[int], first_arrival: int) -> None:
        """How long each of some more chunks was waited for, and when the first of those came."""
        if not self.chunks:
            self.first, self.chunks, waits = first_arrival, 1, waits[1:]
        if waits:
            self.chunks += len(waits)
            self.total_wait += sum(waits)
            self.longest_wait = max(self.longest_wait, max(waits))

    def write_to(self, record: Inference, started: int) -> None:
        if self.chunks:
            record.time_to_first_chunk = (self.first - started) / 1e9
        if self.chunks > 1:
            record.max_inter_token_ms = self.longest_wait / 1e6
            record.mean_chunk_seconds = self.total_wait / (self.chunks - 1) / 1e9
