"""Carries the current context into the jobs that a library gives to a thread pool without it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from opentelemetry.context import Context, attach, detach

from spanloom.diagnostics import guarded
from spanloom.patching.calls import Args, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.operation import current_context


class PoolJobs:
    """A hook for the functions of one package, and those that `also` accepts. Other jobs are left alone."""

    def __init__(self, package: str, also: Callable[[Any], bool] = lambda _: False) -> None:
        self._prefix, self._also = f"{package}.", also

    def __call__(self, patcher: Patcher, _: object = None) -> None:
        patcher.wrap("concurrent.futures.thread:ThreadPoolExecutor.submit", self._submit)

    def _submit(self, submit: Any, pool: Any, args: Args, kwargs: Kwargs) -> Any:
        is_carried = guarded(self._belongs_to_library, args[0]) if args else False
        if is_carried and (context := current_context()):
            args = (partial(run_in, context, args[0]), *args[1:])
        return submit(*args, **kwargs)

    def _belongs_to_library(self, job: Any) -> bool:
        function = job.func if isinstance(job, partial) else job
        return str(getattr(function, "__module__", "")).startswith(self._prefix) or self._also(function)


def run_in(context: Context, job: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = attach(context)
    try:
        return job(*args, **kwargs)
    finally:
        detach(token)
