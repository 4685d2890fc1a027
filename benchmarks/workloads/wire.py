"""An HTTP transport with no socket, which hands out replies that were encoded before the clock started."""

from __future__ import annotations

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple


class Reply(NamedTuple):
    frames: list[bytes]
    content_type: str = "application/json"
    status: int = 200


def _encode(body: object) -> str:
    return json.dumps(body, ensure_ascii=False, separators=(",", ":"))


def whole(body: object, status: int = 200) -> Reply:
    return Reply([_encode(body).encode()], status=status)


def events(bodies: Iterable[dict[str, Any]], last: bytes | None = None) -> Reply:
    """One network read for each event, as when a model is slower than its reader."""
    frames = [
        ((f"event: {body['type']}\n" if "type" in body else "") + f"data: {_encode(body)}\n\n").encode()
        for body in bodies
    ]
    return Reply([*frames, last] if last else frames, "text/event-stream")


class Wire:
    def __init__(self, httpx: ModuleType) -> None:
        self._httpx = httpx
        self.wait = 0.0
        """The seconds that an async client's reply takes to begin."""
        self._replies: deque[Reply] = deque()
        self._body = type("Body", (_Body, httpx.SyncByteStream, httpx.AsyncByteStream), {})

    def queue(self, *replies: Reply) -> None:
        self._replies += replies

    def client(self, is_async: bool) -> Any:
        make = self._httpx.AsyncClient if is_async else self._httpx.Client
        return make(transport=self.transport())

    def transport(self) -> Any:
        return self._httpx.MockTransport(self._respond_later if self.wait else self._respond)

    async def _respond_later(self, request: object) -> Any:
        await asyncio.sleep(self.wait)
        return self._respond(request)

    def _respond(self, request: object) -> Any:
        reply = self._replies.popleft()
        headers = {"content-type": reply.content_type, "x-request-id": "req_1", "request-id": "req_1"}
        return self._httpx.Response(reply.status, headers=headers, stream=self._body(reply.frames))


class _Body:
    def __init__(self, frames: list[bytes]) -> None:
        self._frames = frames

    def __iter__(self) -> Iterator[bytes]:
        yield from self._frames

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for frame in self._frames:
            yield frame
