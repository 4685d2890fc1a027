"""Writes to a store in the background. When it cannot keep up it loses content, and never blocks."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from queue import SimpleQueue
from typing import Any, NamedTuple
from urllib.parse import quote

from opentelemetry.instrumentation.utils import suppress_instrumentation

from spanloom.diagnostics import contain, warn_once
from spanloom.privacy.store import layout
from spanloom.privacy.store.entries import MAX_ENTRY_BYTES, TraceTexts
from spanloom.privacy.store.files import Files, open_files, public_url, resolve
from spanloom.privacy.store.layout import Address, StoreError
from spanloom_conventions.model.values import dumps, loads

MAX_QUEUED_BYTES = 64 * 1024 * 1024
EXIT_SECONDS = 10.0
_JOB_BYTES = 4096  # what a job counts for besides its content
_REMEMBERED_TRACES = 64

Scrub = Callable[[Any], Any]

# Held while the writer's thread imports a library. A child forked just then would be left with half of it.
loading = threading.RLock()


class ContentLost(Exception):
    """Counted among Spanloom's internal errors."""


class _Job(NamedTuple):
    address: Address
    created: str
    content: bytes  # JSON, or nothing if the job only names the trace's owners
    owners: tuple[str, ...]
    key_id: str | None
    scrub: Scrub | None


class StoreWriter:
    def __init__(self, location: str) -> None:
        self.location = location
        self.url = public_url(location)
        self.reset()

    def reset(self) -> None:
        """Also after a fork: the parent writes what it had queued, and its thread and locks are gone."""
        self.lost = 0
        self._jobs: SimpleQueue[_Job | threading.Event] = SimpleQueue()
        self._lock = threading.RLock()
        self._queued_bytes = 0
        self._is_running = self._is_exiting = self._has_stalled = False
        self._texts_of = lru_cache(maxsize=_REMEMBERED_TRACES)(lambda folder: TraceTexts())
        vars(self).pop("_files", None)

    @cached_property
    def _files(self) -> Files:
        with loading:
            return open_files(self.location)

    def put(
        self,
        fields: dict[str, Any],
        trace_id: int,
        owners: tuple[str, ...] = (),
        key_id: str | None = None,
        scrub: Scrub | None = None,
    ) -> dict[str, str]:
        """Queue the fields, and give a reference for each. No reference means that they were lost."""
        created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        address = Address(created[:10], f"{trace_id:032x}", os.urandom(12).hex())
        content = dumps(fields).encode() if fields else b""
        problem = None
        if len(content) > MAX_ENTRY_BYTES:
            problem = f"a span's content is larger than {MAX_ENTRY_BYTES >> 20} MB"
        elif self._queued_bytes + len(content) + _JOB_BYTES > MAX_QUEUED_BYTES:
            problem = "its queue is full"
        if problem is not None and content:
            self._lose(problem)
            fields, content = {}, b""
        # Owners get room of their own: without them, what the trace has already stored could not be erased.
        if content or (owners and self._queued_bytes < 2 * MAX_QUEUED_BYTES):
            self._submit(_Job(address, created, content, owners, key_id, scrub))
        return {field: f"{self.url}/{address.path}#{quote(field)}" for field in fields}

    def _submit(self, job: _Job) -> None:
        with self._lock:
            self._queued_bytes += len(job.content) + _JOB_BYTES
            is_running = self._is_running or self._start()
        if not is_running:
            self._do(job)
            return
        self._jobs.put(job)
        if self._is_exiting:
            self.finish()

    def _start(self) -> bool:
        try:
            threading.Thread(target=self._run, name="spanloom-content-store", daemon=True).start()
        except RuntimeError:
            return False  # The interpreter is shutting down.
        self._is_running = True
        # A child of `multiprocessing` ends without running `atexit`.
        if (util := sys.modules.get("multiprocessing.util")) is not None:
            util.Finalize(None, self.finish, exitpriority=-100)
        return True

    def flush(self, timeout: float) -> bool:
        """Wait for what is queued, and say whether that ended in time."""
        if not self._is_running:
            return True
        self._jobs.put(done := threading.Event())
        return done.wait(timeout)

    def finish(self) -> None:
        self._is_exiting = True
        if not self._has_stalled and not self.flush(EXIT_SECONDS):
            self._has_stalled = True
            self._lose(f"it was still busy {EXIT_SECONDS:g} s after the program ended")

    def _run(self) -> None:
        # An upload that was traced could give another span to store, without end.
        with suppress_instrumentation():
            while True:
                job = self._jobs.get()
                job.set() if isinstance(job, threading.Event) else self._do(job)
                del job

    def _do(self, job: _Job) -> None:
        try:
            try:
                self._write(job)
            except FileNotFoundError:
                self._write(job)  # A purge removed a folder just then.
        except StoreError as error:
            self._lose(str(error))
        except Exception as error:
            # The message of a redactor's or a client's error may quote content or credentials.
            self._lose(
                (isinstance(error, OSError) and error.errno and os.strerror(error.errno))
                or type(error).__name__
            )
        finally:
            with self._lock:
                self._queued_bytes -= len(job.content) + _JOB_BYTES

    def _write(self, job: _Job) -> None:
        files, address = self._files, job.address
        fields = loads(job.content) if job.content else None
        if fields and job.scrub is not None:
            fields = job.scrub(fields)
        # Asked each time, because another process may have erased the trace.
        present = set(files.names(address.folder))
        # Owners come first, so that a writer killed at any point leaves nothing that a purge would miss.
        for owner in job.owners:
            if owner not in present:
                if job.key_id is not None and owner.startswith("user"):
                    files.write(f"{layout.keys_folder(address.day)}/{job.key_id}", b"")
                files.write(f"{layout.owner_folder(address.day, owner)}/{address.trace}", b"")
                files.write(f"{address.folder}/{owner}", b"")
        if fields:
            texts = self._texts_of(address.folder)
            texts.keep_only({name.removesuffix(".json") for name in present})
            files.write(address.path, texts.encode(address.entry, job.created, fields))

    def _lose(self, cause: str) -> None:
        with self._lock:
            self.lost += 1
        warn_once(f"content was not stored in {self.url}: {cause}")
        contain(ContentLost())


_writers: dict[str, StoreWriter] = {}


def writer_for(location: str) -> StoreWriter:
    """The one writer that this process has for a store."""
    location = resolve(location)
    return _writers.get(location) or _writers.setdefault(location, StoreWriter(location))


def flush(timeout: float = EXIT_SECONDS) -> bool:
    """Wait until all queued content is written. False if `timeout` seconds were not enough."""
    deadline = time.monotonic() + timeout
    results = [writer.flush(max(deadline - time.monotonic(), 0)) for writer in list(_writers.values())]
    return all(results)


def _each(action: Callable[[StoreWriter], None]) -> None:
    for writer in list(_writers.values()):
        action(writer)


def _after_fork(in_child: bool) -> None:
    with suppress(RuntimeError):  # The wait timed out.
        loading.release()
    if in_child:
        _each(StoreWriter.reset)


atexit.register(_each, StoreWriter.finish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: loading.acquire(timeout=30),
        after_in_parent=lambda: _after_fork(False),
        after_in_child=lambda: _after_fork(True),
    )
