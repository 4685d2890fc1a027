"""A sentence-transformers CrossEncoder gives its model's name to the reranker that calls it."""

from __future__ import annotations

from spanloom.patching.patcher import Patcher
from spanloom.runtime.hooks import Invocation, Listener
from spanloom.runtime.operation import current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Rerank


def _name_reranker(call: Invocation) -> None:
    operation = current_operation()
    if operation is not None and isinstance(operation.record, Rerank) and not operation.record.request_model:
        config = getattr(call.instance, "config", None)
        operation.record.request_model = getattr(config, "name_or_path", None) or None


def install(patcher: Patcher, runtime: Runtime | None = None) -> None:
    # `rank` goes through `predict`.
    listener = Listener("sentence_transformers:CrossEncoder.predict", _name_reranker)
    # Deferred as a whole, so that an application without the package gets no warning.
    patcher.on_import("sentence_transformers", lambda module: listener(patcher, runtime))  # type: ignore[arg-type]
