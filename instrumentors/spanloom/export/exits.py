"""Flushes where a process ends normally but skips `atexit`, which the OpenTelemetry SDK relies on.

uvicorn raises SIGTERM again once it has shut down, and a forked `multiprocessing` child calls `os._exit`.
"""

from __future__ import annotations

import sys
import threading
from typing import Any

from spanloom.config.otel_providers import Providers
from spanloom.diagnostics import guarded, warn_once
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher

_FLUSH_SECONDS = 5
_GLOBAL_PROVIDERS = (
    ("opentelemetry.trace", "get_tracer_provider"),
    ("opentelemetry.metrics", "get_meter_provider"),
    ("opentelemetry._logs._internal", "get_logger_provider"),
    ("opentelemetry.logs._internal", "get_logger_provider"),
)


def install(patcher: Patcher, in_use: list[Providers]) -> None:
    flush = _Flush(in_use)

    def on_server_shutdown(server: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        # With no signal the process goes on, and its event loop must not wait for an export.
        return flush if getattr(server, "_captured_signals", None) else None

    patcher.observe("uvicorn.server:Server.shutdown", on_server_shutdown, optional=True)
    patcher.observe("multiprocessing.process:BaseProcess._bootstrap", lambda *_: flush, optional=True)


class _Flush(CallObserver):
    def __init__(self, in_use: list[Providers]) -> None:
        super().__init__(None)
        self._in_use = in_use

    def returned(self, result: Any) -> None:
        # The SDK ignores a flush's timeout, and would wait for a dead backend once for each batch.
        flusher = threading.Thread(target=guarded, args=[self._flush], name="spanloom-exit", daemon=True)
        flusher.start()
        flusher.join(_FLUSH_SECONDS)
        if flusher.is_alive():
            warn_once(f"the export was still busy {_FLUSH_SECONDS} s after the work ended; spans may be lost")
        if (store := sys.modules.get("spanloom.privacy.store.writing")) is not None:
            store.flush()

    def raised(self, error: BaseException) -> None:
        self.returned(None)

    def _flush(self) -> None:
        providers: list[Any] = [provider for user in self._in_use for provider in user]
        providers += [
            getattr(sys.modules[module], name)()
            for module, name in _GLOBAL_PROVIDERS
            if module in sys.modules
        ]
        for provider in {id(each): each for each in providers}.values():
            if hasattr(provider, "force_flush"):
                guarded(provider.force_flush, _FLUSH_SECONDS * 1000)
