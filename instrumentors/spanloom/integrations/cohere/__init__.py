"""Cohere's rerank, embed and chat APIs, in versions 1 and 2."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import wrapt
from opentelemetry.context import attach, detach, get_current

from spanloom.diagnostics import guarded
from spanloom.formats.cohere.chat import CHAT_V1, CHAT_V2
from spanloom.formats.cohere.search import EMBED, RERANK, RERANK_FOR_FRAMEWORK
from spanloom.formats.members import obj
from spanloom.http.hosts import origin_of
from spanloom.http.model_request import ModelRequest, current_call
from spanloom.patching.calls import Args, Begin, CallObserver, Kwargs, observing
from spanloom.patching.patcher import Patcher
from spanloom.runtime.cost import load_price_list
from spanloom.runtime.runtime import Runtime

_HTTP = "cohere.core.http_client"
_ENDPOINTS = {
    "v1/chat": CHAT_V1,
    "v2/chat": CHAT_V2,
    "v1/embed": EMBED,
    "v2/embed": EMBED,
    "v1/rerank": RERANK,
    "v2/rerank": RERANK,
}


def install(patcher: Patcher, runtime: Runtime) -> None:
    begin = partial(_begin, runtime)
    for client in ("HttpClient", "AsyncHttpClient"):
        patcher.observe(f"{_HTTP}:{client}.request", begin)
        patcher.wrap(f"{_HTTP}:{client}.stream", partial(_watch_manager, begin))
    patcher.observe(f"{_HTTP}:get_request_body", _begin_body)
    patcher.before(f"{_HTTP}:_retry_timeout", _note_retry)
    patcher.before(f"{_HTTP}:_retry_timeout_from_retries", _note_retry, optional=True)
    patcher.before("cohere.client:Client.embed", _carry_context_to_batches)
    load_price_list()


class _Request(ModelRequest):
    """The client hands a failed response back, and raises only further up."""

    def yielded(self, item: Any) -> None:
        self.received(item)
        self.context = None

    def returned(self, result: Any) -> None:
        if result is not None:
            guarded(self.received, result)
        super().returned(result)


def _begin(runtime: Runtime, client: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    endpoint = _ENDPOINTS.get(args[0] if args else kwargs.get("path", ""))
    if endpoint is None:
        return None
    if kwargs.get("retries"):  # A retry calls the method again.
        if (outer := current_call()) is not None:
            outer.trying()
        return None
    origin = origin_of(client.get_base_url(kwargs.get("base_url")), "cohere")
    call = _Request.start(runtime, endpoint, origin, obj(kwargs.get("json")).get("model"))
    if call is not None and endpoint is RERANK and call.operation.is_merged:
        call.endpoint = RERANK_FOR_FRAMEWORK
    return call


def _watch_manager(begin: Begin, wrapped: Any, client: Any, args: Args, kwargs: Kwargs) -> Any:
    """Follows the generator inside a context manager that `contextlib` made."""
    manager = wrapped(*args, **kwargs)
    if hasattr(manager, "gen"):
        observer = observing(begin, inspect.unwrap(wrapped))
        manager.gen = observer(lambda *_, **__: manager.gen, client, args, kwargs)
    return manager


class _Body(CallObserver):
    def __init__(self, call: ModelRequest) -> None:
        super().__init__(None)
        self._call = call

    def returned(self, result: Any) -> None:
        self._call.sending(result[0])


def _begin_body(_: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    """This function turns the caller's models and generators into the JSON that is sent."""
    call = current_call()
    return None if call is None else _Body(call)


def _note_retry(_: Any, args: Args, kwargs: Kwargs) -> None:
    if (call := current_call()) is not None:
        call.retrying(kwargs.get("response"), sys.exception())


class _ContextualExecutor(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def map(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
        context = get_current()

        def run(*items: Any) -> Any:
            token = attach(context)
            try:
                return function(*items)
            finally:
                detach(token)

        results: Iterator[Any] = self.__wrapped__.map(run, *args, **kwargs)
        return results


def _carry_context_to_batches(client: Any, args: Args, kwargs: Kwargs) -> None:
    """Version 1 embeds on a thread pool, where each batch would start a trace of its own."""
    if type(client._executor) is not _ContextualExecutor:
        client._executor = _ContextualExecutor(client._executor)


HOOKS = [install]
