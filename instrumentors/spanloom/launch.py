"""Runs once under zero-code launch. It starts the remaining integrations, and warns of rival suites."""

from __future__ import annotations

import os
import sys
from typing import Any, NamedTuple

from opentelemetry.instrumentation.environment_variables import OTEL_PYTHON_DISABLED_INSTRUMENTATIONS
from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from spanloom import instrumentors
from spanloom.diagnostics import guarded, warn_once
from spanloom.integration import ENTRY_POINT_PREFIX, Integration
from spanloom.patching.inspection import family_of

DISABLED = OTEL_PYTHON_DISABLED_INSTRUMENTATIONS

# What other suites call our libraries in their module names, where that is not our name for them.
_OTHER_NAMES = {"google_generativeai": "google_genai", "llamaindex": "llama_index"}
# It passes context along and makes no spans.
_HARMLESS = "openinference.instrumentation.mcp"


class Rival(NamedTuple):
    """Another suite's instrumentor that zero-code launch would load."""

    entry_point: str
    distribution: str
    library: str  # our instrumentor's name for it


def after_instrumentors() -> None:
    guarded(_start_the_rest)
    guarded(_warn_of_clashes)
    guarded(_reach_spawned_children)


def _start_the_rest() -> None:
    """Most integrations have no entry point, because the launcher spends milliseconds on each that does."""
    kinds = list(Integration.registered.values())
    if any(map(_is_running, kinds)):
        instrumentors.start([kind for kind in kinds if not is_disabled(kind.name)], {})


def is_disabled(name: str) -> bool:
    return not {"*", ENTRY_POINT_PREFIX + name}.isdisjoint(disabled())


def _reach_spawned_children() -> None:
    """Older launchers leave PYTHONPATH for good, so `uvicorn --workers` would record nothing."""
    launcher = sys.modules.get("opentelemetry.instrumentation.auto_instrumentation")
    # The releases that have this function put the folder back themselves.
    if launcher is None or hasattr(launcher, "_initialize"):
        return
    folder, paths = launcher.__path__[0], os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if folder in sys.path and folder not in paths:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, *paths]))


def _warn_of_clashes() -> None:
    # Listing entry points is slow, so the classes that are already loaded say whether it is worth it.
    running = {_library_of(kind.__module__) for kind in family_of(BaseInstrumentor) if _is_running(kind)}
    ours = {
        kind.name for kind in Integration.registered.values() if kind.name in running and _is_tracing(kind)
    }
    if ours and (clashes := [rival for rival in rivals() if rival.library in ours]):
        names = ", ".join(dict.fromkeys(rival.distribution for rival in clashes))
        warn_once(f"calls will be traced twice, also by {names}. To stop that, set {remedy(clashes)}")


def _is_running(kind: type) -> bool:
    return bool(getattr(vars(kind).get("_instance"), "is_instrumented_by_opentelemetry", False))


def _is_tracing(kind: type[Integration]) -> bool:
    if kind.library is None or not _is_running(kind):
        return False
    version = kind.library.installed_version()
    return version is not None and kind.library.supports(version)


def _library_of(module: str) -> str | None:
    if module.startswith(("spanloom.", _HARMLESS)):
        return None
    parts = (part.removesuffix("_v2") for part in module.split("."))
    kinds = (Integration.registered.get(_OTHER_NAMES.get(part, part)) for part in parts)
    return next((kind.name for kind in kinds if kind and kind.library and kind.__module__ != module), None)


def disabled() -> list[str]:
    return [name for word in os.environ.get(DISABLED, "").split(",") if (name := word.strip())]


def rivals() -> list[Rival]:
    from importlib.metadata import entry_points

    from opentelemetry.instrumentation.dependencies import get_dist_dependency_conflicts

    skipped = disabled()
    points: Any = () if "*" in skipped else entry_points(group="opentelemetry_instrumentor")
    return sorted(
        Rival(point.name, point.dist.name, library)
        for point in points
        if point.name not in skipped
        and not point.name.startswith(ENTRY_POINT_PREFIX)
        and (library := _library_of(point.module)) is not None
        and get_dist_dependency_conflicts(point.dist) is None
    )


def remedy(clashes: list[Rival]) -> str:
    """The whole setting, with what it already lists."""
    names = dict.fromkeys([*disabled(), *(rival.entry_point for rival in clashes)])
    return f"{DISABLED}={','.join(names)}"
