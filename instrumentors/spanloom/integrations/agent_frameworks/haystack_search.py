"""Haystack's retrievers and rankers. They have no base class, so each is known by the end of its name."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from spanloom.extend import (
    Call,
    Hook,
    Layer,
    Listener,
    Patcher,
    Rerank,
    Retrieval,
    Runtime,
    rerank,
    retrieval,
)


def _setting(call: Call[Any], name: str) -> Any:
    """A component's own value applies unless the call gives one."""
    return (
        call.argument(name) or getattr(call.instance, name, None) or getattr(call.instance, f"_{name}", None)
    )


def _data_source(call: Call[Retrieval]) -> Any:
    store = getattr(call.instance, "document_store", None) or getattr(call.instance, "_document_store", None)
    # The index of the store in memory is a random id.
    return None if type(store).__name__ == "InMemoryDocumentStore" else getattr(store, "index", None)


def _read_ranking(call: Call[Rerank]) -> None:
    documents, query = call.argument("documents"), call.argument("query")
    rerank.read_request(
        call.operation, documents, query, _setting(call, "top_k"), _setting(call, "score_threshold")
    )


_SEARCH = retrieval.hook(
    (),
    data_source=_data_source,
    query=("query", "queries"),
    top_k=partial(_setting, name="top_k"),
    filters=partial(_setting, name="filters"),
    result=lambda call, result: retrieval.read_result(call.operation, result.get("documents")),
    layer=Layer.FRAMEWORK,
)
_BY_SUFFIX = {
    "Retriever": replace(_SEARCH, call=Call),  # Unlike a store, one retriever may use others.
    "Ranker": Hook(
        (),
        start=lambda call: rerank.record(
            call.instance, _setting(call, "model") or _setting(call, "model_name")
        ),
        request=_read_ranking,
        result=lambda call, result: rerank.read_result(call.operation, result.get("documents")),
        layer=Layer.FRAMEWORK,
    ),
}


def install(patcher: Patcher, runtime: Runtime) -> None:
    def trace(component: type) -> None:
        for suffix, hook in _BY_SUFFIX.items():
            for method in ("run", "run_async"):
                if component.__name__.endswith(suffix) and method in vars(component):
                    patcher.observe_attribute(component, method, hook.begin_at(runtime, component, method))

    def trace_registered(module: Any) -> None:
        for component in list(module.component.registry.values()):
            trace(component)

    module = "haystack.core.component.component"
    patcher.on_import(module, trace_registered)
    Listener(f"{module}:_Component._component", result=lambda _, component: trace(component))(
        patcher, runtime
    )
