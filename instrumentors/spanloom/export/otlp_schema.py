"""The shape of an OTLP JSON trace request. Decoding checks it, and gives ids and enums one spelling."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any, TypedDict

import msgspec

from spanloom.export.otlp_json import MAX_NESTING, decode_attributes, decode_base64, decode_value

SPAN_KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
STATUS_CODES = ("unset", "ok", "error")
ERROR = STATUS_CODES.index("error")

_HEX = re.compile("[0-9a-fA-F]+")
_LATEST = 2**64 - 1


def _matching(pattern: str) -> Any:
    return Annotated[str, msgspec.Meta(pattern=rf"\A({pattern})\Z")]


_LETTER = "[A-Za-z0-9+/_-]"
_Int: Any = int | _matching("-?[0-9]{1,20}") | None
_Double: Any = float | _matching(r"NaN|-?Infinity|-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?") | None
_Bytes: Any = _matching(f"({_LETTER}{{4}})*+({_LETTER}{{2,3}})?=*") | None


def _nested_types() -> tuple[Any, Any]:
    """Those of a list and a map. Each level is a type of its own, so the decoder enforces the depth limit."""
    shape: Any = TypedDict
    scalars = {"stringValue": str | None, "boolValue": bool | None}
    scalars |= {"intValue": _Int, "doubleValue": _Double, "bytesValue": _Bytes}
    array = pairs = None
    for _ in range(MAX_NESTING):
        value = shape("AnyValue", scalars | {"arrayValue": array, "kvlistValue": pairs}, total=False)
        pair = shape("KeyValue", {"key": str, "value": value | None}, total=False)
        array = shape("ArrayValue", {"values": list[value] | None}, total=False) | None  # type: ignore[valid-type]
        pairs = shape("KeyValueList", {"values": list[pair] | None}, total=False) | None  # type: ignore[valid-type]
    return array, pairs


_Array: Any
_Map: Any
_Array, _Map = _nested_types()


@lru_cache(maxsize=256)  # Neighbouring spans share their trace and parent.
def hex_id(text: str | None, digits: int) -> str:
    """Lower-case hex, from OTLP's hex or protobuf's base64. An absent or all-zero id is empty."""
    if not text:
        return ""
    if len(text) != digits or not _HEX.fullmatch(text):
        try:
            text = decode_base64(text).hex()
        except ValueError:
            text = ""
        if len(text) != digits:
            raise ValueError(f"an id is neither {digits} hex digits nor their base64")
    return text.lower() if text.strip("0") else ""


def _enum(given: Any, names: tuple[str, ...]) -> int:
    if not isinstance(given, str):
        return _whole(given, "a kind or status code")
    word = given.strip().lower().rpartition("_")[2]
    return names.index(word) if word in names else _whole(word, "a kind or status code")


def _whole(given: Any, what: str = "a time") -> int:
    try:
        number = int(given or 0)
    except ValueError:
        number = -1
    if not 0 <= number <= _LATEST:
        raise ValueError(f"{given!r:.40} is not {what}")
    return number


class _Message(msgspec.Struct, rename="camel", gc=False):
    pass


class Value(_Message):
    """An attribute's value. There are millions, so the outermost level is a struct, which is quicker."""

    string_value: str | None = None
    int_value: _Int = None
    double_value: _Double = None
    bool_value: bool | None = None
    array_value: _Array = None
    kvlist_value: _Map = None
    bytes_value: _Bytes = None

    def decoded(self) -> Any:
        if self.int_value is not None:
            return int(self.int_value)
        if self.double_value is not None:
            return float(self.double_value)
        if self.array_value is not None:
            return [decode_value(item) for item in self.array_value.get("values") or ()]
        if self.kvlist_value is not None:
            return decode_attributes(self.kvlist_value.get("values"))
        if self.bytes_value is not None:
            return decode_base64(self.bytes_value)
        return self.string_value if self.bool_value is None else self.bool_value


class Pair(_Message):
    key: str = ""
    value: Value | None = None


class Attributed(_Message):
    attributes: list[Pair] | None = None

    def decoded_attributes(self) -> dict[str, Any]:
        return {
            pair.key: (value := pair.value) and (value.string_value or value.decoded())
            for pair in self.attributes or ()
        }


class Event(Attributed):
    name: str | None = None
    time_unix_nano: Any = 0

    def __post_init__(self) -> None:
        self.time_unix_nano = _whole(self.time_unix_nano)


class Link(Attributed):
    trace_id: str = ""
    span_id: str = ""

    def __post_init__(self) -> None:
        self.trace_id, self.span_id = hex_id(self.trace_id, 32), hex_id(self.span_id, 16)


class Status(_Message):
    code: Any = 0
    message: str | None = None

    def __post_init__(self) -> None:
        self.code = _enum(self.code, STATUS_CODES)


class Span(Link):
    parent_span_id: str | None = None
    name: str | None = None
    kind: Any = 0
    start_time_unix_nano: Any = 0
    end_time_unix_nano: Any = 0
    status: Status | None = None
    events: list[Event] | None = None
    links: list[Link] | None = None

    def __post_init__(self) -> None:
        Link.__post_init__(self)
        if not (self.trace_id and self.span_id):
            raise ValueError("a span has no traceId or spanId")
        self.parent_span_id = hex_id(self.parent_span_id, 16)
        self.kind = _enum(self.kind, SPAN_KINDS)
        self.start_time_unix_nano = _whole(self.start_time_unix_nano)
        self.end_time_unix_nano = _whole(self.end_time_unix_nano)


class Scope(Attributed):
    name: str | None = None
    version: str | None = None


class ScopeSpans(_Message):
    scope: Scope | None = None
    spans: list[Span] | None = None


class ResourceSpans(_Message):
    resource: Attributed | None = None
    scope_spans: list[ScopeSpans] | None = None


class Request(_Message):
    """A line of logs or metrics, which a Collector may write to the same file, is one with no spans."""

    resource_spans: list[ResourceSpans] | None = None
    resource_logs: msgspec.Raw = msgspec.Raw()
    resource_metrics: msgspec.Raw = msgspec.Raw()

    def spans(self) -> Iterator[tuple[Attributed | None, Scope | None, Span]]:
        """Each with its resource and scope."""
        for resource in self.resource_spans or ():
            for scope in resource.scope_spans or ():
                for span in scope.spans or ():
                    yield resource.resource, scope.scope, span
