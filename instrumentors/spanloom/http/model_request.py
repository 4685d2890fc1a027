"""One request of a model client, with its retries. Every provider's client goes this way."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import partial
from time import time_ns
from typing import Any, Self

from opentelemetry.context import Context

from spanloom.diagnostics import guarded
from spanloom.formats.members import UNMETERED, Endpoint
from spanloom.http import background
from spanloom.http.hosts import provider_at
from spanloom.http.responses import observe_response
from spanloom.http.streams import Documents, MediaBody, PlainBody, ReplyStream, read_reply, stream_of
from spanloom.patching.calls import CallObserver
from spanloom.patching.context import current
from spanloom.privacy.foreign import errors
from spanloom.runtime import fates, price_list, prompt_versions
from spanloom.runtime.failures import type_name
from spanloom.runtime.operation import Layer, Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom.runtime.totals import totals_of
from spanloom_conventions.model.records import Inference, ModelCall, Rerank

FIRST_UNSUCCESSFUL = 300
_REQUEST_KEY = "spanloom.model_request"
_BILLED_HEADER = b"x-litellm-response-cost"
_ID_HEADERS = frozenset((b"x-request-id", b"request-id", b"x-amzn-requestid", b"x-debug-trace-id"))
# A reply with tool calls, in any format. The tools that run next need their ids.
_TOOL_CALLS = r'"(?:tool_calls":\s*\[|tool_use"|toolUse"|functionCall"|\w++(?<=_call)"(?!:\s*null))'
_HAS_TOOL_CALLS: dict[type, Any] = {str: re.compile(_TOOL_CALLS), bytes: re.compile(_TOOL_CALLS.encode())}
_MAX_UNREAD = 256 * 1024  # A larger reply is read at once, so that the finishing queue stays small.
_MAX_BILLED_USD = 1e9


def load_prices(patcher: object, runtime: object) -> None:
    """An entry of a model client's `hooks`, so that its first request does not wait for the price list."""
    price_list.load()


def note_unmetered(call: object = None) -> None:
    """Mark the turn's cost as partial, for work that is billed but not traced. It fits a `Listener`."""
    if (operation := current_operation()) is not None:
        totals_of(operation).cost_partial = True


