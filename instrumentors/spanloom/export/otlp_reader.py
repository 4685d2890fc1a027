"""Streams the requests in a trace file: OTLP JSON lines or pretty-printed documents, plain or gzip."""

from __future__ import annotations

import codecs
import gzip
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import IO, Any, Generic, NamedTuple, TypeVar

import msgspec

from spanloom.export.otlp_json import MAX_LINE_BYTES, MAX_NESTING, Json
from spanloom.export.otlp_schema import Request

T = TypeVar("T")

STANDARD_INPUT = "-"

_GZIP_FIRST_BYTE = b"\x1f"
_CONTINUES_DOCUMENT = (b" ", b"\t", b"\r", b"\n", b"}", b"]", b'"')
_TOO_DEEP = f"a value is nested more than {MAX_NESTING} deep"
_STRING_OR_NON_FINITE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(NaN|-?Infinity)', re.DOTALL)
_decoder = msgspec.json.Decoder(Request)


@dataclass(frozen=True, slots=True)
class Entry(Generic[T]):
    """One request, or why it could not be read. `data` is its JSON text, if that is within the limit."""

    line: int
    request: T | None = None
    damage: str | None = None
    data: bytes = b""
    offset: int | None = None  # of `data` in the file, if it can be read from there again


def _decoded(decode: Callable[[bytes], T], data: bytes) -> T:
    """Python's `json` writes NaN and Infinity bare, where OTLP has them in quotes."""
    try:
        return decode(data)
    except msgspec.DecodeError:
        if b"NaN" not in data and b"Infinity" not in data:
            raise
    return decode(_STRING_OR_NON_FINITE.sub(lambda found: b'"%s"' % found[1] if found[1] else found[0], data))


def parse_typed(data: bytes) -> Request:
    """Raises ValueError, which names the fault."""
    try:
        request = _decoded(_decoder.decode, data)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except UnicodeDecodeError:
        raise ValueError("not UTF-8") from None
    except msgspec.ValidationError as error:
        if data.lstrip().startswith(b"["):
            raise ValueError("it is a JSON array; write one request on each line") from None
        is_deep = str(error).count("Value.values") >= MAX_NESTING
        raise ValueError(_TOO_DEEP if is_deep else f"not OTLP JSON: {error!s:.200}") from None
    except msgspec.DecodeError as error:
        if b"}\r{" in data:
            raise ValueError("its lines end in CR alone; save it with LF or CRLF") from None
        raise ValueError("cut short" if "truncated" in str(error) else str(error)) from None
    is_other_signal = len(request.resource_logs) or len(request.resource_metrics)
    if request.resource_spans is None and not is_other_signal and data.strip() != b"{}":
        raise ValueError("not OTLP JSON: it has no resourceSpans")
    return request


def parse_request(data: bytes) -> Json:
    """The request as dicts, with unknown members kept. Ids become lower-case hex and enums numbers."""
    typed = parse_typed(data)
    try:
        request: Json = _decoded(msgspec.json.decode, data)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    for span, (_, _, clean) in zip(spans_of(request), typed.spans(), strict=True):
        _respell(span, traceId=clean.trace_id, spanId=clean.span_id)
        _respell(span, parentSpanId=clean.parent_span_id, kind=clean.kind)
        if clean.status is not None:
            _respell(span["status"], code=clean.status.code)
        for link, clean_link in zip(span.get("links") or (), clean.links or (), strict=True):
            _respell(link, traceId=clean_link.trace_id, spanId=clean_link.span_id)
    return request


def _respell(message: Json, **members: Any) -> None:
    message.update({name: value for name, value in members.items() if name in message})


def spans_of(request: Json) -> Iterator[Json]:
    for resource in request.get("resourceSpans") or ():
        for scope in resource.get("scopeSpans") or ():
            yield from scope.get("spans") or ()


def read_requests(path: str) -> Iterator[Entry[Json]]:
    return read(path, parse_request)


def read(path: str, parse: Callable[[bytes], T]) -> Iterator[Entry[T]]:
    """Holds one request at a time. A file that cannot be read at all raises OSError."""
    with _opened(path) as stream:
        is_plain_file = path != STANDARD_INPUT and type(stream) is not gzip.GzipFile and stream.seekable()
        for number, offset, data, damage in _documents(_lines(stream)):
            request = None
            try:
                request = None if damage else parse(data)
            except ValueError as error:
                damage = str(error)
            yield Entry(number, request, damage, data, offset if is_plain_file else None)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    source: Any
    with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(path, "rb") as source:
        is_gzip = source.peek(1).startswith(_GZIP_FIRST_BYTE)
        yield gzip.GzipFile(fileobj=source) if is_gzip else source


class _Piece(NamedTuple):
    line: int
    offset: int = 0
    data: bytes = b""
    damage: str | None = None


def _too_large(what: str) -> str:
    return f"the {what} is larger than {MAX_LINE_BYTES // 2**20} MB"


def _lines(stream: IO[bytes]) -> Iterator[_Piece]:
    number, position = 1, 0
    try:
        while line := stream.readline(MAX_LINE_BYTES + 1):
            position += len(line)
            if number == 1 and line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise OSError("the file is UTF-16; save it as UTF-8")
            if len(line) > MAX_LINE_BYTES:
                yield _Piece(number, damage=_too_large("line"))
                while line and not line.endswith(b"\n"):
                    line = stream.readline(2**20)
                    position += len(line)
            else:
                # Files that were joined may have a byte order mark on any line.
                line = line.removeprefix(codecs.BOM_UTF8)
                yield _Piece(number, position - len(line), line)
            number += 1
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield _Piece(number, damage=f"the gzip data is damaged from here on ({error})")


def _documents(lines: Iterator[_Piece]) -> Iterator[_Piece]:
    """Joins the lines of a pretty-printed document. A torn line never swallows the whole one after it."""
    first, held = None, bytearray()
    for piece in lines:
        line = piece.data
        if first is not None:
            if line.startswith(_CONTINUES_DOCUMENT):
                if len(held) <= MAX_LINE_BYTES:
                    held += line
                continue
            yield _document(first, held)
            first = None
        if line[-80:].rstrip().endswith((b"{", b"[")):
            first, held = piece, bytearray(line)
        elif piece.damage or (line and not line.isspace()):
            yield piece
    if first is not None:
        yield _document(first, held)


def _document(first: _Piece, held: bytearray) -> _Piece:
    if len(held) > MAX_LINE_BYTES:
        return _Piece(first.line, damage=_too_large("document") + "; write one request on each line")
    return first._replace(data=bytes(held))
