"""The default chat memory is SQLite in RAM. Its dozen statements a turn would bury the application's own."""

from __future__ import annotations

import inspect
from typing import Any

from spanloom.extend import Args, CallObserver, Kwargs, Patcher, Runtime, suppressing


def _install(patcher: Patcher, runtime: Runtime) -> None:
    def patch(module: Any, name: str) -> None:
        store = getattr(module, name)
        for method, function in list(vars(store).items()):
            if inspect.iscoroutinefunction(function):
                patcher.observe_attribute(store, method, _begin)

    patcher.resolve("llama_index.core.storage.chat_store.sql:SQLAlchemyChatStore", patch, optional=True)


def _begin(store: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    engine = getattr(store, "_async_engine", None)
    database = store.async_database_uri if engine is None else engine.url.database
    return suppressing() if str(database).endswith(":memory:") else None


HOOKS = [_install]
