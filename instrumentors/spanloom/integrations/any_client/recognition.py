"""Tells a request to a model from the application's other requests, by its path and the shape of its body."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from time import time_ns
from typing import Any
from urllib.parse import unquote

from spanloom.extend import (
    Args,
    CallObserver,
    Embeddings,
    Endpoint,
    Inference,
    Kwargs,
    ModelRequest,
    Patcher,
    Runtime,
    current_operation,
    origin_of,
)
from spanloom.formats import ollama
from spanloom.formats.anthropic.messages import MESSAGES
from spanloom.formats.bedrock.converse import CONVERSE, CONVERSE_STREAM, model_named
from spanloom.formats.cohere import chat as cohere_chat
from spanloom.formats.cohere import search as cohere_search
from spanloom.formats.gemini import embeddings as gemini_embeddings
from spanloom.formats.gemini.generate import GENERATE, GENERATE_STREAM
from spanloom.formats.members import Json, objs
from spanloom.formats.openai.chat import CHAT, COMPLETIONS
from spanloom.formats.openai.embeddings import EMBEDDINGS
from spanloom.formats.openai.responses import RESPONSES
from spanloom.formats.rerank import RERANK

# Hugging Face's embeddings come as a bare list, with no counts.
_FEATURES = Endpoint(
    Embeddings,
    lambda record, body, content: EMBEDDINGS.read_request(record, {"input": body["inputs"]}, content),
    lambda *_: None,
    decode=lambda _: None,
)
# The path, the members that the body must have, the format, and whose format it is. The first that fits wins.
_ROUTES: list[tuple[str, str, Endpoint, str | None]] = [
    (r"(?:/deployments/([^/]+))?/(?:chat|agents)/completions", "messages", CHAT, "openai"),
    ("/completions", "model prompt", COMPLETIONS, "openai"),
    ("/responses", "model input", RESPONSES, "openai"),
    ("/messages", "model messages max_tokens", MESSAGES, "anthropic"),
    ("/api/chat", "model messages", ollama.CHAT, "ollama"),
    ("/api/generate", "model prompt", ollama.GENERATE, "ollama"),
    ("/api/embed", "model input", ollama.EMBED, "ollama"),
    ("/api/embeddings", "model prompt", ollama.EMBED, "ollama"),
    ("/deployments/([^/]+)/embeddings", "input", EMBEDDINGS, "azure.ai.openai"),
    ("/embeddings", "model input", EMBEDDINGS, "openai"),
    ("/rerank", "model query documents", RERANK, None),
    ("/v2/chat", "model messages", cohere_chat.CHAT_V2, "cohere"),
    ("/v[12]/embed", "model input_type", cohere_search.EMBED, "cohere"),
    ("/([^/]+):generateContent", "contents", GENERATE, "gcp.gemini"),
    ("/([^/]+):streamGenerateContent", "contents", GENERATE_STREAM, "gcp.gemini"),
    ("/([^/]+):(?:embedContent|batchEmbedContents)", "", gemini_embeddings.EMBED, "gcp.gemini"),
    ("/model/(.+)/converse", "messages", CONVERSE, "aws.bedrock"),
    ("/model/(.+)/converse-stream", "messages", CONVERSE_STREAM, "aws.bedrock"),
    ("/models/(.+)/pipeline/feature-extraction", "inputs", _FEATURES, "huggingface"),
]
_PATTERNS = [
    (re.compile(path + "$"), set(needed.split()), endpoint, by) for path, needed, endpoint, by in _ROUTES
]
# Applications have such paths too. At an unknown host the reply must have this type, or this member.
_PROOFS = {
    MESSAGES: ("event-stream", b'"stop_reason"'),
    RESPONSES: ("event-stream", b'"output"'),
    cohere_chat.CHAT_V2: ("event-stream", b'"finish_reason"'),
    **dict.fromkeys((ollama.CHAT, ollama.GENERATE), ("ndjson", b'"done"')),
    ollama.EMBED: ("ndjson", b'"embedding'),
}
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
    for pattern, needed, endpoint, usual_provider in _PATTERNS:
        if needed <= body.keys() and (match := pattern.search(unquote(url))):
            named = (name for word, name in _PROVIDERS_BY_AGENT.items() if word in agent.lower())
            origin = origin_of(url, provider or next(named, None))
            model = (model_named(match[1]) if match.lastindex else None) or body.get("model")
            start = partial(_start, runtime, endpoint, origin, usual_provider, model, body)
            is_sure = origin["provider"] or "anthropic-version" in sent.headers or _is_inside_model_call()
            return start() if is_sure or endpoint not in _PROOFS else _Unproven(start, *_PROOFS[endpoint])
    return None


def _is_inside_model_call() -> bool:
    """Inside a framework's model call, a request needs no proof: it only fills in that span."""
    operation = current_operation()
    return operation is not None and isinstance(operation.record, (Inference, Embeddings))


def _start(
    runtime: Runtime,
    endpoint: Endpoint,
    origin: Any,
    guess: Any,
    model: Any,
    body: Json,
    at: int | None = None,
) -> ModelRequest | None:
    request = ModelRequest.start(
        runtime, endpoint, {**origin, "provider": origin["provider"] or guess}, model, body, start_time=at
    )
    if request is not None:
        if not origin["provider"]:
            request.prefer_frameworks_provider()
        request.sending(body)
    return request


class _Unproven(CallObserver):
    """A request that gets its span only once the reply has shown that a model answered."""

    def __init__(self, start: Callable[[int], ModelRequest | None], content_type: str, member: bytes) -> None:
        super().__init__(None)
        self._start, self._content_type, self._member = start, content_type, member
        self._sent_at = time_ns()

    def returned(self, result: Any) -> None:
        is_stream = self._content_type in result.headers.get("content-type", "")
        is_proven = is_stream or self._member in (getattr(result, "_content", None) or b"")
        if is_proven and (request := self._start(self._sent_at)) is not None:
            request.returned(result)
