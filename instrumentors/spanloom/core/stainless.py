"""Traces the clients that Stainless generates, as OpenAI's and Anthropic's are, at their narrowest point."""

from __future__ import annotations

import sys
from typing import Any

from opentelemetry.context import get_current

from spanloom.core.cost import load_price_list
from spanloom.core.failures import type_name
from spanloom.core.hosts import provider_at
from spanloom.core.operation import Operation
from spanloom.core.patcher import Patcher
from spanloom.core.streams import EventStream, PlainBody, ReplyStream, observe_response
from spanloom.core.tracing import Tracing
from spanloom.core.watch import Args, Kwargs, Watch
from spanloom.core.wire import Endpoint
from spanloom.diagnostics import guarded
from spanloom_conventions.records import ModelCall
from spanloom_conventions.values import loads

_CALL_KEY = "spanloom.http_call"
_DEFAULT_PORTS = {"https": 443, "http": 80}
_MAX_ORIGINS = 256
_BILLED_HEADER = b"x-litellm-response-cost"
_REQUEST_ID_HEADERS = (b"x-request-id", b"request-id")


class Stainless:
    """Subclass it for an SDK, with its endpoints and its provider."""

    package: str
    endpoints: dict[str, Endpoint]  # by the path that the SDK posts to

    def __init__(self, tracing: Tracing) -> None:
        self.tracing = tracing
        self._origins: dict[tuple[type, int], tuple[Any, dict[str, Any]]] = {}

    def endpoint_at(self, path: str) -> Endpoint | None:
        return self.endpoints.get(path)

    def provider_of(self, client: Any) -> str:
        """The provider when the host does not tell."""
        return self.package

    def open_stream(self, operation: Operation[Any], endpoint: Endpoint, response: Any) -> ReplyStream:
        return EventStream(operation, endpoint)

    def install(self, patcher: Patcher) -> None:
        for client in ("SyncAPIClient", "AsyncAPIClient"):
            base = f"{self.package}._base_client:{client}"
            patcher.watch(f"{base}.request", self._begin)
            patcher.before(f"{base}._process_response", _note_response)
            patcher.watch(f"{base}._sleep_for_retry", _note_retry, optional=True)
        load_price_list()

    def _begin(self, client: Any, args: Args, kwargs: Kwargs) -> Watch | None:
        options = args[1] if len(args) > 1 else kwargs["options"]
        endpoint = self.endpoint_at(options.url)
        body = options.json_data
        if endpoint is None or not isinstance(body, dict):
            return None
        if options.extra_json:
            body = {**body, **options.extra_json}
        record = endpoint.new_record()
        vars(record).update(self._origin(client))
        if isinstance(model := body.get("model"), str):
            record.request_model = model
        operation = self.tracing.request(record)
        if operation is None:
            return None
        if operation.observed:
            guarded(endpoint.read_request, record, body, operation.wants_content)
        return Call(self, operation, endpoint)

    def _origin(self, client: Any) -> dict[str, Any]:
        url = client._base_url
        key = type(client), id(url)
        if (known := self._origins.get(key)) is None:
            if len(self._origins) >= _MAX_ORIGINS:
                self._origins.clear()
            fields = {
                "provider": provider_at(url.host, url.port) or self.provider_of(client),
                "server_address": url.host,
                "server_port": url.port or _DEFAULT_PORTS.get(url.scheme),
            }
            # The URL is kept so that no other can take its id.
            known = self._origins[key] = url, fields
        return known[1]


class Call(Watch):
    """One request to the SDK, with its retries."""

    response: Any = None

    def __init__(self, sdk: Stainless, operation: Operation[Any], endpoint: Endpoint) -> None:
        self.sdk = sdk
        self.operation = operation
        self.endpoint = endpoint
        self.context = operation.context({_CALL_KEY: self})

    def returned(self, result: Any) -> None:
        self.context = None
        response, operation = self.response, self.operation
        if response is None or not operation.observed:
            operation.end()
        elif hasattr(response, "_content"):
            guarded(self._read_whole)
            operation.end()
        else:
            self.response = None
            guarded(_read_headers, operation.record, response)
            observe_response(response, self._reader(response))

    def raised(self, error: BaseException) -> None:
        self.context = None
        if self.operation.observed:
            # A reply that the SDK then fails to parse was still billed.
            if hasattr(self.response, "_content"):
                guarded(self._read_whole)
            elif hasattr(response := getattr(error, "response", None), "headers"):
                guarded(_read_headers, self.operation.record, response)
        self.operation.end(error)

    def _reader(self, response: Any) -> ReplyStream:
        if self.endpoint.new_assembler is not None and getattr(self.operation.record, "stream", None):
            return self.sdk.open_stream(self.operation, self.endpoint, response)
        return PlainBody(self.operation, self.endpoint)

    def _read_whole(self) -> None:
        response, operation = self.response, self.operation
        self.response = None
        _read_headers(operation.record, response)
        if getattr(operation.record, "stream", None):
            self._reader(response).feed(response._content, operation.started)
            return
        try:
            reply = (self.endpoint.decode or loads)(response._content)
        except ValueError:
            return
        if type(reply) is dict:
            self.endpoint.read_reply(operation.record, reply, operation.wants_content)


def current_call() -> Call | None:
    """The traced request that the SDK is in the middle of."""
    call: Any = get_current().get(_CALL_KEY)
    return call if call is not None and call.context is not None else None


def _note_response(client: Any, args: Args, kwargs: Kwargs) -> None:
    if (call := current_call()) is not None:
        call.response = kwargs["response"]


class _Pause(Watch):
    def __init__(self, operation: Operation[Any]) -> None:
        super().__init__(None)
        self._operation = operation

    def returned(self, result: Any) -> None:
        self._operation.begin_attempt()


def _note_retry(client: Any, args: Args, kwargs: Kwargs) -> Watch | None:
    """The SDK sleeps while it handles the failure, so this hook costs a call that succeeds nothing."""
    call, error = current_call(), sys.exception()
    if call is None:
        return None
    status = getattr(getattr(error, "response", None), "status_code", None)
    call.operation.attempt_failed(str(status) if status else type_name(type(error)) if error else "_OTHER")
    return _Pause(call.operation)


def _read_headers(record: ModelCall, response: Any) -> None:
    for name, value in response.headers.raw:
        name = name.lower()
        if name in _REQUEST_ID_HEADERS:
            record.provider_request_id = value.decode("latin-1")
        elif name == _BILLED_HEADER:
            try:
                # LiteLLM sends zero for a stream, whose cost it does not know yet.
                record.billed_usd = amount if 0 < (amount := float(value)) < 1e9 else None
            except ValueError:
                pass
