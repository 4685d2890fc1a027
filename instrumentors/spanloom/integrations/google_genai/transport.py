"""Finds each request to a model. Models and interactions have separate HTTP clients in the SDK."""

from __future__ import annotations

from functools import partial
from time import time_ns
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.formats.gemini.embeddings import EMBED
from spanloom.formats.gemini.generate import GENERATE, GENERATE_STREAM
from spanloom.formats.gemini.interactions import INTERACTIONS
from spanloom.formats.members import Endpoint, obj, objs
from spanloom.http.hosts import origin_of
from spanloom.http.model_request import HEADERS, ModelRequest, current_call, failure_type, read_headers
from spanloom.http.stainless import Stainless
from spanloom.http.streams import Documents
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.values import loads

_GEMINI, _VERTEX = "gcp.gemini", "gcp.vertex_ai"
_API_CLIENT = "google.genai._api_client:BaseApiClient"
_GENERATED = "google.genai._gaos"
_REQUEST_PARAMETERS = ("http_method", "path", "request_dict", "http_options")
_VERBS = {
    "generateContent": GENERATE,
    "streamGenerateContent": GENERATE_STREAM,
    "embedContent": EMBED,
    "batchEmbedContents": EMBED,
}


def install(patcher: Patcher, runtime: Runtime) -> None:
    for method in ("request", "request_streamed", "async_request", "async_request_streamed"):
        patcher.observe(f"{_API_CLIENT}.{method}", partial(_begin_request, runtime))
    for method in ("_request_once", "_async_request_once"):
        patcher.observe(f"{_API_CLIENT}.{method}", _begin_try)

    begin = partial(_begin_interaction, runtime)
    patcher.observe(f"{_GENERATED}.basesdk:BaseSDK.do_request", begin, optional=True)
    patcher.observe(f"{_GENERATED}.basesdk:BaseSDK.do_request_async", begin, optional=True)
    patcher.observe(f"{_GENERATED}.basesdk:AsyncBaseSDK.do_request_async", begin, optional=True)
    patcher.before(f"{_GENERATED}.utils.retries:_get_sleep_interval", _note_pause, optional=True)
    patcher.before(f"{_GENERATED}._hooks.sdkhooks:SDKHooks.before_request", _note_try, optional=True)
    older = _OlderInteractions(runtime)
    patcher.on_import(f"{older.package}._base_client", lambda _: older.install(patcher))


def _begin_request(runtime: Runtime, client: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    given = dict(zip(_REQUEST_PARAMETERS, args, strict=False)) | kwargs
    resource, _, verb = given["path"].partition("?")[0].rpartition(":")
    endpoint = _VERBS.get(verb)
    # On Vertex AI, the same verb makes images.
    if verb == "predict" and any("content" in i for i in objs(given["request_dict"].get("instances"))[:1]):
        endpoint = EMBED
    if endpoint is None:
        return None
    base_url = obj(given.get("http_options")).get("base_url") or client._http_options.base_url
    origin = origin_of(base_url or "", _VERTEX if client.vertexai else _GEMINI)
    return _Request.start(runtime, endpoint, origin, resource.rpartition("/")[2])


class _Request(ModelRequest):
    """The SDK has three HTTP libraries, so the reply is read as the text that it makes of all three."""

    failure: tuple[str, int] | None = None  # the last try's error type, and when it ended
    _stream: Documents | None = None

    def yielded(self, item: Any) -> None:
        if not self.operation.observed:
            self._leave()
            return
        if self._stream is None:
            self._leave()
            self._stream = Documents(self.operation, self.endpoint)
            self._read_headers(item)
        self._stream.feed(item.body.encode(), self.asked_at)

    def returned(self, result: Any) -> None:
        if result is not None and self.operation.observed:
            guarded(self._read_headers, result)
            guarded(self.read_document, result.body)
        super().returned(result)

    def _read_headers(self, response: Any) -> None:
        for name, value in (response.headers or {}).items():
            if (raw := name.lower().encode()) in HEADERS:
                read_headers(self.operation.record, [(raw, value.encode("latin-1", "replace"))])


class _Try(CallObserver):
    def __init__(self, request: _Request) -> None:
        super().__init__(None)
        self._request = request

    def raised(self, error: BaseException) -> None:
        self._request.failure = failure_type(None, error), time_ns()


def _begin_try(client: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    request = current_call()
    if not isinstance(request, _Request):
        return None
    if request.failure is not None:
        request.operation.attempt_failed(*request.failure)
        request.failure = None
    request.sending((args[0] if args else kwargs["http_request"]).data)
    return _Try(request)


class _Interaction(ModelRequest):
    def returned(self, result: Any) -> None:
        guarded(self.received, result)
        super().returned(result)


def _begin_interaction(runtime: Runtime, sdk: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    if getattr(kwargs.get("hook_ctx"), "operation_id", None) != "CreateInteraction":
        return None
    request = kwargs["request"]
    body = obj(loads(request.content))
    provider = _VERTEX if "/projects/" in request.url.path else _GEMINI
    origin = origin_of(str(request.url).partition("?")[0], provider)
    call = _Interaction.start(runtime, INTERACTIONS, origin, body.get("model") or body.get("agent"))
    if call is not None:
        call.sending(body)
    return call


def _note_pause(_: Any, args: Args, kwargs: Kwargs) -> None:
    if (call := current_call()) is not None:
        call.retrying(None, args[0])


def _note_try(_: Any, args: Args, kwargs: Kwargs) -> None:
    if (call := current_call()) is not None:
        call.trying()


class _OlderInteractions(Stainless):
    """Stainless generated this client until early in version 2."""

    package = "google.genai._interactions"

    def endpoint_at(self, path: str) -> Endpoint | None:
        return INTERACTIONS if path.endswith("/interactions") else None

    def provider_of(self, client: Any) -> str:
        return _VERTEX if getattr(client, "_is_vertex", False) else _GEMINI
