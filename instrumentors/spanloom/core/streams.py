"""Observes a reply as the application reads it. The application keeps the SDK's own objects."""

from __future__ import annotations

import re
import weakref
from collections.abc import AsyncIterator, Iterator
from time import time_ns
from typing import Any

from spanloom.core.failures import ABANDONED
from spanloom.core.operation import Operation
from spanloom.core.wire import Assembler, Endpoint
from spanloom.diagnostics import contain, guarded
from spanloom_conventions.records import Inference
from spanloom_conventions.values import loads

# Events are decoded in batches, which costs a fraction of decoding each as it arrives.
_BATCH_BYTES = 64 * 1024
_MAX_PLAIN_BODY_BYTES = 64 * 1024 * 1024
_DATA_LINES = re.compile(rb"\ndata: ?([^\r\n]*)")
_EVENT_ENDS = (b"\n\n", b"\r\n\r\n", b"\r\r")


class ChunkClock:
    """Times the chunks of a stream. Time that the reader spends between reads is not the model's."""

    __slots__ = ("chunks", "first", "longest_wait", "total_wait")

    def __init__(self) -> None:
        self.first = self.chunks = self.longest_wait = self.total_wait = 0

    def tick(self, asked_at: int) -> None:
        now = time_ns()
        if self.chunks:
            wait = now - asked_at
            self.total_wait += wait
            if wait > self.longest_wait:
                self.longest_wait = wait
        else:
            self.first = now
        self.chunks += 1

    def write_to(self, record: Inference, started: int) -> None:
        if self.chunks:
            record.time_to_first_chunk = (self.first - started) / 1e9
        if self.chunks > 1:
            record.max_inter_token_ms = self.longest_wait / 1e6
            record.mean_chunk_seconds = self.total_wait / (self.chunks - 1) / 1e9


class ReplyStream:
    """A reply that arrives in pieces. Subclasses say how bytes become events."""

    def __init__(self, operation: Operation[Any], endpoint: Endpoint) -> None:
        self.operation = operation
        self.endpoint = endpoint
        self.clock = ChunkClock()
        self.pending: list[bytes] = []
        self.pending_bytes = 0
        self.batch_bytes = _BATCH_BYTES
        operation.settle = self._settle

    def feed(self, chunk: bytes, asked_at: int) -> None:
        # A comment keeps the connection alive, and is not the model's first word.
        if self.clock.chunks or not chunk.startswith(b":") or b"data:" in chunk:
            self.clock.tick(asked_at)
        self.pending.append(chunk)
        self.pending_bytes += len(chunk)
        if self.pending_bytes > self.batch_bytes:
            self.pending_bytes = 0
            guarded(self.digest, False)

    def digest(self, last: bool) -> None:
        """Consume what can be consumed of `pending`."""
        raise NotImplementedError

    def reply(self) -> tuple[Any, bool]:
        """The reply so far, and whether it is whole."""
        raise NotImplementedError

    def _settle(self) -> None:
        self.digest(True)
        reply, whole = self.reply()
        record = self.operation.record
        if record.ended_early == ABANDONED and whole:
            record.ended_early = None
        if isinstance(record, Inference) and record.stream:
            self.clock.write_to(record, self.operation.started)
        if isinstance(reply, dict):
            self.endpoint.read_reply(record, reply, self.operation.wants_content)


class PlainBody(ReplyStream):
    """One JSON document that the application reads for itself."""

    def digest(self, last: bool) -> None:
        if not last and sum(map(len, self.pending)) > _MAX_PLAIN_BODY_BYTES:
            self.pending.clear()

    def reply(self) -> tuple[Any, bool]:
        try:
            return loads(b"".join(self.pending)), True
        except ValueError:
            return None, False


