"""What the commands share in handling files: safe output, and a progress bar."""

from __future__ import annotations

import gzip
import os
import signal
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from spanloom.cli import CommandError
from spanloom.export.otlp_reader import STANDARD_INPUT


def _status(path: str, standard: IO[Any]) -> os.stat_result | None:
    try:
        return os.fstat(standard.fileno()) if path == STANDARD_INPUT else os.stat(path)
    except (OSError, ValueError):
        return None


def refuse_to_overwrite(sources: Sequence[str], target: str) -> None:
    written = _status(target, sys.stdout)
    for source in sources:
        read = _status(source, sys.stdin)
        if read and written and stat.S_ISREG(read.st_mode) and os.path.samestat(read, written):
            raise CommandError("the output is the input file; choose another")


@contextmanager
def output(path: str) -> Iterator[IO[bytes]]:
    """`-` is standard output. A name that ends in .gz is compressed."""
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


def total_size(paths: Sequence[str]) -> int | None:
    """None if some of the input is piped or compressed, so that its size is unknown."""
    total = 0
    for path in paths:
        status = _status(path, sys.stdin)
        if status is None or not stat.S_ISREG(status.st_mode) or path.lower().endswith(".gz"):
            return None
        total += status.st_size
    return total


@contextmanager
def progress(title: str, total: int | None, *, hidden: bool = False) -> Iterator[Callable[[int], None]]:
    """Gives a function that advances a bar. The bar is drawn only on a terminal, and is erased at the end."""
    if hidden or not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich import console, progress

    columns = (progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn())
    terminal = console.Console(stderr=True)
    with progress.Progress(title, *columns, console=terminal, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda amount: bar.advance(task, amount)
