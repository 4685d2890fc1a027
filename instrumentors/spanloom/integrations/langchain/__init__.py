"""LangChain and LangGraph.

The few methods that all calls pass through are wrapped directly. A callback handler could not make a span
current, misses cancellations, and makes LangChain dispatch an event for every step and token.
"""

from __future__ import annotations

from spanloom.integrations.langchain import (
    approvals,
    chains,
    embeddings,
    graphs,
    models,
    prompts,
    rerankers,
    retries,
    retrievers,
    tools,
)
from spanloom.patching.patcher import Patcher
from spanloom.runtime.runtime import Runtime

_PARTS = (chains, prompts, models, embeddings, tools, retries, graphs, approvals)


def install(patcher: Patcher, runtime: Runtime) -> None:
    for part in _PARTS:
        part.install(patcher, runtime)


HOOKS = [install, *retrievers.HOOKS, *rerankers.HOOKS]
