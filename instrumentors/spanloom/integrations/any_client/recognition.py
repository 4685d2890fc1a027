"""Tells a request to a model from the application's other requests, by its path and the shape of its body."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from time import time_ns
from typing import Any, NamedTuple
from urllib.parse import unquote

from spanloom.extend import (
    Args,
    CallObserver,
    Embeddings,
    Endpoint,
    Inference,
    Kwargs,
    ModelRequest,
    OnReturn,
    Patcher,
    Runtime,
    current_operation,
    origin_of,
)
from spanloom.formats import ollama
from spanloom.formats.anthropic.messages import MESSAGES
from spanloom.formats.bedrock.converse import CONVERSE, CONVERSE_STREAM, model_named
from spanloom.formats.cohere import chat as cohere_chat
from spanloom.formats.embeddings import EMBEDDINGS
from spanloom.formats.gemini import embeddings as gemini_embeddings
from spanloom.formats.gemini.generate import GENERATE, GENERATE_STREAM
from spanloom.formats.members import Json, objs
from spanloom.formats.openai.chat import CHAT, COMPLETIONS
from spanloom.formats.openai.responses import RESPONSES
from spanloom.formats.rerank import RERANK


class _Route(NamedTuple):
    path: str
    members: str  # that the body must have
    endpoint: Endpoint
    provider: str | None  # whose format it is
    # Applications have such paths too. At an unknown host, the reply must be a stream or have this member.
    proof: bytes | None = None


# The first that fits wins.
_ROUTES = (
    _Route(r"(?:/deployments/([^/]+))?/(?:chat|agents)/completions", "messages", CHAT, "openai"),
    _Route("/completions", "model prompt", COMPLETIONS, "openai"),
    _Route("/responses", "model input", RESPONSES, "openai", b'"output"'),
    _Route("/messages", "model messages max_tokens", MESSAGES, "anthropic", b'"stop_reason"'),
    _Route("/api/chat", "model messages", ollama.CHAT, "ollama", b'"done"'),
    _Route("/api/generate", "model prompt", ollama.GENERATE, "ollama", b'"done"'),
    _Route("/api/embed", "model input", EMBEDDINGS, "ollama", b'"embedding'),
    _Route("/api/embeddings", "model prompt", EMBEDDINGS, "ollama", b'"embedding'),
    _Route("/deployments/([^/]+)/embeddings", "input", EMBEDDINGS, "azure.ai.openai"),
    _Route("/embeddings", "model input", EMBEDDINGS, "openai"),
    _Route("/rerank", "model query documents", RERANK, None),
    _Route("/v2/chat", "model messages", cohere_chat.CHAT_V2, "cohere", b'"finish_reason"'),
    _Route("/v[12]/embed", "model input_type", EMBEDDINGS, "cohere"),
    _Route("/([^/]+):generateContent", "contents", GENERATE, "gcp.gemini"),
    _Route("/([^/]+):streamGenerateContent", "contents", GENERATE_STREAM, "gcp.gemini"),
    _Route("/([^/]+):(?:embedContent|batchEmbedContents)", "", gemini_embeddings.EMBED, "gcp.gemini"),
    _Route("/model/(.+)/converse", "messages", CONVERSE, "aws.bedrock"),
    _Route("/model/(.+)/converse-stream", "messages", CONVERSE_STREAM, "aws.bedrock"),
    _Route("/models/(.+)/pipeline/feature-extraction", "inputs", EMBEDDINGS, "huggingface"),
)
_PATTERNS = [(re.compile(route.path + "$"), set(route.members.split()), route) for route in _ROUTES]
_PROVIDERS_BY_AGENT = {
    "mistral": "mistral",
    "ollama": "ollama",
    "voyage": "voyageai",
    "hf_hub": "huggingface",
}
# These clients have their own integrations. If one is switched off, another suite may be tracing its client.
_OWN_INTEGRATION = re.compile(r"(Async)?(Azure)?(OpenAI|Anthropic|Groq)\w*/Python|google-genai|cohere/")


def begin(runtime: Runtime, patcher: Patcher, client: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    return recognise(runtime, args[0] if args else kwargs["request"])


def recognise(runtime: Runtime, sent: Any, provider: str | None = None) -> CallObserver | None:
    """`sent` is a request of httpx or of requests. `provider` is that of the client, if it is known."""
    if ModelRequest.current() is not None:
        return None
    agent = str(sent.headers.get("user-agent", ""))
    # The Agents SDK gives its name to OpenAI's client, but also to LiteLLM's requests.
    if _OWN_INTEGRATION.match(agent) or (agent.startswith("Agents/") and "x-stainless-lang" in sent.headers):
        return None
    # A body that is a file or a generator is left unread.
    document = getattr(sent, "_content", None) or getattr(sent, "body", None)
    url = str(sent.url).partition("#")[0].partition("?")[0]
    body = CHAT.parse(document) if isinstance(document, (bytes, str)) else None
    if body is None or not all("role" in message for message in objs(body.get("messages"))[:1]):
        return None
    for pattern, needed, route in _PATTERNS:
        if needed <= body.keys() and (match := pattern.search(unquote(url))):
            named = (name for word, name in _PROVIDERS_BY_AGENT.items() if word in agent.lower())
            origin = origin_of(url, provider or next(named, None))
            model = (model_named(match[1]) if match.lastindex else None) or body.get("model")
            start = partial(_start, runtime, route, origin, model, body)
            is_sure = origin["provider"] or "anthropic-version" in sent.headers or _is_inside_model_call()
            if is_sure or route.proof is None:
                return start()
            return OnReturn(partial(_start_if_proven, route, route.proof, partial(start, time_ns())))
    return None


def _is_inside_model_call() -> bool:
    """Inside a framework's model call, a request needs no proof: it only fills in that span."""
    operation = current_operation()
    return operation is not None and isinstance(operation.record, (Inference, Embeddings))


def _start(
    runtime: Runtime, route: _Route, origin: Any, model: Any, body: Json, at: int | None = None
) -> ModelRequest | None:
    named = {**origin, "provider": origin["provider"] or route.provider}
    request = ModelRequest.start(runtime, route.endpoint, named, model, body, start_time=at)
    if request is not None:
        if not origin["provider"]:
            request.prefer_frameworks_provider()
        request.sending(body)
    return request


def _start_if_proven(route: _Route, proof: bytes, start: Callable[[], Any], response: Any) -> None:
    """Give a request its span only once the reply has shown that a model answered."""
    stream_type = "ndjson" if route.provider == "ollama" else "event-stream"
    is_stream = stream_type in response.headers.get("content-type", "")
    if (is_stream or proof in (getattr(response, "_content", None) or b"")) and (request := start()):
        request.returned(response)
