"""A persistent process for each suite, which imports the libraries once and forks the subjects.

Two interpreters started apart differ by more than the cost that is measured, through memory layout alone.
A traced subject and its untraced twin are forks of one parent, so they share most of it.
"""

from __future__ import annotations

import gc
import multiprocessing
import subprocess
import sys
import traceback
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec
from multiprocessing.connection import Connection
from typing import Any

from benchmarks import suites
from benchmarks.cases import Case
from benchmarks.environments import CHECKOUT, Environment
from benchmarks.suites import Variant

_SERVE = "from benchmarks.workers import serve; serve()"
# glibc moves these limits as a process runs. Two twins can then differ by milliseconds of page faults.
_STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}


class WorkerError(Exception):
    """Carries the traceback of what went wrong in another process."""


class Worker:
    """The harness's end. It calls the methods of `_Parent` by name."""

    def __init__(self, environment: Environment) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        self._process = subprocess.Popen(
            [environment.python, "-c", _SERVE, environment.suite, str(theirs.fileno())],
            cwd=CHECKOUT,
            env=environment.variables() | _STEADY_HEAP,
            pass_fds=[theirs.fileno()],
            stdout=sys.__stderr__,
        )
        theirs.close()

    def ask(self, method: str, *arguments: object) -> Any:
        return _ask(self._connection, method, arguments)

    def close(self) -> None:
        self._connection.close()
        self._process.wait()


class _Parent:
    def __init__(self, suite: str) -> None:
        self._suite = suite
        self._subjects: dict[object, tuple[Any, Connection]] = {}

    def describe(self) -> dict[str, Any]:
        source = find_spec("spanloom") if self._suite == suites.SPANLOOM else None
        return {
            "versions": {each.name.lower().replace("_", "-"): each.version for each in distributions()},
            "source": source and source.origin,
        }

    def libraries(self) -> list[str]:
        return list(suites.instrumentors(self._suite))

    def fork(self, key: object, case: Case, variant: Variant | None) -> None:
        import_module("benchmarks.subject")
        import_module(case.builder.partition(":")[0])
        suites.load(self._suite, () if case.pipeline == "zero-code" else case.libraries)
        gc.freeze()
        ours, theirs = multiprocessing.Pipe()
        arguments = (theirs, self._suite, case, variant)
        process = multiprocessing.get_context("fork").Process(target=_be_subject, args=arguments, daemon=True)
        process.start()
        theirs.close()
        self._subjects[key] = process, ours

    def tell(self, key: object, method: str, *arguments: object) -> Any:
        return _ask(self._subjects[key][1], method, arguments)

    def dismiss(self) -> None:
        while self._subjects:
            process, connection = self._subjects.popitem()[1]
            process.kill()
            process.join()
            connection.close()


def _be_subject(connection: Connection, suite: str, case: Case, variant: Variant | None) -> None:
    from benchmarks.subject import Subject

    try:
        subject = Subject(suite, case, variant)
    except Exception:
        connection.recv()
        connection.send(WorkerError(traceback.format_exc()))
    else:
        _serve(connection, subject)


def _ask(connection: Connection, method: str, arguments: tuple[object, ...]) -> Any:
    try:
        connection.send((method, arguments))
        answer = connection.recv()
    except (EOFError, ConnectionError):
        raise WorkerError("the process ended without an answer") from None
    if isinstance(answer, WorkerError):
        raise answer
    return answer


def _serve(connection: Connection, servant: object) -> None:
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            answer = getattr(servant, method)(*arguments)
        except WorkerError as error:
            answer = error
        except Exception:
            answer = WorkerError(traceback.format_exc())
        connection.send(answer)


def serve() -> None:
    parent = _Parent(sys.argv[1])
    try:
        _serve(Connection(int(sys.argv[2])), parent)
    finally:
        parent.dismiss()
