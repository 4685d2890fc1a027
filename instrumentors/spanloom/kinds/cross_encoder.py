"""A sentence-transformers CrossEncoder gives its model's name to the reranker that calls it."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from spanloom.patching.calls import Args, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.operation import current_operation
from spanloom_conventions.model.records import Rerank


def install(patcher: Patcher) -> None:
    def patch(module: ModuleType) -> None:
        # `rank` goes through `predict`.
        patcher.before(f"{module.__name__}:CrossEncoder.predict", _name_reranker)

    # Deferred as a whole, so that an application without the package gets no warning.
    patcher.on_import("sentence_transformers", patch)


def _name_reranker(encoder: Any, args: Args, kwargs: Kwargs) -> None:
    operation = current_operation()
    if operation is not None and isinstance(operation.record, Rerank) and not operation.record.request_model:
        config = getattr(encoder, "config", None)
        operation.record.request_model = getattr(config, "name_or_path", None) or None
