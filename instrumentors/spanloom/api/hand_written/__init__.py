"""Hand-written agents: the functions and registries that the `trace` setting lists."""

from __future__ import annotations

import atexit
import inspect
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from spanloom.api import operations
from spanloom.api.block import Block
from spanloom.api.guardrails import guardrail
from spanloom.api.hand_written.discovery import Found
from spanloom.api.hand_written.registries import Registries
from spanloom.api.hand_written.script import Wanted, may_be_the_script, when_script_defines
from spanloom.api.hand_written.tracing import FunctionTracer
from spanloom.diagnostics import guarded, warn_once
from spanloom.kinds import rerank
from spanloom.patching.patcher import Patcher
from spanloom.runtime import call_ids
from spanloom.runtime.runtime import Runtime

_BLOCKS: dict[str, Callable[[], Block[Any]]] = {
    "agents": operations.turn,
    "tools": operations.tool,
    "retrievers": operations.retrieval,
    "rerankers": operations.rerank,
    "guardrails": guardrail,
    "detectors": partial(guardrail, detects=True),
}
_Apply = Callable[[Any, str], object]


def install(patcher: Patcher, runtime: Runtime) -> None:
    listed = runtime.settings.sections["trace"]
    registries = Registries(patcher)
    if listed.rerankers:
        rerank.name_after_cross_encoder(patcher, runtime)
    targets: list[tuple[str, _Apply]] = [
        (path, partial(_trace_function, patcher, registries.tracer, make))
        for kind, make in _BLOCKS.items()
        for path in getattr(listed, kind)
    ]
    targets += [
        (path, lambda owner, name: registries.add(getattr(owner, name))) for path in listed.tool_registries
    ]

    unseen = {path for path, _ in targets}

    def found(path: str, apply: _Apply, module: object) -> None:
        unseen.discard(path)
        guarded(_apply_to, module, path, apply)

    in_script: Wanted = []
    for path, apply in targets:
        module, _, name = path.partition(":")
        if not module or not name:
            unseen.discard(path)
            _warn(path, "it is not of the form module:name")
            continue
        if may_be_the_script(module):
            in_script.append((module, name.partition(".")[0], partial(found, path, apply)))
        if module != "__main__":
            patcher.on_import(module, partial(found, path, apply))
    if in_script:
        patcher.on_undo(when_script_defines(in_script))
    _warn_later_of_missing_modules(patcher, unseen)


def _warn(path: str, why: str) -> None:
    warn_once(f"{path} in [trace] is not traced: {why}")


def _apply_to(module: object, path: str, apply: _Apply) -> None:
    owner: Any = module
    *parents, name = path.partition(":")[2].split(".")
    for parent in parents:
        owner = getattr(owner, parent, None)
    if not hasattr(owner, name):
        _warn(path, "the module has no such name")
    elif apply(owner, name) is False:
        _warn(path, "it is not a Python function, or holds none")


def _trace_function(
    patcher: Patcher, tracer: FunctionTracer, make: Callable[[], Block[Any]], owner: Any, name: str
) -> bool:
    function = inspect.getattr_static(owner, name, None) or getattr(owner, name)
    is_own = name in getattr(owner, "__dict__", ()) or isinstance(owner, ModuleType)
    family = None if is_own else owner if isinstance(owner, type) else type(owner)
    if isinstance(function, type) or not tracer.trace(Found(None, function, owner, name, family), make()):
        return False
    if (stand_in := inspect.getattr_static(owner, name, function)) is not function:
        patcher.on_undo(partial(tracer.put_back, Found(None, stand_in, owner, name)))
    return True


def _warn_later_of_missing_modules(patcher: Patcher, unseen: set[str]) -> None:
    """The check waits, because at start-up the application's own directory is not on the path yet."""

    def check() -> None:
        for path in list(unseen):
            unseen.discard(path)
            if not _exists(path.partition(":")[0]):
                _warn(path, "there is no such module")

    call_ids.reply_listeners.append(check)
    atexit.register(check)
    patcher.on_undo(partial(call_ids.reply_listeners.remove, check))
    patcher.on_undo(partial(atexit.unregister, check))


def _exists(module: str) -> bool:
    """Whether the module exists, as far as can be told without importing anything."""
    parts = module.split(".")
    for depth in range(1, len(parts) + 1):
        name = ".".join(parts[:depth])
        if name not in sys.modules:
            try:
                return find_spec(name) is not None
            except (ImportError, ValueError):
                return False
    return True


HOOKS = [install]
