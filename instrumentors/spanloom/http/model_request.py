"""One request of a model client, with its retries. Every provider's client goes this way."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

from opentelemetry.context import Context

from spanloom.diagnostics import guarded
from spanloom.formats.members import Endpoint
from spanloom.http.responses import observe_response
from spanloom.http.streams import PlainBody, ReplyStream, stream_of
from spanloom.patching.calls import CallObserver
from spanloom.patching.context import current
from spanloom.runtime.failures import type_name
from spanloom.runtime.operation import Layer, Operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import ModelCall

_CALL_KEY = "spanloom.http_call"
_BILLED_HEADER = b"x-litellm-response-cost"
_MAX_BILLED_USD = 1e9
FIRST_UNSUCCESSFUL = 300
# Those that are read. All but the first hold the request's id.
HEADERS = frozenset(
    (_BILLED_HEADER, b"x-request-id", b"request-id", b"x-amzn-requestid", b"x-debug-trace-id")
)


class ModelRequest(CallObserver):
    """Tell it of the request's body and of the httpx response. It ends when the reply has been read."""

    def __init__(self, operation: Operation[Any], endpoint: Endpoint) -> None:
        self.operation = operation
        self.endpoint = endpoint
        self.context = operation.context({_CALL_KEY: self})
        self.is_open = True
        self._response: Any = None  # one that arrived whole
        self._is_streaming = self._has_request = self._is_paused = False

    @classmethod
    def start(
        cls,
        runtime: Runtime,
        endpoint: Endpoint,
        origin: Mapping[str, Any],
        model: object,
        body: object = None,
    ) -> Self | None:
        record = endpoint.new_record(**origin)
        if isinstance(model, str) and model:
            record.request_model = model
        if isinstance(body, dict):
            runtime.identities.read_request(record, body)
        operation = runtime.start(record, layer=Layer.CLIENT)
        return None if operation is None else cls(operation, endpoint)

    @property
    def is_answered(self) -> bool:
        return self._is_streaming or self._response is not None

    def sending(self, body: object) -> None:
        """`body` is plain data, as it goes on the wire. Only the first try's is read."""
        if self.operation.observed and not self._has_request and isinstance(body, dict):
            self._has_request = True
            guarded(self.endpoint.read_request, self.operation.record, body, self.operation.wants_content)

    def received(self, response: Any) -> None:
        operation = self.operation
        if not operation.observed:
            return
        if hasattr(response, "_content") or response.status_code >= FIRST_UNSUCCESSFUL:
            self._response = response
            return
        self._response = None
        read_headers(operation.record, response.headers.raw)
        observe_response(response, self._reader(response))
        self._is_streaming = True

    def retrying(self, response: Any, error: BaseException | None) -> None:
        """A try has failed, with a response or without, and another follows."""
        self._response, self._is_paused = None, True
        self.operation.attempt_failed(failure_type(response, error))

    def trying(self) -> None:
        """The pause before a retry is over, if there was one."""
        if self._is_paused:
            self._is_paused = False
            self.operation.begin_attempt()

    def returned(self, result: Any) -> None:
        self._leave()
        if not self._is_streaming:
            self.operation.end()

    def raised(self, error: BaseException) -> None:
        self._leave()  # A reply that the SDK then fails to parse was still billed.
        if self.operation.observed and not self.operation.ended:
            headers = getattr(getattr(error, "response", None), "headers", None)
            guarded(read_headers, self.operation.record, getattr(headers, "raw", ()))
        self.operation.end(error)

    def _leave(self) -> None:
        self.is_open, self.context = False, None
        response, self._response = self._response, None
        if response is not None:
            guarded(self._read_whole, response)

    def _reader(self, response: Any) -> ReplyStream:
        if getattr(self.operation.record, "stream", None):
            return stream_of(response.headers.get("content-type", ""), self.operation, self.endpoint)
        return PlainBody(self.operation, self.endpoint)

    def _read_whole(self, response: Any) -> None:
        operation = self.operation
        record = operation.record
        read_headers(record, response.headers.raw)
        if response.status_code >= FIRST_UNSUCCESSFUL:
            record.error_type = str(response.status_code)
            if operation.wants_content and hasattr(response, "_content"):
                record.error_message = response._content.decode(errors="replace")
        elif getattr(record, "stream", None):
            self._reader(response).feed(response._content, operation.started)
        else:
            self.read_document(response._content)

    def read_document(self, document: str | bytes) -> None:
        if (reply := self.endpoint.parse(document)) is not None:
            self.endpoint.read_reply(self.operation.record, reply, self.operation.wants_content)


def current_call(*, even_if_over: bool = False) -> ModelRequest | None:
    """The traced request that a client is in the middle of."""
    call: Any = current().get(_CALL_KEY)
    return call if call is not None and (call.is_open or even_if_over) else None


def apart_from_current_call() -> CallObserver | None:
    """For a request that is not traced, so that its reply is not taken for that of one round it."""
    return None if current_call() is None else CallObserver(Context({**current(), _CALL_KEY: None}))


def failure_type(response: Any, error: BaseException | None) -> str:
    """The HTTP status of a failed try, or else the type of what it raised."""
    if response is None:
        response = getattr(error, "response", None)
    if status := getattr(response, "status_code", None) or getattr(response, "status", None):
        return str(status)
    return "_OTHER" if error is None else type_name(type(error))


def read_headers(record: ModelCall, headers: Iterable[tuple[bytes, bytes]]) -> None:
    for name, value in headers:
        if (name := name.lower()) not in HEADERS:
            continue
        if name != _BILLED_HEADER:
            record.provider_request_id = value.decode("latin-1") or None
            continue
        try:
            # LiteLLM sends zero for a stream, whose cost it does not know yet.
            record.billed_usd = amount if 0 < (amount := float(value)) < _MAX_BILLED_USD else None
        except ValueError:
            pass
