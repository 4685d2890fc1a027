"""Writes spans as OTLP JSON, and turns attributes to and from its form. `otlp_reader` reads files."""

from __future__ import annotations

import json
import math
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.trace import SpanContext

Json = dict[str, Any]

MAX_LINE_BYTES = 64 * 1024 * 1024
MAX_NESTING = 64  # lists and maps inside one attribute

_KNOWS_IF_REMOTE, _IS_REMOTE = 0x100, 0x200
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def encode_value(value: Any, depth: int = 0) -> Json:
    """An OTLP AnyValue. What OTLP cannot hold becomes text, so that no reader refuses the line."""
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        if -(2**63) <= value < 2**63:
            return {"intValue": str(int(value))}
        return {"stringValue": str(value) if value.bit_length() < 2000 else hex(value)}
    if isinstance(value, float):
        return {"doubleValue": value if math.isfinite(value) else _NOT_FINITE[repr(float(value))]}
    if isinstance(value, bytes):
        return {"bytesValue": b64encode(value).decode()}
    if value is None:
        return {}
    if depth >= MAX_NESTING:
        return {"stringValue": "[nested too deeply]"}
    if isinstance(value, Mapping):
        return {"kvlistValue": {"values": encode_attributes(value, depth + 1)}}
    if isinstance(value, Sequence):
        return {"arrayValue": {"values": [encode_value(item, depth + 1) for item in value]}}
    return {"stringValue": str(value)}


def encode_attributes(attributes: Mapping[str, Any] | None, depth: int = 0) -> list[Json]:
    return [{"key": str(key), "value": encode_value(item, depth)} for key, item in (attributes or {}).items()]


def decode_value(value: Mapping[str, Any] | None) -> Any:
    """The Python value of an AnyValue that the reader has accepted."""
    for kind, held in value.items() if value else ():
        if held is None:
            continue
        if kind in ("stringValue", "boolValue"):
            return held
        if kind == "intValue":
            return int(held)
        if kind == "doubleValue":
            return float(held)
        if kind == "arrayValue":
            return [decode_value(item) for item in held.get("values") or ()]
        if kind == "kvlistValue":
            return decode_attributes(held.get("values"))
        if kind == "bytesValue":
            return decode_base64(held)
    return None


def decode_attributes(pairs: Iterable[Mapping[str, Any]] | None) -> dict[str, Any]:
    return {pair.get("key", ""): decode_value(pair.get("value")) for pair in pairs or ()}


def decode_base64(text: str) -> bytes:
    """Protobuf's JSON allows either alphabet, with or without padding."""
    return b64decode(text.replace("-", "+").replace("_", "/") + "==")


def encode_spans(spans: Iterable[ReadableSpan]) -> Json:
    """An ExportTraceServiceRequest."""
    resources: dict[int, tuple[Any, dict[Any, list[Json]]]] = {}
    for span in spans:
        # By identity, since hashing a resource serialises it.
        _, scopes = resources.setdefault(id(span.resource), (span.resource, {}))
        scopes.setdefault(span.instrumentation_scope, []).append(_span(span))
    return {"resourceSpans": [_resource_spans(resource, scopes) for resource, scopes in resources.values()]}


def to_line(request: Json) -> bytes:
    text = json.dumps(request, ensure_ascii=False, separators=(",", ":"), check_circular=False)
    return text.encode(errors="replace") + b"\n"


def _set(**members: Any) -> Json:
    """OTLP leaves out defaults."""
    return {name: value for name, value in members.items() if value}


def _resource_spans(resource: Any, scopes: dict[Any, list[Json]]) -> Json:
    return _set(
        resource=resource and _set(attributes=encode_attributes(resource.attributes)),
        scopeSpans=[
            _set(scope=scope and _scope(scope), spans=spans, schemaUrl=scope and scope.schema_url)
            for scope, spans in scopes.items()
        ],
        schemaUrl=resource and resource.schema_url,
    )


def _scope(scope: Any) -> Json:
    return _set(name=scope.name, version=scope.version, attributes=encode_attributes(scope.attributes))


def _identity(context: SpanContext) -> Json:
    return _set(
        traceId=f"{context.trace_id:032x}",
        spanId=f"{context.span_id:016x}",
        traceState=context.trace_state and context.trace_state.to_header(),
    )


def _flags(context: SpanContext, remote: SpanContext | None) -> int:
    return context.trace_flags | _KNOWS_IF_REMOTE | (_IS_REMOTE if remote and remote.is_remote else 0)


def _attributes_of(holder: Any) -> Json:
    return _set(
        attributes=encode_attributes(holder.attributes), droppedAttributesCount=holder.dropped_attributes
    )


def _span(span: Any) -> Json:
    events = [
        {"timeUnixNano": str(int(event.timestamp)), "name": str(event.name), **_attributes_of(event)}
        for event in span.events
    ]
    links = [
        {**_identity(link.context), **_attributes_of(link), "flags": _flags(link.context, link.context)}
        for link in span.links
    ]
    return _identity(span.context) | _set(
        parentSpanId=span.parent and f"{span.parent.span_id:016x}",
        flags=_flags(span.context, span.parent),
        name=str(span.name),
        kind=span.kind.value + 1,  # OTLP counts from "unspecified"
        startTimeUnixNano=str(int(span.start_time or 0)),
        endTimeUnixNano=str(int(span.end_time or 0)),
        **_attributes_of(span),
        events=events,
        droppedEventsCount=span.dropped_events,
        links=links,
        droppedLinksCount=span.dropped_links,
        status=_set(message=span.status.description, code=span.status.status_code.value),
    )
