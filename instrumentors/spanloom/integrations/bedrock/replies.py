"""Follows a Bedrock reply as the application reads it. The application keeps botocore's own objects."""

from __future__ import annotations

from time import time_ns
from typing import Any

from spanloom.extend import (
    ABANDONED,
    Args,
    CallObserver,
    Inference,
    Kwargs,
    ModelRequest,
    Patcher,
    follow,
    guarded,
    observe_object,
)
from spanloom.formats.bedrock import converse, frames
from spanloom.formats.members import Json, obj

_COUNT_HEADERS = {
    "inputTokens": "x-amzn-bedrock-input-token-count",
    "outputTokens": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokens": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokens": "x-amzn-bedrock-cache-write-input-token-count",
}
_METRICS = "amazon-bedrock-invocationMetrics"
_LAST_EVENTS = (b'{"metadata":', b'{"type":"error"')
_BODY_METHODS = ("read", "close", "aclose", "__exit__", "__aexit__")


class BedrockRequest(ModelRequest):
    patcher: Patcher

    def returned(self, result: Any) -> None:
        self.context = None
        if not (self.operation.observed and guarded(self._read, result)):
            self.operation.end()

    def raised(self, error: BaseException) -> None:
        guarded(self._read_headers, obj(getattr(error, "response", None)))
        super().raised(error)

    def _read_headers(self, result: Json) -> Json:
        metadata = obj(result.get("ResponseMetadata"))
        self.operation.record.provider_request_id = metadata.get("RequestId") or None
        return obj(metadata.get("HTTPHeaders"))

    def _read(self, result: Json) -> bool:
        """Whether the rest of the reply is still to be read."""
        record, headers = self.operation.record, self._read_headers(result)
        if (body := result.get("stream", result.get("body"))) is None:
            self.endpoint.read_reply(record, result, self.operation.wants_content)
            return False
        # The counts in the headers are used unless the vendor's own reply has some.
        counts = {
            name: int(headers[key]) for name, key in _COUNT_HEADERS.items() if headers.get(key, "").isdigit()
        }
        if isinstance(record, Inference):
            converse.read_usage(record, counts)
            converse.read_terms(record, result.get("serviceTier"), result.get("performanceConfigLatency"))
        else:
            record.input_tokens = counts.get("inputTokens") or None
        if not hasattr(body, "_event_generator"):
            return observe_object(
                self.patcher, body, _BODY_METHODS, _Body(self, headers.get("content-length"))
            )
        observer = _Frames(self)
        body._event_generator = follow(observer, body._event_generator)
        return observe_object(self.patcher, body, ["close"], observer)


class _Frames(CallObserver):
    """Observes the generator of an event stream's frames, and the closing of the stream."""

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(None)
        self._request, self._operation, self._last_read = request, request.operation, time_ns()

    def yielded(self, item: Any) -> None:
        if self._operation.ended:
            return
        event, self._last_read = frames.event_in(item), time_ns()
        self._request.asked_at = self.asked_at
        self._request.received_event(event)
        metrics = _METRICS.encode() in event and obj(self._request.endpoint.parse(event)).get(_METRICS)
        if metrics:
            converse.read_usage(self._operation.record, obj(metrics))
        # Readers often stop at the last event, and botocore raises at an error without reading on.
        if metrics or event.startswith(_LAST_EVENTS):
            self._operation.end()

    def returned(self, result: Any) -> None:
        self._operation.end()

    def raised(self, error: BaseException) -> None:
        self.dropped() if isinstance(error, GeneratorExit) else self._operation.end(error)

    def called(self, method: str, args: Args, kwargs: Kwargs) -> None:
        self._operation.end(early=ABANDONED)

    def dropped(self) -> None:
        self._operation.end(early=ABANDONED, end_time=self._last_read)


class _Body(CallObserver):
    """Observes each read of InvokeModel's body, which can be read only once."""

    def __init__(self, request: ModelRequest, length: str | None) -> None:
        super().__init__(None)
        self._request, self._length, self._last_read = request, length, time_ns()
        self._data, self._is_whole_read = bytearray(), False

    def called(self, method: str, args: Args, kwargs: Kwargs) -> CallObserver | None:
        amount = args[0] if args else kwargs.get("amt")
        if method != "read":
            self.dropped()
        elif amount != 0 and not self._request.operation.ended:
            self._is_whole_read = amount is None or amount < 0
            return self
        return None

    def returned(self, result: Any) -> None:
        self._data += result
        self._last_read = time_ns()
        if self._is_whole_read or not result or str(len(self._data)) == self._length:
            guarded(self._request.received_document, bytes(self._data), may_wait=True)
            self.dropped()

    def raised(self, error: BaseException) -> None:
        self._request.operation.end(error)

    def dropped(self) -> None:
        """The model had finished, so the call is not abandoned even if its body is unread."""
        self._data.clear()
        self._request.operation.end(end_time=self._last_read)
