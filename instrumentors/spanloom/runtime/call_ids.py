"""Remembers which tool calls the last model reply asked for, so that a plain function can find its id."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from spanloom.runtime.operation import Operation, current_operation
from spanloom_conventions.model.records import Inference

# Called after each model reply, before the application can act on it.
reply_listeners: list[Callable[[], None]] = []

# For a loop that has no operation above it.
_rootless: ContextVar[dict[str, str] | None] = ContextVar("spanloom.requested_calls", default=None)


def remember(operation: Operation[Inference]) -> None:
    record = operation.record
    if record.ended_early:
        return  # The collector may be ending it, in some other request's context.
    calls = None
    if (ids := record.tool_call_ids) and (names := record.tool_calls_requested):
        pairs = zip(names, ids, strict=False)
        calls = {name: call_id for name, call_id in pairs if call_id and names.count(name) == 1}
    if operation.parent is not None:
        operation.parent.requested_calls = calls
    elif calls or _rootless.get():
        _rootless.set(calls)
    for listener in reply_listeners:
        listener()


def claim(operation: Operation[Any], name: str) -> str | None:
    """The id of the one call of this tool that the last reply asked for. It is given out once."""
    return _requested(operation.parent).pop(name, None)


def is_requested(name: str) -> bool:
    return name in _requested(current_operation())


def _requested(above: Operation[Any] | None) -> dict[str, str]:
    while above is not None and not above.requested_calls:
        above = above.parent
    return (_rootless.get() if above is None else above.requested_calls) or {}