class ModelRequest(CallObserver):
    """Return one from a `Listener`'s `before`, then tell it of the request's body and of the reply.

    It notices an HTTP response that the method returns or yields. It ends when the reply has been read.
    """

    def __init__(self, operation: Operation[Any], endpoint: Endpoint) -> None:
        self.operation = operation
        self.endpoint = endpoint
        self.context = operation.context({_REQUEST_KEY: self})
        self.is_open = True
        self._response: Any = None  # one that arrived whole
        self._events: ReplyStream | None = None
        self._failure: tuple[str, int] | None = None  # the last try's error type, and when it ended
        self._is_streaming = self._has_request = self._is_paused = False

    @classmethod
    def start(
        cls,
        runtime: Runtime,
        endpoint: Endpoint,
        origin: Mapping[str, Any],
        model: object,
        body: object = None,
        *,
        start_time: int | None = None,
    ) -> Self | None:
        """`origin` comes from `origin_of`. `body` is read here only for the user, tenant and conversation."""
        if endpoint is UNMETERED:
            note_unmetered()
            return None
        record = endpoint.new_record(**origin)
        if isinstance(model, str) and model:
            record.request_model = model
        if isinstance(body, dict):
            runtime.identities.read_request(record, body)
        if (operation := runtime.start(record, layer=Layer.CLIENT, start_time=start_time)) is None:
            return None
        request, above = cls(operation, endpoint), operation.parent
        # A router uses one vendor's client for many providers, and knows better whom it calls.
        is_routed = above is not None and getattr(above.call, "knows_provider", False)
        if is_routed and provider_at(record.server_address or "", record.server_port) is None:
            request.prefer_frameworks_provider()
        return request

    @classmethod
    def fetched(cls, runtime: Runtime, endpoint: Endpoint, origin: Mapping[str, Any], response: Any) -> None:
        """An httpx response with the state of a background request. Polls that bring no news get no span."""
        if response.status_code >= FIRST_UNSUCCESSFUL:
            return
        record = endpoint.new_record(**origin, fetched=True)
        if "event-stream" in response.headers.get("content-type", ""):
            record.stream = True
        elif hasattr(response, "_content"):
            preview = endpoint.new_record()
            endpoint.read_reply(preview, endpoint.parse(response._content) or {}, False)
            if not background.is_news(preview):
                return
            record.request_model = preview.response_model
        if (operation := runtime.start(record, layer=Layer.CLIENT)) is not None:
            cls(operation, endpoint).returned(response)

    @staticmethod
    def current(*, even_if_over: bool = False) -> ModelRequest | None:
        """The traced request that a client is in the middle of."""
        request: Any = current().get(_REQUEST_KEY)
        return request if request is not None and (request.is_open or even_if_over) else None

    @classmethod
    def hide_current(cls) -> CallObserver | None:
        """Hide the current request from an untraced one inside it, so their responses are not confused."""
        return None if cls.current() is None else CallObserver(Context({**current(), _REQUEST_KEY: None}))

    @property
    def is_answered(self) -> bool:
        return self._is_streaming or self._response is not None

    def prefer_frameworks_provider(self) -> None:
        """The provider's name is only a guess, so it gives way to that of the framework above."""
        operation = self.operation
        if operation.is_merged and operation.parent is not None and operation.parent.record.provider:
            operation.record.provider = None

    def sending(self, body: object) -> None:
        """`body` is plain data, as it goes on the wire. Only the first try's is read."""
        if self.operation.observed and not self._has_request and isinstance(body, dict):
            self._has_request = True
            guarded(self.endpoint.read_request, self.operation.record, body, self.operation.wants_content)
            guarded(prompt_versions.read_request, self.operation, body)
            guarded(fates.read_request, self.operation, body)

    def received(self, response: Any) -> None:
        """A response of httpx or requests, whose body the application may not have read yet."""
        operation = self.operation
        if not operation.observed:
            return
        if _is_read(response) or response.status_code >= FIRST_UNSUCCESSFUL:
            self._response = response
            return
        self._response = None
        _read_headers(operation.record, _raw_headers(response))
        observe_response(response, self._reader(response))
        self._is_streaming = True

    def received_document(
        self, document: str | bytes, headers: Mapping[str, str] | None = None, *, may_wait: bool = False
    ) -> None:
        """The whole reply as JSON text. With `may_wait`, it can be read when the operation is finished."""
        operation = self.operation
        if operation.observed:
            if headers:
                _read_headers(operation.record, _encoded(headers))
            read = partial(_read_document, operation, self.endpoint, document)
            if may_wait and len(document) <= _MAX_UNREAD and not _is_needed_now(operation, document):
                operation.before_finish = read
            else:
                read()

    def received_event(self, document: bytes, headers: Mapping[str, str] | None = None) -> None:
        """One event of a stream as JSON text, from a client that takes the stream apart itself."""
        if self.is_open:
            self._leave()
            if self.operation.observed:
                self._events = Documents(self.operation, self.endpoint)
                _read_headers(self.operation.record, _encoded(headers or {}))
        if self._events is not None:
            self._events.feed(document, self.asked_at)

    def received_bytes(self, chunk: bytes) -> None:
        """A piece of a stream of server-sent events, from a client that hands those on as they are."""
        if self.is_open:
            self._leave()
            self._events = stream_of("text/event-stream", self.operation, self.endpoint)
        self.received_event(chunk)

    def retrying(self, response: Any, error: BaseException | None) -> None:
        """A try has failed, with a response or without, and another follows."""
        self._response, self._is_paused = None, True
        self.operation.attempt_failed(_failure_type(response, error))

    def try_failed(self, error: BaseException | None, response: Any = None) -> None:
        """A try has failed, and only a later `trying` shows that it was not the last."""
        self._failure = _failure_type(response, error), time_ns()

    def trying(self) -> None:
        """A try begins. The pause before it is over, if there was one."""
        if self._failure is not None:
            self.operation.attempt_failed(*self._failure)
        elif self._is_paused:
            self.operation.begin_attempt()
        self._failure, self._is_paused = None, False

    def yielded(self, item: Any) -> None:
        if _is_response(item):
            self.received(item)
            self.context = None

    def returned(self, result: Any) -> None:
        if not self.is_answered and _is_response(result):
            guarded(self.received, result)
        self._leave()
        if not self._is_streaming:
            self.operation.end()

    def raised(self, error: BaseException) -> None:
        self._leave()  # A reply that the SDK then fails to parse was still billed.
        if self.operation.observed and not self.operation.ended:
            headers = getattr(getattr(error, "response", None), "headers", None)
            guarded(_read_headers, self.operation.record, getattr(headers, "raw", ()))
        self.operation.end(error)

    def _leave(self) -> None:
        self.is_open, self.context = False, None
        response, self._response = self._response, None
        if response is not None:
            guarded(self._read_whole, response)

    def _reader(self, response: Any) -> ReplyStream:
        content_type = response.headers.get("content-type", "")
        if self._is_stream(content_type):
            return stream_of(content_type, self.operation, self.endpoint)
        return (MediaBody if content_type.startswith("audio/") else PlainBody)(self.operation, self.endpoint)

    def _is_stream(self, content_type: str) -> bool:
        """A server that cannot stream, such as Whisper's, answers a request for a stream in one piece."""
        if self.endpoint.decode is not None and "event-stream" not in content_type:
            return False
        return bool(getattr(self.operation.record, "stream", None))

    def _read_whole(self, response: Any) -> None:
        operation = self.operation
        record = operation.record
        _read_headers(record, _raw_headers(response))
        if response.status_code >= FIRST_UNSUCCESSFUL:
            record.error_type = str(response.status_code)
            if _is_read(response):
                body = response._content.decode(errors="replace")
                errors.remember_refusal(body, operation.policy, operation.trace_id)
                record.error_message = body if operation.wants_content else None
        elif self._is_stream(response.headers.get("content-type", "")):
            self._reader(response).feed(response._content, operation.started)
        else:
            self.received_document(response._content, may_wait=True)


