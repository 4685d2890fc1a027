"""The model calls that ended last, to recognise a span that another library writes for the same request."""

from __future__ import annotations

from collections import deque
from typing import Any

from spanloom import finishing
from spanloom.runtime.operation import Layer, Operation
from spanloom_conventions.model.records import ModelCall

# Not the records themselves, which may hold content. Ids are hashed, so that every entry has one size.
_calls: deque[tuple[Any, ...]] = deque(maxlen=256)
# By framework, or None for the clients. It is known at once, while a call may wait to be noted.
_last_end: dict[str | None, int] = {}


def _framework(operation: Operation[Any]) -> str | None:
    return operation.runtime.name if operation.layer is Layer.FRAMEWORK else None


def expect(operation: Operation[Any], end_time: int) -> None:
    """Call it as the operation ends, and `note` when its record is complete."""
    if operation.layer is not None and isinstance(operation.record, ModelCall):
        library = _framework(operation)
        _last_end[library] = max(end_time, _last_end.get(library, 0))


def note(operation: Operation[Any], end_time: int) -> None:
    if operation.layer is not None and isinstance(record := operation.record, ModelCall):
        ids = hash(operation.trace_id), hash(record.response_id or end_time)
        facts = *ids, record.request_model, record.input_tokens
        _calls.append((end_time, type(record), _framework(operation), *facts))


def has_recorded(record: ModelCall, library: str, trace_id: int | None, started: int) -> bool:
    """Whether another library has reported this call since `started`. With no `trace_id`, in any trace.

    A gateway can replace the response's id and add a prefix to the model, and a failed call has no id.
    """
    if all(other == library or ended < started for other, ended in _last_end.copy().items()):
        return False
    finishing.drain()
    own_model = record.request_model or ""
    for end_time, kind, other, trace, response, model, tokens in list(_calls):
        if (
            end_time < started
            or kind is not type(record)
            or other == library
            or (trace_id is not None and hash(trace_id) != trace)
        ):
            continue
        if record.response_id and hash(record.response_id) == response:
            return True
        is_same_model = model and own_model and (model.endswith(own_model) or own_model.endswith(model))
        if is_same_model and (tokens is None or record.input_tokens in (None, tokens)):
            return True
    return False
