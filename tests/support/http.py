"""Scripted HTTP replies for the real SDK clients, with no socket."""

import asyncio
import json
from dataclasses import dataclass, field
from importlib import import_module


@dataclass
class Reply:
    """`frames` arrive one by one. An exception among them is raised, and `STALL` waits for ever."""

    frames: list
    status: int = 200
    headers: dict = field(default_factory=dict)


STALL = object()


def json_reply(body, status=200, headers=None):
    return Reply([json.dumps(body).encode()], status, {"content-type": "application/json", **(headers or {})})


def sse_reply(events, *, done=False, headers=None):
    """Dicts become events, named by their `type` if they have one. Anything else is a frame as it is."""

    def frame(event):
        if not isinstance(event, dict):
            return event
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()

    frames = [*map(frame, events), *([b"data: [DONE]\n\n"] if done else [])]
    return Reply(frames, 200, {"content-type": "text/event-stream", **(headers or {})})


def httpx_of(sdk):
    """The HTTP library that this release of an SDK is built on."""
    base = import_module(f"{sdk}._base_client")
    return getattr(base, "httpx2", None) or base.httpx


class Script:
    """Answers with each reply in turn, repeating the last. A reply may be an exception, or a function of
    the request's JSON."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.requests = []
        self.stalled = asyncio.Event()

    @property
    def bodies(self):
        return [json.loads(request.content) for request in self.requests]

    def client(self, httpx, is_async=False):
        make = httpx.AsyncClient if is_async else httpx.Client
        return make(transport=httpx.MockTransport(lambda request: self._respond(httpx, request)))

    def _respond(self, httpx, request):
        self.requests.append(request)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if callable(reply):
            reply = reply(json.loads(request.content))
        if isinstance(reply, Exception):
            raise reply
        return httpx.Response(reply.status, headers=reply.headers, stream=_body(httpx)(reply, self.stalled))


_BODIES = {}


def _body(httpx):
    if httpx in _BODIES:
        return _BODIES[httpx]

    class Body(httpx.SyncByteStream, httpx.AsyncByteStream):
        def __init__(self, reply, stalled):
            self.frames, self.stalled = reply.frames, stalled

        def __iter__(self):
            for frame in self.frames:
                if isinstance(frame, Exception):
                    raise frame
                yield frame() if callable(frame) else frame

        async def __aiter__(self):
            for frame in self:
                if frame is STALL:
                    self.stalled.set()
                    await asyncio.Event().wait()
                await asyncio.sleep(0)
                yield frame

    return _BODIES.setdefault(httpx, Body)
