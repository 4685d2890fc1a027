"""Waits for the application's own imports, and never starts that of a traced library."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import wrapt

# OpenTelemetry's packages for logs lost their underscore in 1.46, and the old name now warns.
LOGS_PACKAGES = ("logs", "_logs")


@cache
def logs_package(parent: str = "opentelemetry") -> Any:
    """The logs API, or with `opentelemetry.sdk` the SDK's part for logs."""
    return import_module(next(filter(find_spec, (f"{parent}.{name}" for name in LOGS_PACKAGES))))


def when_imported(name: str, hook: Callable[[ModuleType], None]) -> None:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if type(spec) in (ModuleSpec, _AnnouncingSpec) and getattr(spec, "_initializing", False):
        # wrapt would call back at once, with a module that is only half there.
        vars(spec).setdefault("_spanloom_hooks", []).append(hook)
        spec.__class__ = _AnnouncingSpec
    else:
        wrapt.register_post_import_hook(hook, name)


class _AnnouncingSpec(ModuleSpec):
    """importlib clears `_initializing` when the module's body has run."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "_initializing" and not value:
            super().__setattr__("__class__", ModuleSpec)
            for hook in vars(self).pop("_spanloom_hooks"):
                wrapt.register_post_import_hook(hook, self.name)


def has_vanished(module: str) -> bool:
    """Whether an imported package lacks this submodule. Nothing is imported to find out."""
    name, *rest = module.split(".")
    if module in sys.modules or name not in sys.modules:
        return False
    path = getattr(sys.modules[name], "__path__", None)
    for part in rest:
        name = f"{name}.{part}"
        if name in sys.modules:
            path = getattr(sys.modules[name], "__path__", None)
            continue
        # By its last part alone, since a namespace package's full name needs its parent imported.
        spec = PathFinder.find_spec(part, list(path or ()))
        if spec is None:
            # A sibling in a namespace package, such as `google`, may simply not be installed.
            return getattr(sys.modules.get(name.rpartition(".")[0]), "__file__", True) is not None
        if spec.origin is None:
            return False
        path = spec.submodule_search_locations
    return False
