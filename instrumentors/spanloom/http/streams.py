"""Replies that arrive in pieces: their timing, and how their bytes become events."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from time import time_ns
from typing import Any

import msgspec

from spanloom.diagnostics import guarded
from spanloom.formats.bedrock.frames import event_in
from spanloom.formats.members import Endpoint, Json
from spanloom.http import background
from spanloom.runtime.chunk_clock import ChunkClock
from spanloom.runtime.failures import ABANDONED
from spanloom.runtime.operation import Operation
from spanloom_conventions.model.records import Inference
from spanloom_conventions.model.values import loads

# Events are decoded in batches, which costs a fraction of decoding each as it arrives.
_BATCH_BYTES = 64 * 1024
_MAX_PLAIN_BODY_BYTES = 64 * 1024 * 1024
_DATA_LINES = re.compile(rb"\ndata: ?([^\n]*)")
_EVENT_ENDS = (b"\n\n", b"\r\n\r\n", b"\r\r")
_KEEP_ALIVE_STARTS = (b":", b"event: ping")
_KEEP_ALIVES = re.compile(rb"(?::[^\r\n]*[\r\n]+|event: ping[\r\n]+data:[^\r\n]*[\r\n]+)++")


def read_reply(operation: Operation[Any], endpoint: Endpoint, reply: Json) -> None:
    record = operation.record
    endpoint.read_reply(record, reply, operation.wants_content)
    if record.background or record.fetched:
        background.count_once(record)


class ReplyStream:
    """Feed it the pieces. It completes the operation's record when that ends."""

    def __init__(self, operation: Operation[Any], endpoint: Endpoint) -> None:
        self.operation = operation
        self.endpoint = endpoint
        self.pending: list[bytes] = []
        self._clock = ChunkClock()
        self._room = _BATCH_BYTES
        self._idle = 0
        self._last_read = time_ns()
        self._arrivals: list[tuple[bytes, int, int]] = []
        operation.before_end = self._before_end

    def feed(self, chunk: bytes, asked_at: int) -> None:
        """Only notes the chunk, because decoding it now costs several times what it does in a batch."""
        self._arrivals.append((chunk, asked_at, time_ns()))
        self._room -= len(chunk)
        if self._room < 0:
            guarded(self._take_arrivals, False)
            # Waiting longer for one huge event keeps the copying linear.
            self._room = max(_BATCH_BYTES, sum(map(len, self.pending)))

    def _take_arrivals(self, last: bool) -> None:
        arrivals, self._arrivals = self._arrivals, []
        waits, first = [], 0
        for chunk, asked_at, arrived_at in arrivals:
            if chunk.startswith(_KEEP_ALIVE_STARTS) and _KEEP_ALIVES.fullmatch(chunk):
                # A keep-alive is no chunk, so the wait for the next one goes on.
                self._idle += arrived_at - asked_at
            else:
                waits.append(arrived_at - asked_at + self._idle)
                first, self._idle = first or arrived_at, 0
            self.pending.append(chunk)
        if waits:
            self._clock.add(waits, first)
        if arrivals:
            self._last_read = arrivals[-1][2]
        self.consume(last)

    def drop(self) -> None:
        """End a stream that the collector found, as of its last read and not of the collection."""
        self.operation.end(
            early=ABANDONED, end_time=self._arrivals[-1][2] if self._arrivals else self._last_read
        )

    def consume(self, last: bool) -> None:
        """Take all that is complete out of `pending`."""
        raise NotImplementedError

    def reply(self) -> tuple[Json | None, bool]:
        """The reply so far, and whether it is whole."""
        raise NotImplementedError

    def _before_end(self) -> None:
        record = self.operation.record
        self._take_arrivals(True)
        if isinstance(record, Inference) and record.stream:
            self._clock.write_to(record, self.operation.started)
        reply, whole = self.reply()
        # An SDK closes the response itself at the last event, or at one that reports an error.
        if record.ended_early == ABANDONED and whole:
            record.ended_early = None
        if reply is not None:
            read_reply(self.operation, self.endpoint, reply)
        if record.ended_early == ABANDONED and record.error_type:
            record.ended_early = None
        # Counts that came before a stream was cut are not the last word.
        is_cut = record.ended_early or record.error_type or not getattr(record, "finish_reasons", None)
        if not whole and is_cut and record.input_tokens is not None:
            record.cost_partial = True


