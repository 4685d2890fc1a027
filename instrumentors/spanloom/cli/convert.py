"""`spanloom convert`: translates a trace file, one request at a time."""

from __future__ import annotations

import argparse
import re
from collections import Counter
from typing import IO

from spanloom.cli import CommandError, files, say
from spanloom.export.otlp_json import (
    MAX_LINE_BYTES,
    MAX_NESTING,
    Json,
    decode_attributes,
    encode_attributes,
    to_line,
)
from spanloom.export.otlp_reader import Entry, read_requests
from spanloom.export.otlp_schema import ERROR, SPAN_KINDS
from spanloom_conventions.tables import key_maps
from spanloom_conventions.translation.round_trip import leftovers_of
from spanloom_conventions.translation.translator import SpanData, is_spanloom_scope, translate_span

_INDEX = re.compile(r"(?<=\.)[0-9]+(?=\.)")
_MAX_REPORTED_KEYS = 200
# A file that begins with this many bad lines is not a trace file.
_MAX_OPENING_FAULTS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"A line may be up to {MAX_LINE_BYTES // 2**20} MB, and a value nested up to {MAX_NESTING} deep. "
        "The exit status is 1 if some lines could not be read, and 2 if nothing was converted."
    )
    parser.add_argument(
        "input", metavar="IN", help="OTLP JSON or JSON lines, plain or gzip; - is standard input"
    )
    parser.add_argument("--to", required=True, type=_word, choices=key_maps.CONVENTIONS)
    parser.add_argument("--genai-version", type=_word, choices=key_maps.GENAI_VERSIONS)
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        default="-",
        help="gzip if it ends in .gz; standard output by default",
    )


def _word(text: str) -> str:
    return text.strip().lower()


def run(arguments: argparse.Namespace) -> int:
    files.refuse_to_overwrite([arguments.input], arguments.output)
    conversion = _Conversion(arguments.to, arguments.genai_version)
    size = files.total_size([arguments.input])
    with (
        files.output(arguments.output) as output,
        files.progress("Converting", size, hidden=output.isatty()) as advance,
    ):
        for entry in read_requests(arguments.input):
            conversion.convert(entry, output)
            advance(len(entry.data))
        conversion.check_input(at_end=True)
    conversion.report()
    return 1 if conversion.bad_lines else 0


class _Conversion:
    def __init__(self, to: str, genai_version: str | None) -> None:
        self.to, self.genai_version = to, genai_version
        self.requests = self.bad_lines = self.spans = self.changed = 0
        self.unmapped: Counter[str] = Counter()

    def convert(self, entry: Entry[Json], output: IO[bytes]) -> None:
        if entry.request is None:
            self.bad_lines += 1
            is_copied = bool(entry.data) and not output.isatty()
            say(f"line {entry.line}: {entry.damage}; {'copied as it is' if is_copied else 'left out'}")
            self.check_input(at_end=False)
            if is_copied:
                output.write(entry.data.rstrip(b"\r\n") + b"\n")
            return
        self.requests += 1
        for resource in entry.request.get("resourceSpans") or ():
            for scope in resource.get("scopeSpans") or ():
                is_spanloom = is_spanloom_scope((scope.get("scope") or {}).get("name"))
                for span in scope.get("spans") or ():
                    self._translate(span, is_spanloom)
        output.write(to_line(entry.request))

    def check_input(self, at_end: bool) -> None:
        if not self.requests and self.bad_lines >= (1 if at_end else _MAX_OPENING_FAULTS):
            raise CommandError("the input is not an OTLP JSON trace file")

    def _translate(self, span: Json, is_spanloom: bool) -> None:
        kind = span.get("kind") or 0
        given = SpanData(
            decode_attributes(span.get("attributes")),
            span.get("name"),
            SPAN_KINDS[kind] if kind < len(SPAN_KINDS) else None,
            [
                (each.get("name", ""), decode_attributes(each.get("attributes")))
                for each in span.get("events") or ()
            ],
            has_parent=bool(span.get("parentSpanId")),
            failed=(span.get("status") or {}).get("code") == ERROR,
            is_spanloom=is_spanloom,
        )
        result = translate_span(given, self.to, self.genai_version)
        self.spans += 1
        if result == given:
            return
        self.changed += 1
        span["attributes"] = encode_attributes(result.attributes)
        if result.name != given.name:
            span["name"] = result.name
        if result.kind != given.kind:
            span["kind"] = SPAN_KINDS.index(result.kind)
        for key in {_INDEX.sub("N", key[:200]) for key, _ in leftovers_of(result.attributes)}:
            is_listed = key in self.unmapped or len(self.unmapped) < _MAX_REPORTED_KEYS
            self.unmapped[key if is_listed else "(other keys)"] += 1

    def report(self) -> None:
        faults = f"; {self.bad_lines:,} of the lines could not be read" if self.bad_lines else ""
        say(f"{self.changed:,} of {self.spans:,} spans translated to {self.to}{faults}")
        if self.unmapped:
            say("Not mapped exactly, and kept under spanloom.unmapped (spans, key):")
        for key, count in sorted(self.unmapped.items(), key=lambda pair: (-pair[1], pair[0])):
            say(f"{count:>9,}  {key}")
