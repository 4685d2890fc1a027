"""Cohere's rerank, embed and chat APIs, in versions 1 and 2."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from spanloom.extend import (
    Args,
    Installer,
    Invocation,
    Kwargs,
    Listener,
    ModelRequest,
    Patcher,
    PoolJobs,
    Runtime,
    load_prices,
    observing,
    origin_of,
)
from spanloom.formats.cohere.chat import CHAT_V1, CHAT_V2
from spanloom.formats.embeddings import EMBEDDINGS
from spanloom.formats.members import UNMETERED, obj
from spanloom.formats.rerank import RERANK

_HTTP = "cohere.core.http_client"
_ENDPOINTS = {
    "v1/chat": CHAT_V1,
    "v2/chat": CHAT_V2,
    "v1/embed": EMBEDDINGS,
    "v2/embed": EMBEDDINGS,
    "v1/rerank": RERANK,
    "v2/rerank": RERANK,
    **dict.fromkeys(("v1/generate", "v1/classify", "v1/summarize"), UNMETERED),
}


def _begin(runtime: Runtime, client: Any, args: Args, kwargs: Kwargs) -> ModelRequest | None:
    endpoint = _ENDPOINTS.get(args[0] if args else kwargs.get("path", ""))
    if endpoint is None:
        return None
    if kwargs.get("retries"):  # A retry calls the method again.
        if (outer := ModelRequest.current()) is not None:
            outer.trying()
        return None
    origin, body = _origin(client, kwargs), obj(kwargs.get("json"))
    return ModelRequest.start(runtime, endpoint, origin, body.get("model"), body)


def _origin(client: Any, kwargs: Kwargs) -> Mapping[str, Any]:
    """The clients for AWS keep Cohere's URL, and send each request elsewhere from a hook."""
    for hook in getattr(client.httpx_client, "event_hooks", {}).get("request", ()):
        if getattr(hook, "__module__", None) == "cohere.aws_client":
            given = inspect.getclosurevars(hook).nonlocals
            service = "bedrock-runtime" if given["service"] == "bedrock" else "runtime.sagemaker"
            return origin_of(f"https://{service}.{given['aws_region']}.amazonaws.com", "aws.sagemaker")
    return origin_of(client.get_base_url(kwargs.get("base_url")), "cohere")


def _follow_streams(patcher: Patcher, runtime: Runtime) -> None:
    """`stream` is a context manager that `contextlib` made, so the generator inside it is followed."""

    def stream(wrapped: Any, client: Any, args: Args, kwargs: Kwargs) -> Any:
        manager = wrapped(*args, **kwargs)
        if hasattr(manager, "gen"):
            follow = observing(partial(_begin, runtime), inspect.unwrap(wrapped))
            manager.gen = follow(lambda *_, **__: manager.gen, client, args, kwargs)
        return manager

    for client in ("HttpClient", "AsyncHttpClient"):
        patcher.wrap(f"{_HTTP}:{client}.stream", stream)


def _note_body(request: ModelRequest, call: Invocation, result: Any) -> None:
    """`get_request_body` turns the caller's models and generators into the JSON that is sent."""
    request.sending(result[0])


def _note_retry(request: ModelRequest, call: Invocation) -> None:
    request.retrying(call.kwargs.get("response"), sys.exception())


HOOKS: list[Installer] = [
    Listener(
        f"{_HTTP}:{{,Async}}HttpClient.request",
        lambda call: _begin(call.runtime, call.instance, call.args, call.kwargs),
    ),
    _follow_streams,
    Listener(f"{_HTTP}:get_request_body", result=_note_body, within=ModelRequest.current),
    Listener(f"{_HTTP}:_retry_timeout", _note_retry, within=ModelRequest.current),
    Listener(f"{_HTTP}:_retry_timeout_from_retries", _note_retry, within=ModelRequest.current, optional=True),
    PoolJobs("cohere"),  # Version 1 embeds its batches on threads.
    load_prices,
]
