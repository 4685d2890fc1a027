"""Cleans what the application, or another library, has written on a span that Spanloom finishes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opentelemetry.sdk.trace import Event
from opentelemetry.trace import Status

from spanloom.privacy.foreign import errors
from spanloom.privacy.foreign.spans import Source, clean_span
from spanloom.privacy.policy.gate import Gate
from spanloom.privacy.policy.policy import NOTHING
from spanloom.runtime.lazy_span import started
from spanloom.runtime.operation import Operation
from spanloom_conventions.model.records import Record


def source_within(operation: Operation[Any], source: Source) -> Source:
    """What is written during an operation is under its policy, and belongs to its user."""
    identity, user = operation.scope.identity, operation.scope.shared.user_id_hash
    owner = Record(tenant=identity.tenant, conversation_id=identity.conversation_id, user_id_hash=user)
    return source._replace(policy=operation.policy, owner=owner)


def clean(operation: Operation[Any], gate: Gate, own: Mapping[str, Any], is_ai: bool = False) -> None:
    """In place, before the span ends. `own` are the attributes that Spanloom gave it."""
    span = started(operation.span)
    added = {key: value for key, value in span.attributes.items() if key not in own or own[key] != value}
    events, status = span.events, span.status
    # If cleaning fails, all of it is left out.
    for key in added:
        del span._attributes[key]
    span._events, span._status = span._new_events(), Status(status.status_code)

    source = source_within(operation, Source("", False, operation.trace_id, errors.known(), is_ai=is_ai))
    if not operation.wants_content:
        source = source._replace(policy=NOTHING)
    result = clean_span(gate, added, events, status.description, source=source)
    span.set_attributes(result.attributes)
    for pair, event in zip(result.events, events, strict=True):
        span._events.append(Event(*pair, event.timestamp))
    span._status = Status(status.status_code, result.status_text)
