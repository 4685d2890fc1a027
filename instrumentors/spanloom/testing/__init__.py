"""For an application's own tests: capture its spans, fail if a secret is in them, and replay past turns."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spanloom.cli.replay.cases import load_cases as load_cases
    from spanloom.cli.replay.session import replay as replay
    from spanloom.cli.replay.tools import ToolRefused as ToolRefused
    from spanloom.testing.capture import Capture as Capture
    from spanloom.testing.leaks import assert_no_leaks as assert_no_leaks

_HOMES = {
    "Capture": "spanloom.testing.capture",
    "assert_no_leaks": "spanloom.testing.leaks",
    "load_cases": "spanloom.cli.replay.cases",
    "replay": "spanloom.cli.replay.session",
    "ToolRefused": "spanloom.cli.replay.tools",
}
__all__ = ["Capture", "ToolRefused", "assert_no_leaks", "load_cases", "replay"]

if not TYPE_CHECKING:
    # Loaded on first use, because pytest imports this package in every project that has Spanloom installed.
    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'spanloom.testing' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
