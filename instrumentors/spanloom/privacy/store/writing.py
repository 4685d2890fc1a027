"""Writes to a store in the background. When it cannot keep up it loses content, and never blocks."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, NamedTuple
from urllib.parse import quote

from opentelemetry.instrumentation.utils import suppress_instrumentation

from spanloom import finishing
from spanloom.diagnostics import contain, warn_once
from spanloom.privacy.store import layout
from spanloom.privacy.store.entries import MAX_ENTRY_BYTES, TraceTexts
from spanloom.privacy.store.files import public_url, resolve
from spanloom.privacy.store.layout import Address, StoreError
from spanloom.privacy.store.uploads import Target, open_target
from spanloom_conventions.model.values import dumps, loads

MAX_QUEUED_BYTES = 64 * 1024 * 1024
EXIT_SECONDS = 10.0  # how long the writer may go without progress once the program has ended
_EXIT_ROUNDS = 6
_BATCH_JOBS = 128
_JOB_BYTES = 4096  # what a job counts for besides its content
_REMEMBERED_TRACES = 64

Scrub = Callable[[Any], Any]


class ContentLost(Exception):
    """Counted among Spanloom's internal errors."""


class _Job(NamedTuple):
    address: Address
    created: str
    content: bytes  # JSON, or nothing if the job only names the trace's owners
    owners: tuple[str, ...]
    key_id: str | None
    scrub: Scrub | None
    response_id: str | None


class _Part(TraceTexts):
    """What this process has stored for one set of owners in one trace."""

    last_path: str | None = None


class StoreWriter:
    def __init__(self, location: str) -> None:
        self.location = location
        self.url = public_url(location)
        self._inherited: list[object] = []  # Freeing a parent's client would close the parent's connections.
        self._target: Target | None = None
        self.reset()

    def reset(self) -> None:
        """Also after a fork: the parent writes what it had queued, and its thread and locks are gone."""
        self.lost = 0
        self._jobs: SimpleQueue[_Job | threading.Event] = SimpleQueue()
        self._lock = threading.RLock()
        self._queued_bytes = 0
        self._is_running = self._is_exiting = self._has_stalled = False
        self._done = 0
        self._parts: dict[tuple[str, str], _Part] = {}  # by folder and part, oldest first
        self._inherited.append(self._target)
        self._target = None

    def put(
        self,
        fields: dict[str, Any],
        trace_id: int,
        owners: tuple[str, ...] = (),
        key_id: str | None = None,
        scrub: Scrub | None = None,
        response_id: str | None = None,
    ) -> dict[str, str]:
        """Queue the fields, and give a reference for each. No reference means that they were lost."""
        created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        address = Address(created[:10], f"{trace_id:032x}", layout.part_of(owners) + os.urandom(8).hex())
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
        if content or ((owners or response_id) and self._queued_bytes < 2 * MAX_QUEUED_BYTES):
            self._submit(_Job(address, created, content, owners, key_id, scrub, response_id))
        return {field: f"{self.url}/{address.path}#{quote(field)}" for field in fields}

    def _submit(self, job: _Job) -> None:
        with self._lock:
            self._queued_bytes += len(job.content) + _JOB_BYTES
            is_running = self._is_running or self._start()
        if not is_running:
            self._do([job])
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
        for _ in range(0 if self._has_stalled else _EXIT_ROUNDS):
            done = self._done
            if self.flush(EXIT_SECONDS):
                return
            if self._done == done:
                break
        if not self._has_stalled:
            self._has_stalled = True
            self._lose("it was still busy long after the program ended")

    def _run(self) -> None:
        # An upload that was traced could give another span to store, without end.
        with suppress_instrumentation():
            while True:
                self._take_batch()

    def _take_batch(self) -> None:
        items = [self._jobs.get()]
        while len(items) < _BATCH_JOBS and not self._jobs.empty():
            items.append(self._jobs.get())
        if jobs := [item for item in items if isinstance(item, _Job)]:
            self._do(jobs)
        for item in items:
            if isinstance(item, threading.Event):
                item.set()

    def _do(self, jobs: list[_Job]) -> None:
        try:
            try:
                self._write(jobs)
            except FileNotFoundError:
                self._parts.clear()
                self._write(jobs)  # A purge removed a folder just then.
        except Exception as error:
            self._parts.clear()  # Later entries must not cite what may not have been written.
            self._lose(_cause(error))
        finally:
            with self._lock:
                self._done += len(jobs)
                self._queued_bytes -= sum(len(job.content) + _JOB_BYTES for job in jobs)

    def _write(self, jobs: list[_Job]) -> None:
        if self._target is None:
            self._target = open_target(self.location)
        markers: dict[str, bytes] = {}
        entries: dict[str, bytes] = {}
        parts: dict[tuple[str, str], _Part] = {}
        for job in jobs:
            address = job.address
            key = address.folder, address.entry[: layout.PART_LENGTH]
            if key not in parts:
                part = self._parts.pop(key, None)
                # Another process may have erased the trace since, with its markers and the texts to cite.
                if part is None or part.last_path is None or not self._target.has(part.last_path):
                    part = _Part()
                    markers |= dict.fromkeys(_marker_paths(job, key[1]), b"")
                parts[key] = part
            if job.response_id:
                markers[f"{address.folder}/{layout.reply_marker(job.response_id)}.{key[1]}"] = b""
            if fields := self._fields_of(job):
                entries[address.path] = parts[key].encode(address.entry, job.created, fields)
                parts[key].last_path = address.path
        # Owners come first, so that a writer killed at any point leaves nothing that a purge would miss.
        self._target.write_all(markers)
        self._target.write_all(entries)
        self._parts = dict(list((self._parts | parts).items())[-_REMEMBERED_TRACES:])

    def _fields_of(self, job: _Job) -> Any:
        fields = loads(job.content) if job.content else None
        try:
            return job.scrub(fields) if fields and job.scrub is not None else fields
        except Exception as error:
            self._lose(_cause(error))
            return None

    def _lose(self, cause: str) -> None:
        with self._lock:
            self.lost += 1
        warn_once(f"content was not stored in {self.url}: {cause}")
        contain(ContentLost())


def _marker_paths(job: _Job, part: str) -> Iterator[str]:
    day, trace, _ = job.address
    for owner in job.owners:
        if job.key_id is not None and layout.kind_of(owner) == "user":
            yield f"{layout.keys_folder(day)}/{job.key_id}"
        yield f"{layout.owner_folder(day, owner)}/{trace}"
        yield f"{job.address.folder}/{owner}.{part}"


def _cause(error: Exception) -> str:
    """The message of a redactor's or a client's error may quote content or credentials."""
    if isinstance(error, StoreError):
        return str(error)
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else type(error).__name__


_writers: dict[str, StoreWriter] = {}


def writer_for(location: str) -> StoreWriter:
    """The one writer that this process has for a store."""
    location = resolve(location)
    return _writers.get(location) or _writers.setdefault(location, StoreWriter(location))


def flush(timeout: float = EXIT_SECONDS) -> bool:
    """Wait until all queued content is written. False if `timeout` seconds were not enough."""
    deadline = time.monotonic() + timeout
    finishing.drain()
    results = [writer.flush(max(deadline - time.monotonic(), 0)) for writer in list(_writers.values())]
    return all(results)


def _each(action: Callable[[StoreWriter], None]) -> None:
    for writer in list(_writers.values()):
        action(writer)


atexit.register(_each, StoreWriter.finish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _each(StoreWriter.reset))
