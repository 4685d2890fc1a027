"""Observes a response of httpx or requests as it is read. The application keeps the library's own objects."""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterator, Iterator
from time import time_ns
from typing import Any

from spanloom.http.streams import ReplyStream
from spanloom.patching.calls import first_step
from spanloom.runtime.failures import ABANDONED

_HTTPX_METHODS = ("iter_bytes", "aiter_bytes", "iter_raw", "aiter_raw", "close", "aclose")


def observe_response(response: Any, stream: ReplyStream) -> None:
    """Shadow the reading and closing methods of this one response. requests reads through urllib3's."""
    if hasattr(response, "iter_raw"):
        _ResponseObserver(response, stream, _HTTPX_METHODS)
    else:
        _ResponseObserver(response.raw, stream, ("stream", "close"))


class _ResponseObserver:
    """It and the response hold each other until the end, so the collector finds one that was dropped."""

    def __init__(self, response: Any, stream: ReplyStream, methods: tuple[str, ...]) -> None:
        self._shadowed = [name for name in methods if hasattr(response, name)]
        self._response = response
        self._stream = stream
        self._asked_at = 0  # when the read that is under way began
        self._finalizer = weakref.finalize(response, stream.drop)
        vars(response).update({name: getattr(self, name) for name in self._shadowed})

    def _end(self, error: BaseException | None = None, early: str | None = None) -> None:
        self._finalizer.detach()
        for name in self._shadowed:
            vars(self._response).pop(name, None)
        self._stream.operation.end(error, early=early)

    def _original(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(type(self._response), name)(self._response, *args, **kwargs)

    def iter_bytes(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._read(self._original("iter_bytes", *args, **kwargs))

    def iter_raw(self, *args: Any, **kwargs: Any) -> Any:
        """A proxy reads this way. `iter_bytes` calls it too, in a read that is already observed."""
        chunks = self._original("iter_raw", *args, **kwargs)
        return chunks if self._asked_at else self._read(chunks)

    def aiter_raw(self, *args: Any, **kwargs: Any) -> Any:
        chunks = self._original("aiter_raw", *args, **kwargs)
        return chunks if self._asked_at else self._read_async(chunks)

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._read(self._original("stream", *args, **kwargs))

    def aiter_bytes(self, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        return self._read_async(self._original("aiter_bytes", *args, **kwargs))

    def _read(self, chunks: Any) -> Iterator[bytes]:
        feed, self._asked_at = self._stream.feed, time_ns()
        try:
            for chunk in chunks:
                feed(chunk, self._asked_at)
                self._asked_at = 0
                yield chunk
                self._asked_at = time_ns()
        except BaseException as error:
            self._end(error)
            chunks.close()
            raise
        self._end()

    async def _read_async(self, chunks: Any) -> AsyncIterator[bytes]:
        feed, self._asked_at = self._stream.feed, time_ns()
        try:
            chunk = await first_step(chunks)
            while True:
                feed(chunk, self._asked_at)
                self._asked_at = 0
                yield chunk
                self._asked_at = time_ns()
                chunk = await anext(chunks)
        except StopAsyncIteration:
            self._end()
        except BaseException as error:
            self._end(error)
            await chunks.aclose()
            raise

    def close(self) -> Any:
        return self._close("close")

    def aclose(self) -> Any:
        return self._close("aclose")

    def _close(self, name: str) -> Any:
        result = self._original(name)
        # httpx closes the response in the middle of the last read, and that read knows how it ended.
        if not self._asked_at:
            self._end(early=ABANDONED)
        return result
