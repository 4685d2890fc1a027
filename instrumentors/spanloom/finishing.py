"""Finishes ended operations in batches, off the thread that the application waits for.

Spans that wait for a batch processor anyway can wait here first. Jobs run one at a time and in order, so a
turn's totals are whole when its root is finished. Whatever flushes or stops the SDK empties the queue first.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.patching.imports import LOGS_PACKAGES
from spanloom.patching.patcher import Patcher

MAX_QUEUED = 1024
_PAUSE_SECONDS = 0.05
# The application's threads wait for the interpreter while ours holds it, so it lets go this often.
_SLICE_SECONDS = 0.0005
# It keeps going once jobs have waited this long, because a signal that kills the process loses the queue.
_OVERDUE_NANOSECONDS = 100_000_000
# A signal handler or a finalizer may drain while its thread holds a lock that the job under way needs.
_LONGEST_WAIT_SECONDS = 10.0
# A process counts as busy while it uses more than this share of a core, measured over this long.
_BUSY_SHARE, _BUSY_WINDOW_SECONDS = 0.65, 0.2
_BURST = 64  # So many waiting jobs show it sooner, before the loop has a long queue to catch up with.
_FLUSHING = ("force_flush", "shutdown")
_DRAINED_BEFORE = (
    *(f"opentelemetry.sdk.trace:TracerProvider.{name}" for name in (*_FLUSHING, "add_span_processor")),
    *(f"opentelemetry.sdk.trace.export:BatchSpanProcessor.{name}" for name in _FLUSHING),
    "opentelemetry.sdk.metrics._internal:MeterProvider.shutdown",
    "opentelemetry.sdk.metrics._internal.export:MetricReader.collect",
    *(
        f"opentelemetry.sdk.{logs}._internal:LoggerProvider.{name}"
        for logs in LOGS_PACKAGES
        for name in _FLUSHING
    ),
)

Finish = Callable[[Any, int], None]

queue: deque[tuple[Finish, Any, int]] = deque()
is_installed = False  # No job may wait unless a flush would find it.


class _Worker:
    """One for each process."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # held for each job
        self.is_running = self.has_stopped = self.is_process_busy = False
        self._window = time.perf_counter(), time.process_time()  # when it began, by both clocks

    def start(self) -> None:
        with self.lock:
            if self.is_running or self.has_stopped:
                return
            self.is_running = True
        # Registered after the provider's own exit handler, and so run before it.
        atexit.register(self.stop)
        try:
            threading.Thread(target=self._run, name="spanloom-finishing", daemon=True).start()
        except RuntimeError:
            self.stop()  # The interpreter is shutting down.

    def stop(self) -> None:
        self.is_running, self.has_stopped = False, True
        drain()

    def _run(self) -> None:
        while self.is_running:
            time.sleep(0 if queue else _PAUSE_SECONDS)
            self._measure_load()
            deadline = time.perf_counter() + _SLICE_SECONDS
            while queue and self.is_running:
                waited = time.time_ns() - _finish_oldest(1)
                if waited < _OVERDUE_NANOSECONDS and time.perf_counter() > deadline:
                    break

    def _measure_load(self) -> None:
        began, cpu = self._window
        if (seconds := time.perf_counter() - began) > _BUSY_WINDOW_SECONDS:
            self.note_load(is_busy=(time.process_time() - cpu) / seconds > _BUSY_SHARE)

    def note_load(self, *, is_busy: bool) -> None:
        self.is_process_busy, self._window = is_busy, (time.perf_counter(), time.process_time())


_worker = _Worker()


def would_stall_a_loop() -> bool:
    """A busy event loop loses more by waiting for our thread's turns than by doing the work itself."""
    if not _worker.is_process_busy and len(queue) < _BURST:
        return False
    if (asyncio := sys.modules.get("asyncio")) is None or asyncio._get_running_loop() is None:
        return False
    if not _worker.is_process_busy:
        _worker.note_load(is_busy=True)
    return True


def install(patcher: Patcher) -> None:
    for target in _DRAINED_BEFORE:
        patcher.before(target, drain, optional=True)
    atexit.register(drain)  # for work in the application's own exit handlers, which run before this one
    patcher.on_undo(partial(atexit.unregister, drain))
    patcher.on_undo(drain)
    _set_installed(True)
    patcher.on_undo(partial(_set_installed, False))


def _set_installed(value: bool) -> None:
    global is_installed
    is_installed = value


def switch_off() -> None:
    """From now on each operation is finished as it ends."""
    _set_installed(False)
    _worker.stop()


def put(finish: Finish, operation: Any, end_time: int) -> None:
    queue.append((finish, operation, end_time))
    if not _worker.is_running:
        _worker.start()
        if _worker.has_stopped:
            drain()
    elif len(queue) > MAX_QUEUED:
        _finish_oldest(1)


def drain(*_: object) -> None:
    """Finish what is queued now, and wait for the job that is under way."""
    _finish_oldest(len(queue))


def _finish_oldest(count: int) -> int:
    """Returns when the last of those operations ended."""
    lock, end_time = _worker.lock, 0
    is_held = lock.acquire(timeout=_LONGEST_WAIT_SECONDS)
    try:
        for _ in range(count):
            try:
                finish, operation, end_time = queue.popleft()
            except IndexError:
                break
            guarded(finish, operation, end_time)
    finally:
        if is_held:
            lock.release()
    return end_time


def _before_fork() -> None:
    """The child must get neither the parent's jobs nor a lock that one of them holds."""
    _worker.lock.acquire()
    drain()


def _in_child() -> None:
    global _worker
    queue.clear()
    _worker.lock.release()
    _worker = _Worker()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _worker.lock.release(), after_in_child=_in_child
    )
