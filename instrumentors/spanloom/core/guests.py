"""One span for one operation: a provider's client fills in the span that a framework opened above it."""

from __future__ import annotations

from collections.abc import Mapping
from threading import RLock
from time import time_ns
from typing import Any, TypeVar

from opentelemetry.context import Context

from spanloom.core.operation import Operation
from spanloom_conventions.records import Embeddings, Record

R = TypeVar("R", bound=Record)

_OWN_FIELDS = ("error_frames", "ended_early", "conversation_id")
_SUMMED_FIELDS = ("input_tokens", "billed_usd", "input_count", "texts")


class Guest(Operation[R]):
    """Works as an operation does, but its record goes to the host, and it has no span of its own."""

    __slots__ = ("host",)

    def __init__(self, host: Operation[Any], record: R, context: Context) -> None:
        Operation.__init__(
            self, record, host.tracing, host.span, host, context, host.scope, host.view, time_ns()
        )
        self.host = host
        self.recording, self.observed, self.wants_content = host.recording, host.observed, host.wants_content

    def context(self, extra: Mapping[str, object] = {}) -> Context:
        return Context({**self.parent_context, **extra})

    def begin_attempt(self) -> None:
        self.host.begin_attempt()

    def attempt_failed(self, error: BaseException | str, end_time: int | None = None) -> None:
        self.host.attempt_failed(error, end_time)

    def _close(self, end_time: int) -> None:
        record, host = self.record, self.host
        fields = record.present()
        if record.error_frames is not None:
            # An exception was raised, and the framework decides whether it is the outcome.
            for name in ("error_type", "error_message", "input_count", "texts"):
                fields.pop(name, None)
        for name in _OWN_FIELDS:
            fields.pop(name, None)
        if not _is_batch(record):
            host.wire = fields
            return
        # Batches can end on several threads at once.
        with host.memo.setdefault(__name__, RLock()):
            for name in _SUMMED_FIELDS:
                if host.wire is not None and name in host.wire:
                    fields[name] = host.wire[name] + fields[name] if name in fields else host.wire[name]
            host.wire = fields


def join(host: Operation[Any], record: R, context: Context) -> Guest[R] | None:
    """A place in the host's span, or None if this is a separate call that needs its own."""
    if host.ended or type(host.record) is not type(record):
        return None
    previous = host.guest
    if previous is not None:
        if previous.ended and previous.record.error_type:
            host.attempt_failed(previous.record.error_type)
        elif not _is_batch(record) or previous.record.request_model != getattr(record, "request_model", None):
            return None
    guest = host.guest = Guest(host, record, context)
    return guest


def _is_batch(record: Record) -> bool:
    """A framework splits one embedding job into several requests."""
    return isinstance(record, Embeddings)