def _is_response(value: Any) -> bool:
    return hasattr(type(value), "iter_raw") or hasattr(type(value), "iter_content")


def _is_read(response: Any) -> bool:
    return isinstance(getattr(response, "_content", None), bytes)


def _raw_headers(response: Any) -> Iterable[tuple[bytes, bytes]]:
    return getattr(response.headers, "raw", None) or _encoded(response.headers)


def _is_needed_now(operation: Operation[Any], reply: str | bytes) -> bool:
    """Whether something that follows the call depends on what its reply says."""
    record = operation.record
    if operation.is_merged or record.background or isinstance(record, Rerank):
        return True
    return isinstance(record, Inference) and _HAS_TOOL_CALLS[type(reply)].search(reply) is not None


def _read_document(operation: Operation[Any], endpoint: Endpoint, document: str | bytes) -> None:
    if (reply := endpoint.parse(document)) is not None:
        read_reply(operation, endpoint, reply)


def _failure_type(response: Any, error: BaseException | None) -> str:
    """The HTTP status of a failed try, or else the type of what it raised."""
    if response is None:
        response = getattr(error, "response", None)
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    if status := status or getattr(error, "http_status", None):
        return str(status)
    return "_OTHER" if error is None else type_name(type(error))


def _encoded(headers: Mapping[str, str]) -> Iterable[tuple[bytes, bytes]]:
    return ((name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items())


def _read_headers(record: ModelCall, headers: Iterable[tuple[bytes, bytes]]) -> None:
    for name, value in headers:
        if (name := name.lower()) in _ID_HEADERS:
            record.provider_request_id = value.decode("latin-1") or None
        elif name == _BILLED_HEADER:
            try:
                # LiteLLM sends zero for a stream, whose cost it does not know yet.
                record.billed_usd = amount if 0 < (amount := float(value)) < _MAX_BILLED_USD else None
            except ValueError:
                pass