class EventStream(ReplyStream):
    """Server-sent events whose data is JSON."""

    def __init__(self, operation: Operation[Any], endpoint: Endpoint) -> None:
        super().__init__(operation, endpoint)
        assert endpoint.new_assembler is not None
        self.assembler: Assembler = endpoint.new_assembler(operation.wants_content)
        self._saw_done = False

    def digest(self, last: bool) -> None:
        data = b"".join([b"\n", *self.pending])
        end = len(data) if last else max(data.rfind(mark) for mark in _EVENT_ENDS) + 1
        self.pending = [data[end:]]
        # Waiting longer for one huge event keeps the copying linear.
        self.batch_bytes = max(_BATCH_BYTES, len(data) - end)
        data = data[:end].replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data[:end]
        lines = _DATA_LINES.findall(data)
        if lines and lines[-1].startswith(b"[DONE]"):
            self._saw_done = True
            lines.pop()
        try:
            events = loads(b"[%b]" % b",".join(lines))
        except ValueError:
            events = list(_events_one_by_one(data))
        self.assembler.add([event for event in events if type(event) is dict])

    def reply(self) -> tuple[Any, bool]:
        return self.assembler.reply(), self._saw_done or self.assembler.complete


def _events_one_by_one(data: bytes) -> Iterator[Any]:
    """For events with several data lines, and streams with a damaged or unfinished one."""
    for block in data.split(b"\n\n"):
        try:
            yield loads(b"\n".join(_DATA_LINES.findall(b"\n" + block)))
        except ValueError:
            continue


def observe_response(response: Any, stream: ReplyStream) -> None:
    """Shadow the reading and closing methods of this one httpx response."""
    _ResponseObserver(response, stream)


class _ResponseObserver:
    """It and the response hold each other until the end, so the collector finds one that was dropped."""

    def __init__(self, response: Any, stream: ReplyStream) -> None:
        self._response = response
        self._stream = stream
        self._reading = False
        self._finalizer = weakref.finalize(response, stream.operation.end, early=ABANDONED)
        vars(response).update({name: getattr(self, name) for name in _SHADOWED})

    def _end(self, error: BaseException | None = None, early: str | None = None) -> None:
        self._finalizer.detach()
        for name in _SHADOWED:
            vars(self._response).pop(name, None)
        self._stream.operation.end(error, early=early)

    def _original(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(type(self._response), name)(self._response, *args, **kwargs)

    def iter_bytes(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._read(self._original("iter_bytes", *args, **kwargs))

    def aiter_bytes(self, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        return self._read_async(self._original("aiter_bytes", *args, **kwargs))

    def _read(self, chunks: Any) -> Iterator[bytes]:
        try:
            asked_at = self._ask()
            for chunk in chunks:
                self._got(chunk, asked_at)
                yield chunk
                asked_at = self._ask()
        except BaseException as error:
            self._end(error)
            chunks.close()
            raise
        self._end()

    async def _read_async(self, chunks: Any) -> AsyncIterator[bytes]:
        try:
            asked_at = self._ask()
            async for chunk in chunks:
                self._got(chunk, asked_at)
                yield chunk
                asked_at = self._ask()
        except BaseException as error:
            self._end(error)
            await close_async_generator(chunks)
            raise
        self._end()

    def _ask(self) -> int:
        self._reading = True
        return time_ns()

    def _got(self, chunk: bytes, asked_at: int) -> None:
        self._reading = False
        try:
            self._stream.feed(chunk, asked_at)
        except Exception as error:
            contain(error)

    def close(self) -> Any:
        return self._close("close")

    def aclose(self) -> Any:
        return self._close("aclose")

    def _close(self, name: str) -> Any:
        result = self._original(name)
        # httpx closes the response in the middle of the last read, and that read knows how it ended.
        if not self._reading:
            self._end(early=ABANDONED)
        return result


async def close_async_generator(generator: Any) -> None:
    # At shutdown, the event loop closes every generator at once.
    if not generator.ag_running:
        await generator.aclose()


_SHADOWED = ("iter_bytes", "aiter_bytes", "close", "aclose")
