"""Calls the application's function, of whatever kind, and waits for the work that it leaves running."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import copy
import inspect
import sys
import threading
from collections.abc import AsyncIterable, Callable, Iterator
from concurrent import futures
from functools import cache, partial
from time import monotonic
from typing import Any

from spanloom.cli import CommandError
from spanloom.cli.export.cases import Case
from spanloom.patching.calls import Args, Kwargs
from spanloom.patching.patcher import Patcher

GRACE_SECONDS = 10
_HISTORY_NAMES = ("history", "chat_history")


class Application:
    def __init__(self, function: Callable[..., Any], patcher: Patcher) -> None:
        try:
            signature = inspect.signature(function)
            self._wanted = [name for name in (*_HISTORY_NAMES, "case") if name in signature.parameters]
            signature.bind("", **dict.fromkeys(self._wanted))
        except (TypeError, ValueError) as error:
            takes = "it must take the question, and may take `history` and `case`"
            raise CommandError(f"cannot call the function: {error}; {takes}") from None
        self.takes_history = bool(self._wanted)
        self._function = function
        self._jobs: list[futures.Future[Any]] = []
        self._known = {*threading.enumerate(), *_tasks()}  # No case waits for these.
        patcher.wrap_attribute(futures.ThreadPoolExecutor, "submit", self._submit)

    def ask(self, case: Case) -> Any:
        """The function's result. What it streams comes as a `Streamed`."""
        given = copy.deepcopy({name: case if name == "case" else case["history"] for name in self._wanted})
        result = self._function(case["question"], **given)
        if inspect.isawaitable(result) or _is_async_stream(result):
            result = _loop().run(_finish(result), context=contextvars.copy_context())
        return Streamed(result) if isinstance(result, Iterator) else result

    def _submit(self, submit: Any, _: Any, args: Args, kwargs: Kwargs) -> Any:
        self._jobs.append(job := submit(*args, **kwargs))
        return job

    def wait_for_background(self) -> bool:
        """A thread or task may call a tool after the answer is given. False if one is still running."""
        deadline = monotonic() + GRACE_SECONDS
        while (waits := self._new_work()) and monotonic() < deadline:
            for wait in waits:
                wait(max(deadline - monotonic(), 0))
        self._jobs.clear()
        self._known.update(threading.enumerate(), _tasks())
        return not waits

    def _new_work(self) -> list[Callable[[float], object]]:
        waits: list[Callable[[float], object]] = []
        if tasks := _tasks() - self._known:
            waits.append(lambda seconds: _loop().run(asyncio.wait(tasks, timeout=seconds)))
        waits += [partial(futures.wait, [job]) for job in self._jobs if not job.done()]
        new = (each for each in threading.enumerate() if each not in self._known)
        return waits + [each.join for each in new if not _is_worker(each)]


@cache
def _loop() -> asyncio.Runner:
    """One event loop serves every replay, since a client is bound to the loop in which it first ran."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    atexit.register(runner.close)
    return runner


def _tasks() -> set[asyncio.Task[Any]]:
    return asyncio.all_tasks(_loop().get_loop()) if _loop.cache_info().currsize else set()


def _is_worker(thread: threading.Thread) -> bool:
    """A pool's thread or a library's daemon waits for more work, and so never ends."""
    code = getattr(thread, "_target", None) or getattr(thread, "function", None) or type(thread)
    module = str(getattr(code.func if isinstance(code, partial) else code, "__module__", ""))
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None) or ""
    is_library = package in (*sys.stdlib_module_names, "spanloom") or "-packages" in file
    return package == "concurrent" or (thread.daemon and is_library)


class Streamed(list[Any]):
    pass


def _is_async_stream(result: Any) -> bool:
    """A web framework's streaming response has its stream in `body_iterator`."""
    return isinstance(getattr(result, "body_iterator", result), AsyncIterable)


async def _finish(result: Any) -> Any:
    while inspect.isawaitable(result):
        result = await result
    if _is_async_stream(result):
        return Streamed([item async for item in getattr(result, "body_iterator", result)])
    return result
