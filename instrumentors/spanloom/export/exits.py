"""Flushes where a process ends normally but skips `atexit`, which the OpenTelemetry SDK relies on.

uvicorn raises SIGTERM again once it has shut down, and a forked `multiprocessing` child calls `os._exit`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from spanloom.core.patcher import Patcher
from spanloom.core.providers import Providers
from spanloom.core.settings import Settings
from spanloom.core.watch import Args, Kwargs, Watch
from spanloom.diagnostics import guarded

_FLUSH_MILLISECONDS = 10_000
_GLOBAL_PROVIDERS = (
    ("opentelemetry.trace", "get_tracer_provider"),
    ("opentelemetry.metrics", "get_meter_provider"),
    ("opentelemetry._logs._internal", "get_logger_provider"),
    ("opentelemetry.logs._internal", "get_logger_provider"),
)

_users: list[Providers] = []
_patchers: list[Patcher] = []


def attach(settings: Settings, providers: Providers) -> Callable[[], None]:
    if not _users:
        patcher = Patcher()
        _patchers.append(patcher)
        patcher.watch("uvicorn.server:Server.shutdown", _on_server_shutdown, optional=True)
        patcher.watch(
            "multiprocessing.process:BaseProcess._bootstrap", lambda *_: _Flush(None), optional=True
        )
    _users.append(providers)

    def detach() -> None:
        _users.remove(providers)
        if not _users:
            _patchers.pop().undo()

    return detach


def _on_server_shutdown(server: Any, args: Args, kwargs: Kwargs) -> Watch | None:
    # With no signal the process goes on, and its event loop must not wait for an export.
    return _Flush(None) if getattr(server, "_captured_signals", None) else None


class _Flush(Watch):
    def returned(self, result: Any) -> None:
        providers: list[Any] = [provider for user in _users for provider in user]
        providers += [
            getattr(sys.modules[module], name)()
            for module, name in _GLOBAL_PROVIDERS
            if module in sys.modules
        ]
        for provider in {id(each): each for each in providers}.values():
            if hasattr(provider, "force_flush"):
                guarded(provider.force_flush, _FLUSH_MILLISECONDS)
        if (store := sys.modules.get("spanloom.privacy.store.writing")) is not None:
            store.flush()

    def raised(self, error: BaseException) -> None:
        self.returned(None)
