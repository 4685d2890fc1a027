"""Older releases run sync tools and steps in a thread pool without their context. This carries it over."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from opentelemetry.context import Context, attach, detach, get_current

from spanloom.extend import Args, Kwargs, Patcher, Runtime, guarded
from spanloom.integrations.llama_index.steps import is_step


def _install(patcher: Patcher, runtime: Runtime) -> None:
    tools = sys.modules.get("llama_index.core.tools.function_tool")
    if not (hasattr(tools, "contextvars") and "workflows.runtime" in sys.modules):
        patcher.wrap("concurrent.futures.thread:ThreadPoolExecutor.submit", _submit)


def _submit(submit: Any, pool: Any, args: Args, kwargs: Kwargs) -> Any:
    context = get_current()
    is_carried = guarded(_is_the_frameworks, args[0]) if context and args else False
    if is_carried:
        args = (partial(_run_in, context, args[0]), *args[1:])
    return submit(*args, **kwargs)


def _is_the_frameworks(job: Any) -> bool:
    """The application's own jobs are left alone."""
    function = job.func if isinstance(job, partial) else job
    return is_step(function) or str(getattr(function, "__module__", "")).startswith("llama_index.core.")


def _run_in(context: Context, job: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = attach(context)
    try:
        return job(*args, **kwargs)
    finally:
        detach(token)


HOOKS = [_install]
