"""Responses over a WebSocket. One connection carries many requests, in lanes that each keep their order."""

from __future__ import annotations

from collections import defaultdict, deque
from time import time_ns
from typing import Any
from weakref import WeakKeyDictionary, finalize

import msgspec

from spanloom.extend import Installer, Invocation, Listener, ModelRequest, origin_of
from spanloom.formats.members import obj, string
from spanloom.formats.openai.responses import FINAL_EVENTS, RESPONSES

_MODULES = "openai.resources.{responses.responses,beta.responses.responses}"
_CONNECTIONS = f"{_MODULES}:{{,Async}}ResponsesConnection"


class _Event(msgspec.Struct):
    type: Any = None
    stream_id: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode


class _Lanes:
    """The requests of one connection that wait for their replies."""

    def __init__(self, connection: Any) -> None:
        self.waiting: defaultdict[str | None, deque[ModelRequest]] = defaultdict(deque)
        self.asked_at = 0
        finalize(connection, self.end_all, GeneratorExit())

    def end_all(self, error: BaseException) -> None:
        while self.waiting:
            for request in self.waiting.popitem()[1]:
                request.raised(error)


_lanes: WeakKeyDictionary[Any, _Lanes] = WeakKeyDictionary()


def _lanes_of(connection: Any) -> _Lanes:
    return _lanes.get(connection) or _lanes.setdefault(connection, _Lanes(connection))


def _start(call: Invocation, body: dict[str, Any]) -> None:
    handshake = getattr(call.instance._connection, "request", None)
    host = handshake.headers.get("Host", "") if handshake else ""
    origin = {**origin_of(f"https://{host}", "openai"), "stream": True}
    if (request := ModelRequest.start(call.runtime, RESPONSES, origin, body.get("model"), body)) is not None:
        request.sending(body)
        _lanes_of(call.instance).waiting[string(body.get("stream_id"))].append(request)


def _note_sent(call: Invocation) -> None:
    if (event := obj(call.argument("event"))).get("type") == "response.create":
        _start(call, event)


def _note_read(call: Invocation) -> None:
    _lanes_of(call.instance).asked_at = time_ns()


def _note_event(call: Invocation, data: bytes) -> None:
    try:
        event = _decode_event(data)
    except msgspec.DecodeError:
        return  # The SDK raises for it.
    lanes, lane = _lanes_of(call.instance), string(event.stream_id)
    if event.type == "response.created" and not lanes.waiting.get(lane):
        _start(call, {"stream_id": lane})  # The request was sent as bytes, or before the connection was open.
    if waiting := lanes.waiting.get(lane):
        request = waiting[0]
        request.asked_at = lanes.asked_at
        request.received_event(data)
        if event.type in (*FINAL_EVENTS, "error"):
            waiting.popleft().returned(None)


def _note_failure(call: Invocation, error: BaseException) -> None:
    """A read that was cancelled or timed out can be tried again, so only a lost connection ends requests."""
    if type(error).__name__.startswith("ConnectionClosed"):
        _lanes_of(call.instance).end_all(error)


def _note_close(call: Invocation) -> None:
    _lanes_of(call.instance).end_all(GeneratorExit())


HOOKS: list[Installer] = [
    Listener(f"{_CONNECTIONS}.send", _note_sent, error=_note_failure, optional=True),
    Listener(
        f"{_CONNECTIONS}.recv_bytes", _note_read, result=_note_event, error=_note_failure, optional=True
    ),
    Listener(f"{_CONNECTIONS}.close", _note_close, optional=True),
]
