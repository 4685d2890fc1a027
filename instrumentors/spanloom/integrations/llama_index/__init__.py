"""LlamaIndex: engines, agents, workflows, models, retrievers, postprocessors and tools.

Methods are watched directly. A dispatcher handler would hear of every private method too, and can neither
follow a stream nor keep a span current while one is read.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from spanloom.integrations.llama_index import (
    engines,
    memory,
    models,
    prompts,
    retrieval,
    threads,
    tools,
    workflows,
)
from spanloom.patching.patcher import Patcher
from spanloom.runtime import failures
from spanloom.runtime.runtime import Runtime

_CORE = "llama_index.core"

# By base class, and then by the function that begins the watch. Each method also has an async twin.
_WATCHED: dict[str, dict[Any, tuple[str, ...]]] = {
    "base.base_query_engine:BaseQueryEngine": {engines.begin: ("query",)},
    "chat_engine.types:BaseChatEngine": {engines.begin: ("chat", "stream_chat")},
    "response_synthesizers.base:BaseSynthesizer": {engines.begin: ("synthesize",)},
    "base.llms.base:BaseLLM": {
        partial(models.begin_inference, "chat", False): ("chat",),
        partial(models.begin_inference, "chat", True): ("stream_chat",),
        partial(models.begin_inference, "text_completion", False): ("complete",),
        partial(models.begin_inference, "text_completion", True): ("stream_complete",),
        prompts.begin: ("predict", "stream"),
        prompts.begin_structured: ("structured_predict", "stream_structured_predict"),
    },
    "base.embeddings.base:BaseEmbedding": {
        models.begin_text_embeddings: (
            "get_query_embedding",
            "get_text_embedding",
            "get_text_embedding_batch",
        ),
        models.begin_embeddings: ("get_image_embedding", "get_image_embedding_batch"),
    },
    "tools.types:BaseTool": {tools.begin: ("call", "__call__")},
}

_CONTROL_FLOW = {
    "workflows.runtime.types.results.WaitingForEvent": failures.PAUSED,
    "workflows.errors.WorkflowCancelledByUser": failures.CANCELLED,
    f"{_CORE}.workflow.errors.WorkflowCancelledByUser": failures.CANCELLED,
}


def install(patcher: Patcher, runtime: Runtime) -> None:
    failures.CONTROL_FLOW.update(_CONTROL_FLOW)

    def observe_family(table: dict[Any, tuple[str, ...]], module: Any, name: str) -> None:
        methods = {
            method: partial(begin, runtime) for begin, names in table.items() for method in _with_async(names)
        }
        patcher.observe_subclasses(getattr(module, name), methods)

    for target, table in _WATCHED.items():
        patcher.resolve(f"{_CORE}.{target}", partial(observe_family, table))
    patcher.before(f"{_CORE}.chat_engine.types:StreamingAgentChatResponse.__post_init__", engines.follow_chat)
    for name in _with_async(["call_tool_with_selection"]):
        for module in ("tools.calling", "tools"):
            patcher.observe(f"{_CORE}.{module}:{name}", tools.begin_selection, optional=module == "tools")
    workflows.install(patcher, runtime)
    memory.install(patcher)
    threads.install(patcher)


def _with_async(names: Iterable[str]) -> list[str]:
    return [prefix + name for name in names for prefix in ("", "a")]


HOOKS = [install, *retrieval.HOOKS]
