"""Parts for LlamaIndex applications. The local ones need nothing but `llama-index-core`."""

import asyncio
from typing import Any

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import CompletionResponse, CustomLLM, LLMMetadata
from llama_index.core.llms.callbacks import llm_completion_callback
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import TextNode
from opentelemetry import trace

from tests.support import openai_replies as replies
from tests.support.http import httpx_of
from tests.support.modes import done

TEXTS = {"rain": "Rain in Oslo.", "sun": "Sun in Rome.", "fog": "Fog in Lima."}
RAW = {"usage": {"prompt_tokens": 23, "completion_tokens": 7}}
VECTORS = {"rain": [1.0, 0.0], "sun": [0.6, 0.8], "fog": [0.0, 1.0]}


async def call(component, method, is_async, *args, **kwargs):
    return await done(getattr(component, "a" * is_async + method)(*args, **kwargs))


async def before_end():
    """Let a workflow's tasks finish."""
    others = asyncio.all_tasks() - {asyncio.current_task()}
    if others:
        await asyncio.wait(others, timeout=2)


def error_of(span):
    """The error's type, which a span must have exactly when its status is ERROR."""
    assert ("error.type" in span.attributes) == (span.status.status_code is trace.StatusCode.ERROR)
    return span.attributes.get("error.type")


def endings(telemetry):
    return {
        span.name: span.attributes.get("spanloom.ended_early") or error_of(span) for span in telemetry.spans
    }


class LocalModel(CustomLLM):
    """A completion model with no SDK. `work` runs when it is asked, and before each piece of a stream."""

    temperature: float = 0.5
    api_key: str = "plum-gravel-7291"
    raw: Any = RAW
    work: Any = None

    @property
    def metadata(self):
        return LLMMetadata(model_name="local")

    @llm_completion_callback()
    def complete(self, prompt, formatted=False, **kwargs):
        if self.work:
            self.work()
        return CompletionResponse(text="Sunny.", raw=self.raw)

    @llm_completion_callback()
    def stream_complete(self, prompt, formatted=False, **kwargs):
        for text, delta, raw in (("Sun", "Sun", None), ("Sunny.", "ny.", self.raw)):
            if self.work:
                self.work()
            yield CompletionResponse(text=text, delta=delta, raw=raw)


class LocalEmbedding(BaseEmbedding):
    model_name: str = "local-vectors"

    def _get_query_embedding(self, query):
        return [1.0, 0.0]

    async def _aget_query_embedding(self, query):
        return self.get_query_embedding(query)

    def _get_text_embedding(self, text):
        return [0.0, 1.0]


class Reverser(BaseNodePostprocessor):
    """Overwrites scores in place, as real rerankers do."""

    model: str = "reverser-1"
    top_n: int = 1

    def _postprocess_nodes(self, nodes, query_bundle=None):
        for position, node in enumerate(nodes):
            node.score = position + 5.0
        return nodes[::-1][: self.top_n]


def weather_index(name="weather"):
    nodes = [
        TextNode(id_=key, text=text, embedding=VECTORS[key], metadata={"version": 3, "team": "north"})
        for key, text in TEXTS.items()
    ]
    index = VectorStoreIndex(nodes, embed_model=LocalEmbedding())
    if name:
        index.set_index_id(name)
    return index


def _openai_options(script):
    httpx = httpx_of("openai")
    clients = {"http_client": script.client(httpx), "async_http_client": script.client(httpx, True)}
    return clients | {"api_base": replies.BASE_URL, "api_key": "test-key", "max_retries": 0}


def openai_model(script):
    return pytest.importorskip("llama_index.llms.openai").OpenAI(replies.MODEL, **_openai_options(script))


def openai_embedding(script, **options):
    module = pytest.importorskip("llama_index.embeddings.openai")
    return module.OpenAIEmbedding(model="text-embedding-3-small", **_openai_options(script), **options)
