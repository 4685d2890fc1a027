"""Keeps a forked child from repeating its parent's metrics, and from inheriting an unfinished import."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

from spanloom.export import sdk
from spanloom.runtime.active import Setup

_LONGEST_WAIT_SECONDS = 10
_EXPORTER_DEPTH = 6
# The parent's connections are kept, because closing one could disturb the parent.
_inherited: list[object] = []


def forget_parents_metrics(in_use: list[Setup]) -> None:
    """A fork copies the SDK's sums. It copies its locks too, perhaps held by a thread that is gone."""
    for provider in sdk.providers_in(in_use):
        for reader, storage in sdk.metric_storages(provider).items():
            storage._instrument_view_instrument_matches = {}
            storage._previous_collection_start_nanos = time.time_ns()
            storage._lock = threading.RLock()
            provider._measurement_consumer._lock = threading.Lock()
            if hasattr(reader, "_export_lock"):
                reader._export_lock = threading.Lock()


def forget_parents_connections(in_use: list[Setup]) -> None:
    """Two processes on one of an exporter's open connections would read each other's replies."""
    for provider in sdk.providers_in(in_use):
        for holder in (*sdk.batchers_of(provider), *sdk.metric_storages(provider)):
            for manager in _pool_managers(getattr(holder, "_exporter", None), _EXPORTER_DEPTH):
                _inherited.append(manager.pools)
                manager.pools = type(manager.pools)(manager.pools._maxsize)


def _pool_managers(value: Any, depth: int) -> Iterator[Any]:
    """urllib3's, which each release of the exporters keeps in another place."""
    package = type(value).__module__.partition(".")[0]
    if package == "urllib3" and hasattr(value, "pools"):
        yield value
    elif depth and (isinstance(value, dict) or package in ("opentelemetry", "requests", "spanloom")):
        for inner in list((value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()):
            yield from _pool_managers(inner, depth - 1)


def wait_for_our_imports() -> None:
    """We import on first use. A child forked during that would wait for ever on the module's lock."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while time.monotonic() < deadline:
        frames = sys._current_frames()
        # This thread may hold the very lock that the other waits for.
        if _is_importing(sys._getframe(), "") or not any(
            _is_importing(each, "spanloom") for each in frames.values()
        ):
            return
        time.sleep(0.005)


def _is_importing(frame: FrameType | None, package: str) -> bool:
    """Whether this stack holds an import that a module of the package began."""
    is_import = False
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if is_import and not module.startswith("importlib"):
            if module.startswith(package):
                return True
            is_import = False
        is_import = is_import or frame.f_code.co_name == "_find_and_load"
        frame = frame.f_back
    return False
