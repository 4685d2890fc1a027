"""Typed records of GenAI operations, and their attributes in each convention."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spanloom_conventions.translation.reader import read as read
    from spanloom_conventions.translation.translator import translate as translate

# Loaded on first use: a traced application that only writes never needs them.
_HOME = {"read": "translation.reader", "translate": "translation.translator"}

if not TYPE_CHECKING:
    __all__ = list(_HOME)

    def __getattr__(name: str) -> Any:
        if name not in _HOME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
        return value
