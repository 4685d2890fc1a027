"""Tells failures from control flow, and describes them on a record."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import FrameType

from spanloom.diagnostics import format_frames
from spanloom.privacy.sql.errors import message_of
from spanloom_conventions.model.records import Record

CANCELLED, ABANDONED, PAUSED = "cancelled", "abandoned", "paused"

# Exceptions that are no failure, by qualified name, with what they say about the ending. An integration
# adds its library's. None means that the operation ended normally.
CONTROL_FLOW: dict[str, str | None] = {
    "GeneratorExit": ABANDONED,
    "KeyboardInterrupt": CANCELLED,
    "SystemExit": CANCELLED,
    "asyncio.exceptions.CancelledError": CANCELLED,
    "concurrent.futures._base.CancelledError": CANCELLED,
    "trio.Cancelled": CANCELLED,
    "greenlet.GreenletExit": CANCELLED,
}

_LOCKING_MODULES = ("opentelemetry.sdk", "opentelemetry.exporter", "spanloom.export", "spanloom.privacy")


class ControlFlow:
    """A hook that names a library's exceptions which are no failure, with the ending that each stands for."""

    def __init__(self, endings: Mapping[str, str | None]) -> None:
        self._endings = endings

    def __call__(self, *_: object) -> None:
        CONTROL_FLOW.update(self._endings)


def type_name(kind: type) -> str:
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"


def describe(record: Record, error: BaseException, with_message: bool) -> None:
    for kind in type(error).__mro__:
        if (name := type_name(kind)) in CONTROL_FLOW:
            record.ended_early = CONTROL_FLOW[name]
            return
    record.error_type = record.error_type or type_name(type(error))
    record.error_frames = format_frames(error.__traceback__)
    if with_message:
        try:
            record.error_message = message_of(error)
        except Exception:
            pass  # An exception that cannot be printed still has a type.


def interrupted_telemetry() -> bool:
    """Whether the garbage collector has interrupted code that may hold a lock needed to end a span."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(_LOCKING_MODULES):
            return True
        frame = frame.f_back
    return False
