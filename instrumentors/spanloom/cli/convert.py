"""`spanloom convert`: translates a trace file, one request at a time."""

from __future__ import annotations

import argparse
import gzip
import os
import re
import signal
import stat
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from spanloom.cli import CommandError
from spanloom.diagnostics import printable
from spanloom.export.otlp_json import (
    MAX_LINE_BYTES,
    MAX_NESTING,
    Json,
    decode_attributes,
    encode_attributes,
    to_line,
)
from spanloom.export.otlp_reader import STANDARD_INPUT, Entry, read_requests
from spanloom.export.otlp_schema import ERROR, SPAN_KINDS
from spanloom_conventions.tables import dialects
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
    parser.add_argument("--to", required=True, type=_word, choices=dialects.CONVENTIONS)
    parser.add_argument("--genai-version", type=_word, choices=dialects.GENAI_VERSIONS)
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
    _refuse_to_overwrite(arguments.input, arguments.output)
    conversion = _Conversion(arguments.to, arguments.genai_version)
    with _output(arguments.output) as output, _progress(arguments.input, output) as advance:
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
            _say(f"line {entry.line}: {entry.damage}; {'copied as it is' if is_copied else 'left out'}")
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
        _say(f"{self.changed:,} of {self.spans:,} spans translated to {self.to}{faults}")
        if self.unmapped:
            _say("Not mapped exactly, and kept under spanloom.unmapped (spans, key):")
        for key, count in sorted(self.unmapped.items(), key=lambda pair: (-pair[1], pair[0])):
            _say(f"{count:>9,}  {key}")


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _status(path: str, standard: IO[Any]) -> os.stat_result | None:
    try:
        return os.fstat(standard.fileno()) if path == STANDARD_INPUT else os.stat(path)
    except (OSError, ValueError):
        return None


def _refuse_to_overwrite(source: str, target: str) -> None:
    read, written = _status(source, sys.stdin), _status(target, sys.stdout)
    if read and written and stat.S_ISREG(read.st_mode) and os.path.samestat(read, written):
        raise CommandError("the output is the input file; choose another")


@contextmanager
def _output(path: str) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        stream: Any = sys.stdout.buffer
        if path != STANDARD_INPUT:
            existing = _status(path, sys.stdout)
            is_special = existing is not None and not stat.S_ISREG(existing.st_mode)
            stream = stack.enter_context(open(path, "wb") if is_special else _replacing(path))  # noqa: SIM115
            if path.lower().endswith(".gz"):
                stream = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
        yield stream


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """An owner-only file that takes the place of `path` once it is whole."""
    target = os.path.realpath(path)
    try:
        descriptor, partial = tempfile.mkstemp(".part", ".spanloom-", os.path.dirname(target))
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from None
    try:
        with _ending_cleanly(), open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(partial, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


@contextmanager
def _ending_cleanly() -> Iterator[None]:
    """By default SIGTERM would skip the removal of the partial file."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, previous)
        yield


@contextmanager
def _progress(path: str, output: IO[bytes]) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty() or output.isatty():
        yield lambda size: None
        return
    from rich import console, progress

    status = _status(path, sys.stdin)
    is_sized = status is not None and stat.S_ISREG(status.st_mode) and not path.lower().endswith(".gz")
    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn())
    terminal = console.Console(stderr=True)
    with progress.Progress(
        "Converting", *columns, console=terminal, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=status.st_size if status and is_sized else None)
        yield lambda size: bar.advance(task, size)
