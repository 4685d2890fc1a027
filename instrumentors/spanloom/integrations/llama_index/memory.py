"""The default chat memory is SQLite in RAM. Its dozen statements a turn would bury the application's own."""

from __future__ import annotations

import inspect
from typing import Any

from spanloom.integrations.llama_index.shared import carrying
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.context import SUPPRESSION_KEYS


def install(patcher: Patcher) -> None:
    def patch(module: Any, name: str) -> None:
        store = getattr(module, name)
        for method, function in list(vars(store).items()):
            if inspect.iscoroutinefunction(function):
                patcher.observe_attribute(store, method, _begin)

    patcher.resolve("llama_index.core.storage.chat_store.sql:SQLAlchemyChatStore", patch, optional=True)


def _begin(store: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    engine = getattr(store, "_async_engine", None)
    if engine is None:
        is_scratch = str(store.async_database_uri).endswith(":memory:")
    else:
        is_scratch = engine.url.database == ":memory:"
    return carrying(SUPPRESSION_KEYS[1], True) if is_scratch else None
