"""Splits a process's CPU between the application's threads and the telemetry's own."""

from __future__ import annotations

import gc
import threading
import time
from typing import NamedTuple

# Any other thread counts as the caller, since the application waits for its pools and executors too.
_BACKGROUND = ("otel", "spanloom")


def _is_background(thread: threading.Thread) -> bool:
    return thread.name.lower().startswith(_BACKGROUND)


class Reading(NamedTuple):
    """Nanoseconds of CPU so far. `collecting` is the part of `total` that went to garbage collection."""

    total: int
    collecting: int


class Clocks:
    def __init__(self) -> None:
        self._collecting = {False: 0, True: 0}  # by whether a background thread did it

    def time_collections(self) -> None:
        gc.callbacks.append(self._on_collection)

    def in_all(self) -> Reading:
        return Reading(time.process_time_ns(), sum(self._collecting.values()))

    def caller(self) -> Reading:
        idents = [thread.ident for thread in threading.enumerate() if _is_background(thread)]
        clocks = [time.pthread_getcpuclockid(ident) for ident in idents if ident]
        return Reading(
            time.process_time_ns() - sum(map(time.clock_gettime_ns, clocks)), self._collecting[False]
        )

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        sign = 1 if phase == "stop" else -1
        self._collecting[_is_background(threading.current_thread())] += sign * time.thread_time_ns()
