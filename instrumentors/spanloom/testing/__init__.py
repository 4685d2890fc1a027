"""For an application's own tests: capture its spans, and fail if a secret is in them."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spanloom.testing.capture import Capture as Capture
    from spanloom.testing.leaks import assert_no_leaks as assert_no_leaks

__all__ = ["Capture", "assert_no_leaks"]

if not TYPE_CHECKING:
    # Loaded on first use, because pytest imports this package in every project that has Spanloom installed.
    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'spanloom.testing' has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{'capture' if name == 'Capture' else 'leaks'}"), name)
