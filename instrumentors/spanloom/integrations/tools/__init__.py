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
from spanloom.diagnostics import guarded, warn_once
from spanloom.integrations.tools.registries import Registries
from spanloom.integrations.tools.script import Wanted, is_the_script, when_script_defines
from spanloom.kinds import cross_encoder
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
        cross_encoder.install(patcher)
    targets: list[tuple[str, _Apply]] = [
        (path, partial(_trace_function, patcher, make))
        for kind, make in _BLOCKS.items()
        for path in getattr(listed, kind)
    ]
    targets += [
        (path, lambda owner, name: registries.add(getattr(owner, name))) for path in listed.tool_registries
    ]

    unseen = {path for path, _ in targets}

    def found(path: str, apply: _Apply, module: ModuleType) -> None:
        unseen.discard(path)
        guarded(_apply_to, module, path, apply)

    in_script: Wanted = []
    for path, apply in targets:
        module, _, name = path.partition(":")
        if not module or not name:
            unseen.discard(path)
            _warn(path, "it is not of the form module:name")
            continue
        if is_the_script(module):
            in_script.append((name.partition(".")[0], partial(found, path, apply)))
        if module != "__main__":
            patcher.on_import(module, partial(found, path, apply))
    if in_script:
        patcher.on_undo(when_script_defines(in_script))
    _warn_later_of_missing_modules(patcher, unseen)


def _warn(path: str, why: str) -> None:
    warn_once(f"{path} in [trace] is not traced: {why}")


def _apply_to(module: ModuleType, path: str, apply: _Apply) -> None:
    owner: Any = module
    *parents, name = path.partition(":")[2].split(".")
    for parent in parents:
        owner = getattr(owner, parent, None)
    if not hasattr(owner, name):
        _warn(path, "the module has no such name")
    elif apply(owner, name) is False:
        _warn(path, "it is not a function, or holds none")


def _trace_function(patcher: Patcher, make: Callable[[], Block[Any]], owner: Any, name: str) -> bool:
    is_namespace = isinstance(owner, (type, ModuleType))
    function = inspect.getattr_static(owner, name) if is_namespace else getattr(owner, name)
    if isinstance(function, type) or not (callable(function) or isinstance(function, classmethod)):
        return False
    if not is_namespace and name in getattr(owner, "__dict__", ()):
        traced = vars(owner)[name] = patcher.wrapped(function, make().wrapper_for(function))
        patcher.on_undo(partial(_put_back, vars(owner), name, traced, function))
        return True
    if not is_namespace:
        owner, function = type(owner), inspect.getattr_static(type(owner), name, None)
        if function is None or inspect.isdatadescriptor(function):
            return False
    patcher.wrap_attribute(owner, name, make().wrapper_for(function))
    if isinstance(owner, ModuleType):
        _repoint_tables(patcher, owner, function, vars(owner)[name])
    return True


def _repoint_tables(patcher: Patcher, module: ModuleType, original: Any, traced: Any) -> None:
    """The module may have put the function in a dispatch table before it could be wrapped."""
    for table in list(vars(module).values()):
        if type(table) in (dict, list):
            for key, value in list(table.items() if type(table) is dict else enumerate(table)):
                if value is original:
                    table[key] = traced
                    patcher.on_undo(partial(_put_back, table, key, traced, original))


def _put_back(table: Any, key: Any, traced: Any, original: Any) -> None:
    try:
        if table[key] is traced:
            table[key] = original
    except LookupError:
        pass


def _warn_later_of_missing_modules(patcher: Patcher, unseen: set[str]) -> None:
    """Not now: at start-up the application's own directory is not on the path yet."""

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
    """As far as can be told without importing anything."""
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
