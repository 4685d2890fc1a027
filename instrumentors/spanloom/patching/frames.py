"""Keeps our frames between an application and its function from changing what the function does."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

# `warnings` and `logging` do not count a frame towards `stacklevel` if its file name has these two words.
_HIDDEN_FILE = "<{}, skipped like importlib._bootstrap>"
_KIND_FLAGS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def hidden(function: F) -> F:
    """Make `stacklevel=2` point past this function, to the application's own line."""
    if not function.__code__.co_filename.startswith("<"):
        function.__code__ = function.__code__.replace(co_filename=_HIDDEN_FILE.format(function.__module__))
    return function


def standing_in(code: CodeType, original: CodeType) -> CodeType:
    """Hidden code that `inspect` takes for a coroutine or generator function if the original is one.

    It still runs at once, as an ordinary function: CPython makes generators by an opcode, not by the flags.
    """
    return code.replace(
        co_filename=_HIDDEN_FILE.format("spanloom"),
        co_flags=code.co_flags | original.co_flags & _KIND_FLAGS,
        co_name=original.co_name,
        co_qualname=original.co_qualname,
    )
