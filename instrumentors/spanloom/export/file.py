"""Appends spans to a local file as OTLP JSON lines, for `spanloom show`."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator, Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from spanloom.diagnostics import contain, warn_once
from spanloom.environment_variables import OTEL_PYTHON_SPANLOOM_FILE
from spanloom.export.otlp_json import MAX_LINE_BYTES, encode_spans, to_line

DEFAULT_FILE = "spanloom-traces.jsonl"

# A line fits the usual limit on an OTLP request, so that it can be sent on as it is.
_USUAL_LINE_BYTES = 4 * 1024 * 1024
# Without O_NONBLOCK, opening a pipe that nobody reads would wait for ever.
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def configured_path() -> str:
    return os.path.expanduser(os.environ.get(OTEL_PYTHON_SPANLOOM_FILE, "").strip() or DEFAULT_FILE)


class FileSpanExporter(SpanExporter):
    """Each line is one appending write on a file opened for it.

    So processes can share the file with no lock, and it can be rotated or deleted at any time.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = configured_path() if path is None else os.path.expanduser(path)
        try:
            self.path = os.path.abspath(self.path)
        except OSError:
            pass  # The working directory is gone. Exporting will say so.

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            for line in _lines(spans):
                self._append(line)
        except OSError as error:
            warn_once(f"spans are being lost: cannot write to {self.path}: {error.strerror}")
        except Exception as error:
            contain(error)
        else:
            return SpanExportResult.SUCCESS
        return SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True

    def _append(self, line: bytes) -> None:
        descriptor = self._open()
        try:
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                _keep_private(descriptor, status)
                if status.st_size and not _ends_a_line(self.path, status.st_size):
                    line = b"\n" + line
            elif hasattr(os, "O_NONBLOCK"):
                os.set_blocking(descriptor, True)
            # The rest is not written after a short write: another process may have appended by then.
            if os.write(descriptor, line) < len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        finally:
            os.close(descriptor)

    def _open(self) -> int:
        try:
            return os.open(self.path, _APPEND, 0o600)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
            return os.open(self.path, _APPEND, 0o600)


def _lines(spans: Sequence[ReadableSpan]) -> Iterator[bytes]:
    if not spans:
        return
    line = to_line(encode_spans(spans))
    if len(spans) > 1 and len(line) > _USUAL_LINE_BYTES:
        del line
        yield from _lines(spans[: len(spans) // 2])
        yield from _lines(spans[len(spans) // 2 :])
    elif len(line) <= MAX_LINE_BYTES:
        yield line
    else:
        warn_once(f"a span larger than {MAX_LINE_BYTES // 2**20} MB was left out of the trace file")


def _keep_private(descriptor: int, status: os.stat_result) -> None:
    """A file that was there already may be open to everyone. A grant to its group alone is deliberate."""
    if status.st_mode & stat.S_IRWXO and os.name == "posix":
        try:
            os.fchmod(descriptor, 0o600)
        except OSError:
            warn_once("the trace file is open to other users, and its permissions cannot be changed")


def _ends_a_line(path: str, size: int) -> bool:
    """False after a writer was killed or ran out of room. At worst, a race adds a blank line."""
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(size - 1)
            return file.read(1) == b"\n"
    except OSError:
        return False
