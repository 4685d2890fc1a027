"""Groq, Mistral and Voyage. Their SDKs are hooked to see retries, and requests sent through aiohttp."""

from __future__ import annotations

from spanloom.extend import (
    OPENAI_ENDPOINTS,
    CallObserver,
    Installer,
    Invocation,
    Listener,
    ModelRequest,
    Stainless,
    load_prices,
    note_unmetered,
    origin_of,
    speakeasy_retries,
)
from spanloom.formats.embeddings import EMBEDDINGS
from spanloom.formats.rerank import RERANK
from spanloom.integrations.any_client.recognition import recognise

_MISTRAL_UNTRACED = ("/ocr", "/conversations", "/audio/", "/moderations", "/classifications", "/batch/jobs")


def _begin_mistral(call: Invocation) -> CallObserver | None:
    sent = call.argument("request")
    if sent.method != "POST":
        return None
    if any(word in sent.url.path for word in _MISTRAL_UNTRACED):
        note_unmetered()
    return recognise(call.runtime, sent, "mistral")


def _begin_voyage(call: Invocation) -> ModelRequest | None:
    origin = origin_of(call.instance._params["base_url"] or "", "voyageai")
    endpoint = RERANK if call.method == "rerank" else EMBEDDINGS
    return ModelRequest.start(call.runtime, endpoint, origin, call.argument("model"))


def _begin_voyage_try(request: ModelRequest, call: Invocation) -> None:
    request.trying()
    request.sending(call.argument("params"))


def _note_voyage_reply(request: ModelRequest, call: Invocation, result: object) -> None:
    request.received_document(call.argument("rbody"), call.argument("rheaders"))


GROQ: list[Installer] = [Stainless("groq", OPENAI_ENDPOINTS, prefix="/openai/v1")]
MISTRAL: list[Installer] = [
    Listener("mistralai.client.basesdk:BaseSDK.do_request{,_async}", _begin_mistral),
    *speakeasy_retries("mistralai.client"),
    load_prices,
]
_REQUESTOR = "voyageai.api_resources.api_requestor:APIRequestor"
VOYAGE: list[Installer] = [
    Listener("voyageai:{,Async}Client.{embed,contextualized_embed,multimodal_embed,rerank}", _begin_voyage),
    Listener(
        f"{_REQUESTOR}.{{,a}}request",
        _begin_voyage_try,
        error=lambda request, _, error: request.try_failed(error),
        within=ModelRequest.current,
    ),
    Listener(
        f"{_REQUESTOR}._interpret_response_line", result=_note_voyage_reply, within=ModelRequest.current
    ),
    load_prices,
]
