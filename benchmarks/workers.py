"""A persistent process for each suite, which imports the libraries once and forks the subjects.

Two interpreters started apart differ by more than the cost that is measured, through memory layout alone.
A traced subject and its untraced twin descend from one parent, so they share most of it. Launching a peer
takes seconds, so the parent forks one launched process for each variant, and subjects are forks of those.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any, NoReturn

from benchmarks import suites
from benchmarks.environments import CHECKOUT, Environment
from benchmarks.suites import Variant

_SERVE = "from benchmarks.workers import serve; serve()"
# glibc moves these limits as a process runs. Two twins can then differ by milliseconds of page faults.
_STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
_SUBJECT = "benchmarks.subject:Subject"

_connections: list[Connection] = []
"""This process's ends. A fork closes them, so that every process ends when the one above it does."""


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


class _Fork:
    """A child process that makes an object and answers for it."""

    def __init__(self, make: Callable[..., object], *arguments: object) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        _connections.append(self._connection)
        self._pid = os.fork()
        if self._pid == 0:
            try:
                while _connections:
                    _connections.pop().close()
                _serve(theirs, lambda: make(*arguments))
            finally:
                os._exit(0)
        theirs.close()

    def ask(self, method: str, *arguments: object) -> Any:
        return _ask(self._connection, method, arguments)

    def close(self) -> None:
        _connections.remove(self._connection)
        self._connection.close()
        os.waitpid(self._pid, 0)


class _Parent:
    def __init__(self, suite: str) -> None:
        self._suite = suite
        self._launched: dict[Variant | None, _Fork] = {}
        self._homes: dict[object, _Fork] = {}

    def describe(self) -> dict[str, Any]:
        source = find_spec("spanloom") if self._suite == suites.SPANLOOM else None
        return {
            "versions": {each.name.lower().replace("_", "-"): each.version for each in distributions()},
            "source": source and source.origin,
        }

    def libraries(self) -> list[str]:
        return list(suites.instrumentors(self._suite))

    def load(self, modules: list[str]) -> None:
        """Naming a whole run's modules at once saves launching again for each."""
        if missing := [name for name in modules if name not in sys.modules]:
            while self._launched:
                self._launched.popitem()[1].close()
            for name in ("benchmarks.subject", *missing):
                import_module(name)
            suites.load(self._suite)
            gc.freeze()

    def fork(self, key: object, case: Any, variant: Variant | None, kind: str = _SUBJECT) -> None:
        self.load([case.module])
        if variant not in self._launched:
            self._launched[variant] = _Fork(_Launched, self._suite, variant)
        self._homes[key] = self._launched[variant]
        self._homes[key].ask("fork", key, case, kind)

    def tell(self, key: object, method: str, *arguments: object) -> Any:
        return self._homes[key].ask("tell", key, method, *arguments)

    def dismiss(self) -> None:
        self._homes.clear()
        for launched in self._launched.values():
            with suppress(WorkerError):  # A launch that failed has no subjects.
                launched.ask("dismiss")


class _Launched:
    def __init__(self, suite: str, variant: Variant | None) -> None:
        resolve_name("benchmarks.launch:launch")(suite, variant)
        gc.freeze()
        self._suite, self._variant = suite, variant
        self._subjects: dict[object, _Fork] = {}

    def fork(self, key: object, case: Any, kind: str) -> None:
        self._subjects[key] = _Fork(resolve_name(kind), self._suite, case, self._variant)

    def tell(self, key: object, method: str, *arguments: object) -> Any:
        return self._subjects[key].ask(method, *arguments)

    def dismiss(self) -> None:
        while self._subjects:
            self._subjects.popitem()[1].close()


def _ask(connection: Connection, method: str, arguments: tuple[object, ...]) -> Any:
    try:
        connection.send((method, arguments))
        answer = connection.recv()
    except (EOFError, ConnectionError):
        raise WorkerError("the process ended without an answer") from None
    if isinstance(answer, WorkerError):
        raise answer
    return answer


def _serve(connection: Connection, make: Callable[[], object]) -> None:
    """The servant is made at the first question, so that a failure to make it is that question's answer."""
    _connections.append(connection)
    servant = None
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            servant = servant or make()
            answer = getattr(servant, method)(*arguments)
        except WorkerError as error:
            answer = error
        except Exception:
            answer = WorkerError(traceback.format_exc())
        connection.send(answer)


def _refuse(*_: object, **__: object) -> NoReturn:
    raise OSError("the benchmark opens no connection")


def serve() -> None:
    socket.getaddrinfo = socket.socket.connect = _refuse
    _serve(Connection(int(sys.argv[2])), lambda: _Parent(sys.argv[1]))
    os._exit(0)  # Unloading every library takes seconds.
