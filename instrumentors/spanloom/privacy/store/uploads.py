"""What the writer needs of a store: to create files, with no right to list or read any."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from spanloom.privacy.store.files import client_errors, file_system, is_object_store, open_files

_UPLOADS_AT_ONCE = 32


class Target(Protocol):
    def has(self, path: str) -> bool: ...
    def write_all(self, contents: Mapping[str, bytes]) -> None: ...


def open_target(location: str) -> Target:
    if is_object_store(location) and file_system(location, asynchronous=True)[0].async_impl:
        return _Uploads(location)
    return open_files(location)


class _Inline(ThreadPoolExecutor):
    """Runs a task at once. A real pool refuses work once the program has ended, when we still upload."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class _Uploads:
    """An object store's async client, on an event loop that runs in the writer's own thread."""

    def __init__(self, url: str) -> None:
        import asyncio

        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(_Inline())
        # The client lives as long as the process, and would complain at exit that it was never closed.
        self._loop.set_exception_handler(lambda loop, context: None)
        self._system, self._root = file_system(url, asynchronous=True, loop=self._loop)
        self._may_read = True

    @client_errors()
    def has(self, path: str) -> bool:
        """False also if the credentials do not allow us to know."""
        try:
            return self._may_read and bool(self._loop.run_until_complete(self._system._info(self._at(path))))
        except PermissionError:
            self._may_read = False
        except FileNotFoundError:
            pass
        return False

    @client_errors()
    def write_all(self, contents: Mapping[str, bytes]) -> None:
        objects = {self._at(path): data for path, data in contents.items()}
        self._loop.run_until_complete(self._system._pipe(objects, batch_size=_UPLOADS_AT_ONCE))

    def _at(self, path: str) -> str:
        return f"{self._root}/{path}"
