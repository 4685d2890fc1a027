"""The bytes of each format that `spanloom export` writes."""

from __future__ import annotations

import codecs
import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from spanloom.cli.export.cases import Case
from spanloom.cli.turns.table import Line
from spanloom.export import otlp_reader
from spanloom.export.otlp_json import Json, decode_attributes, encode_attributes, to_line

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = (*"=+-@", *"＝＋－＠")
# JSON may hold these as they are, but a terminal obeys them and some readers end a line at them.
_ESCAPED = {
    code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
}


def _json(value: Any) -> str:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=repr)
    except ValueError:
        text = msgspec.json.encode(value).decode()  # It writes null for NaN, which JSON cannot hold.
    return text if text.isprintable() else text.translate(_ESCAPED)


def json_lines(cases: Iterable[Case]) -> Iterator[bytes]:
    for case in cases:
        yield _json(case).encode(errors="replace") + b"\n"


def csv_rows(cases: Iterable[Case]) -> Iterator[bytes]:
    for number, case in enumerate(cases, 1):
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        if number == 1:
            # Excel needs this mark to read UTF-8. Other readers take it for a part of the first heading,
            # so the first column is one that nobody needs.
            yield codecs.BOM_UTF8
            writer.writerow(["row", *case])
        writer.writerow([number, *map(_cell, case.values())])
        yield text.getvalue().encode(errors="replace")


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return _json(value) if isinstance(value, (list, dict, bool)) else value
    is_formula = value.startswith(("\t", "\r")) or value.lstrip().startswith(_FORMULA_STARTS)
    return "'" + value if is_formula else value


def otlp_lines(lines: Iterable[Line], trace_ids: set[str], redact: Callable[[Any], Any]) -> Iterator[bytes]:
    """The lines as they were, with only the spans of these traces."""
    for line in lines:
        request = otlp_reader.parse_request(line.read())
        for resource in request["resourceSpans"]:
            scopes = resource.get("scopeSpans") or []
            for scope in scopes:
                scope["spans"] = [span for span in scope.get("spans") or () if span["traceId"] in trace_ids]
            resource["scopeSpans"] = [scope for scope in scopes if scope["spans"]]
            _redact(resource.get("resource") or {}, redact)
        request["resourceSpans"] = [each for each in request["resourceSpans"] if each["scopeSpans"]]
        for span in otlp_reader.spans_of(request):
            for holder in (
                span,
                span.get("status") or {},
                *(span.get("events") or ()),
                *(span.get("links") or ()),
            ):
                _redact(holder, redact)
        yield to_line({"resourceSpans": request["resourceSpans"]})


def _redact(holder: Json, redact: Callable[[Any], Any]) -> None:
    for member in holder.keys() & ("name", "message"):
        holder[member] = redact(holder[member])
    attributes = decode_attributes(holder.get("attributes"))
    if (clean := redact(attributes)) != attributes:
        holder["attributes"] = encode_attributes(clean)
