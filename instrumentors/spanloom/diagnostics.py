"""The one error guard. Spanloom's own failures are counted and logged once, and never raised."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

logger = logging.getLogger("spanloom")

# Each is told of every contained error. Metrics count them, and tests fail on them.
listeners: list[Callable[[BaseException], None]] = []

_FRAMES_FOR_A_SPAN = 100
_MAX_REMEMBERED = 512
_MAX_FRAMES = 30
_said: set[Any] = set()


def printable(text: object) -> str:
    """Text with control characters escaped, so that it cannot forge a log line or drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def warn_once(message: str) -> None:
    if _is_new(message):
        logger.warning("spanloom: %s", printable(message))


def forget_warnings() -> None:
    _said.clear()


def _is_new(key: object) -> bool:
    if key in _said or len(_said) >= _MAX_REMEMBERED:
        return False
    _said.add(key)
    return True


def format_frames(trace: TracebackType | None) -> str:
    """A traceback without its source lines, which can hold literals."""
    steps: deque[TracebackType] = deque(maxlen=_MAX_FRAMES)
    while trace is not None:
        steps.append(trace)
        trace = trace.tb_next
    places = [(step.tb_frame.f_code, step.tb_lineno) for step in steps]
    lines = [f'  File "{code.co_filename}", line {number}, in {code.co_name}' for code, number in places]
    return "\n".join(["Traceback (most recent call last):", *lines])


def has_room(frames: int = _FRAMES_FOR_A_SPAN) -> bool:
    """Whether the stack can grow that much. Python has no other way to ask."""
    try:
        return not frames or has_room(frames - 1)
    except RecursionError:
        return False


def contain(error: BaseException) -> None:
    """Report a failure of ours. Its message is left out, because it may quote the application's data."""
    try:
        if isinstance(error, RecursionError) and not has_room():
            return  # The application has used up the stack, so the failure is not ours.
        frames = format_frames(error.__traceback__)
        if _is_new((type(error), frames)):
            logger.warning(
                "spanloom: contained an internal %s; the application is unaffected, but a span may be "
                "incomplete.\n%s",
                type(error).__name__,
                frames,
            )
        for listener in listeners:
            listener(error)
    except Exception:
        pass  # A broken log handler must not reach the application either.


def guarded(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R | None:
    """The function's result, or None if it failed."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        contain(error)
        return None