class PlainBody(ReplyStream):
    """One JSON document that the application reads for itself."""

    def consume(self, last: bool) -> None:
        if sum(map(len, self.pending)) > _MAX_PLAIN_BODY_BYTES:
            self.pending.clear()

    def reply(self) -> tuple[Json | None, bool]:
        reply = self.endpoint.parse(b"".join(self.pending))
        return reply, reply is not None


class MediaBody(ReplyStream):
    """Audio or another file, which is not kept."""

    def consume(self, last: bool) -> None:
        self.pending.clear()

    def reply(self) -> tuple[Json | None, bool]:
        return None, False


class Documents(ReplyStream):
    """Events, one JSON document to a chunk. Subclasses find the events in other framings."""

    saw_end = False

    def __init__(self, operation: Operation[Any], endpoint: Endpoint) -> None:
        assert endpoint.new_assembler is not None
        self._assembler = endpoint.new_assembler(operation.wants_content)
        super().__init__(operation, endpoint)

    def take_events(self, last: bool) -> list[Any]:
        documents, self.pending = self.pending, []
        return self._decode(documents, documents)

    def consume(self, last: bool) -> None:
        self._assembler.add(self.take_events(last))

    def reply(self) -> tuple[Json | None, bool]:
        return self._assembler.reply(), self.saw_end or self._assembler.complete

    def _decode(self, documents: list[bytes], one_by_one: Iterable[bytes]) -> list[Any]:
        """Decode all in one go. If one is damaged, spread over lines or no object, take them one by one."""
        kind = self._assembler.event_type
        try:
            events: list[Any] = _decoder(kind)(b"[%b]" % b",".join(documents))
        except (ValueError, msgspec.DecodeError):
            events = []
            for document in one_by_one:
                with suppress(ValueError, msgspec.DecodeError):
                    events.append(msgspec.convert(loads(document), kind))
        return events


class JsonLines(Documents):
    def take_events(self, last: bool) -> list[Any]:
        lines = b"".join(self.pending).split(b"\n")
        self.pending = [] if last else [lines.pop()]
        lines = [line for line in lines if line.strip()]
        return self._decode(lines, lines)


class EventStream(Documents):
    """Server-sent events whose data is JSON."""

    def take_events(self, last: bool) -> list[Any]:
        data = b"".join(self.pending)
        has_returns = b"\r" in data
        end = len(data) if last else max(map(data.rfind, _EVENT_ENDS if has_returns else _EVENT_ENDS[:1])) + 1
        self.pending = [data[end:]]
        data = b"\n" + data[:end]
        if has_returns:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = _DATA_LINES.findall(data)
        if lines and lines[-1].startswith(b"[DONE]"):
            self.saw_end = True
            lines.pop()
        return self._decode(lines, _data_of_each_event(data))


def _data_of_each_event(data: bytes) -> Iterable[bytes]:
    for block in data.split(b"\n\n"):
        yield b"\n".join(_DATA_LINES.findall(b"\n" + block))


class AwsEventStream(Documents):
    """Bedrock's binary frames, read by botocore, which a client of Bedrock needs too."""

    _frames: Any = None

    def take_events(self, last: bool) -> list[Any]:
        eventstream = import_module("botocore.eventstream")
        self._frames = self._frames or eventstream.EventStreamBuffer()
        self._frames.add_data(b"".join(self.pending))
        self.pending = []
        events = []
        try:
            for frame in self._frames:
                events.append(event_in(frame))
        except (eventstream.ParserError, ValueError):
            pass  # The client raises at the same frame.
        return self._decode(events, events)


@cache
def _decoder(kind: Any) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(list[kind]).decode


def stream_of(content_type: str, operation: Operation[Any], endpoint: Endpoint) -> ReplyStream:
    if "amazon.eventstream" in content_type:
        return AwsEventStream(operation, endpoint)
    if endpoint.streams_lines and "event-stream" not in content_type:
        return JsonLines(operation, endpoint)
    return EventStream(operation, endpoint)
