"""Finds each request to a model. Models and interactions have separate HTTP clients in the SDK."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from spanloom.extend import (
    Endpoint,
    Installer,
    Invocation,
    Listener,
    ModelRequest,
    Stainless,
    after_import,
    guarded,
    load_prices,
    note_unmetered,
    origin_of,
    speakeasy_retries,
)
from spanloom.formats.gemini.embeddings import EMBED
from spanloom.formats.gemini.generate import GENERATE, GENERATE_STREAM
from spanloom.formats.gemini.interactions import INTERACTIONS, INTERACTIONS_FETCH
from spanloom.formats.members import UNMETERED, obj, objs

_GEMINI, _VERTEX = "gcp.gemini", "gcp.vertex_ai"
_API_CLIENT = "google.genai._api_client:BaseApiClient"
_GENERATED = "google.genai._gaos"
_STAINLESS = "google.genai._interactions"
_REQUEST_PARAMETERS = ("http_method", "path", "request_dict", "http_options")
_VERBS = {
    "generateContent": GENERATE,
    "streamGenerateContent": GENERATE_STREAM,
    "embedContent": EMBED,
    "batchEmbedContents": EMBED,
    # Images, videos, batches, and caches, which are billed by the hour.
    **dict.fromkeys(
        ("predict", "predictLongRunning", "batchGenerateContent", "asyncBatchEmbedContent"), UNMETERED
    ),
    **dict.fromkeys(("batchPredictionJobs", "cachedContents"), UNMETERED),
}
_FETCHES = ("getInteractionById", "cancelInteractionById")


def _begin_request(call: Invocation) -> ModelRequest | None:
    given, client = dict(zip(_REQUEST_PARAMETERS, call.args, strict=False)) | call.kwargs, call.instance
    resource, _, verb = given["path"].partition("?")[0].rpartition(":")
    endpoint, body = _VERBS.get(verb), given["request_dict"]
    # On Vertex AI, the same verb makes images.
    if verb == "predict" and any("content" in item for item in objs(body.get("instances"))[:1]):
        endpoint = EMBED
    if endpoint is None or given["http_method"].lower() != "post":
        return None
    base_url = obj(given.get("http_options")).get("base_url") or client._http_options.base_url
    origin = origin_of(base_url or "", _VERTEX if client.vertexai else _GEMINI)
    return _Request.start(call.runtime, endpoint, origin, resource.rpartition("/")[2], body)


class _Request(ModelRequest):
    """The SDK has three HTTP libraries, so the reply is read as the text that it makes of all three."""

    def yielded(self, item: Any) -> None:
        self.received_event(item.body.encode(), item.headers)

    def returned(self, result: Any) -> None:
        if result is not None:
            guarded(self.received_document, result.body, result.headers, may_wait=True)
        super().returned(result)


def _current_request() -> _Request | None:
    return request if isinstance(request := ModelRequest.current(), _Request) else None


def _note_try(request: _Request, call: Invocation) -> None:
    request.trying()
    request.sending(call.argument("http_request").data)


def _begin_interaction(call: Invocation) -> ModelRequest | None:
    if getattr(call.kwargs.get("hook_ctx"), "operation_id", None) != "CreateInteraction":
        return None
    sent = call.kwargs["request"]
    body = INTERACTIONS.parse(sent.content) or {}
    model = body.get("model") or body.get("agent")
    request = ModelRequest.start(call.runtime, INTERACTIONS, _origin(sent.url), model, body)
    if request is not None:
        request.sending(body)
    return request


def _note_fetch(call: Invocation, response: Any) -> None:
    if getattr(call.kwargs.get("hook_ctx"), "operation_id", None) in _FETCHES:
        ModelRequest.fetched(call.runtime, INTERACTIONS_FETCH, _origin(call.kwargs["request"].url), response)


def _origin(url: Any) -> Mapping[str, Any]:
    return origin_of(
        f"{url.scheme}://{url.netloc.decode()}", _VERTEX if "/projects/" in url.path else _GEMINI
    )


class _OlderInteractions(Stainless):
    """Stainless generated this client until early in version 2."""

    def endpoint_at(self, path: str) -> Endpoint | None:
        if path.endswith("/interactions"):
            return INTERACTIONS
        return INTERACTIONS_FETCH if "/interactions/" in path else None

    def provider_of(self, client: Any) -> str:
        return _VERTEX if getattr(client, "_is_vertex", False) else _GEMINI


HOOKS: list[Installer] = [
    Listener(f"{_API_CLIENT}.{{,async_}}request{{,_streamed}}", _begin_request),
    Listener(
        f"{_API_CLIENT}._{{,async_}}request_once",
        _note_try,
        error=lambda request, _, error: request.try_failed(error),
        within=_current_request,
    ),
    Listener(
        f"{_GENERATED}.basesdk:{{BaseSDK.do_request,BaseSDK.do_request_async,AsyncBaseSDK.do_request_async}}",
        _begin_interaction,
        result=_note_fetch,
        optional=True,
    ),
    *speakeasy_retries(_GENERATED, optional=True),
    after_import(f"{_STAINLESS}._base_client", _OlderInteractions(_STAINLESS, {})),
    Listener("google.genai.live:AsyncSession.receive", note_unmetered, optional=True),
    load_prices,
]
