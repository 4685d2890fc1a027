"""The default chat memory is SQLite in RAM. Its dozen statements a turn would bury the application's own."""

from __future__ import annotations

import inspect
from typing import Any

from spanloom.core.context import SUPPRESSION_KEYS
from spanloom.core.patcher import Patcher
from spanloom.core.watch import Args, Kwargs, Watch
from spanloom.integrations.llama_index.shared import carrying


def install(patcher: Patcher) -> None:
    def patch(module: Any, name: str) -> None:
        store = getattr(module, name)
        for method, function in list(vars(store).items()):
            if inspect.iscoroutinefunction(function):
                patcher.watch_attribute(store, method, _begin)

    patcher.resolve("llama_index.core.storage.chat_store.sql:SQLAlchemyChatStore", patch, optional=True)


def _begin(store: Any, args: Args, kwargs: Kwargs) -> Watch | None:
    engine = getattr(store, "_async_engine", None)
    if engine is None:
        is_scratch = str(store.async_database_uri).endswith(":memory:")
    else:
        is_scratch = engine.url.database == ":memory:"
    return carrying(SUPPRESSION_KEYS[1], True) if is_scratch else None
