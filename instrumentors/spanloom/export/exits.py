"""Gets finished work out of a process that ends without `atexit`, which the OpenTelemetry SDK relies on."""

from __future__ import annotations

import os
import signal
import sys
import threading
from functools import partial
from typing import Any

from spanloom import finishing
from spanloom.diagnostics import guarded, warn_once
from spanloom.export import sdk
from spanloom.patching.calls import Args, CallObserver, Kwargs, OnReturn
from spanloom.patching.patcher import Patcher
from spanloom.runtime.active import Setup

_FLUSH_SECONDS = 5
_SDK_DELAY_SECONDS, _OUR_DELAY_SECONDS = 5, 0.3


def install(patcher: Patcher, in_use: list[Setup]) -> None:
    flush = _Flush(in_use)

    def on_server_shutdown(server: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        # uvicorn raises the signal again once it has shut down. With no signal, the process goes on.
        return flush if getattr(server, "_captured_signals", None) else None

    patcher.observe("uvicorn.server:Server.shutdown", on_server_shutdown, optional=True)
    # Forked workers end this way. Celery's first tell their parent, which then kills them.
    patcher.before("os:_exit", flush.now)
    patcher.before("billiard.pool:Worker._do_exit", flush.now, optional=True)
    patcher.before("multiprocessing.pool:worker", partial(_flush_when_terminated_idle, flush), optional=True)
    patcher.observe(
        "opentelemetry.sdk.trace.export:BatchSpanProcessor.__init__",
        lambda processor, *_: OnReturn(lambda _: export_often(processor)),
    )


def export_often(processor: Any) -> None:
    """A signal that kills the process costs its last batch. Keep that short, unless the user set a delay."""
    for batcher in sdk.batchers_in(processor):
        if batcher._schedule_delay == _SDK_DELAY_SECONDS and "OTEL_BSP_SCHEDULE_DELAY" not in os.environ:
            batcher._schedule_delay = _OUR_DELAY_SECONDS
            batcher._worker_awaken.set()


class _Flush(CallObserver):
    def __init__(self, in_use: list[Setup]) -> None:
        super().__init__(None)
        self._in_use = in_use

    def now(self, *_: object) -> None:
        finishing.drain()
        # A child that did nothing starts no thread and waits for no backend.
        if providers := list(filter(sdk.holds_unsent, sdk.providers_in(self._in_use))):
            # The SDK ignores a flush's timeout, and would wait for a dead backend once for each batch.
            flusher = threading.Thread(target=_flush, args=[providers], name="spanloom-exit", daemon=True)
            flusher.start()
            flusher.join(_FLUSH_SECONDS)
            if flusher.is_alive():
                warn_once(
                    f"the export was still busy {_FLUSH_SECONDS} s after the work ended; spans may be lost"
                )
        if (store := sys.modules.get("spanloom.privacy.store.writing")) is not None:
            store.flush()

    def returned(self, result: Any) -> None:
        self.now()

    def raised(self, error: BaseException) -> None:
        self.now()


def _flush(providers: list[Any]) -> None:
    for provider in providers:
        guarded(provider.force_flush, _FLUSH_SECONDS * 1000)


def _flush_when_terminated_idle(flush: _Flush, _: object, args: Args, kwargs: Kwargs) -> None:
    """The end of `with Pool()` sends SIGTERM to the workers, just after their last results.

    A worker handles it only between tasks. During one it dies at once, as it would untraced: a Python handler
    might never get to run there.
    """
    if threading.current_thread() is not threading.main_thread():
        return  # It is a ThreadPool's.
    tasks, results = args[:2]
    get, put = tasks.get, results.put
    pending: list[bool] = []

    def die(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        guarded(flush.now)
        signal.raise_signal(number)

    def swap(expected: Any, handler: Any) -> None:
        if signal.getsignal(signal.SIGTERM) == expected:
            signal.signal(signal.SIGTERM, handler)

    def put_result(result: Any) -> None:
        swap(signal.SIG_DFL, die)
        put(result)

    def get_task() -> Any:
        task = get()
        if task is not None:  # None tells the worker to end.
            swap(die, signal.SIG_DFL)
        elif signal.getsignal(signal.SIGTERM) == die:
            # The worker is ending anyway, and the signal must not cut its last export short.
            signal.signal(signal.SIGTERM, lambda *_: pending.append(True))
            guarded(flush.now)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if pending:
                signal.raise_signal(signal.SIGTERM)
        return task

    tasks.get, results.put = get_task, put_result
