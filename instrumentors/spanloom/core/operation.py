"""One traced operation, from the start of its span to the end."""

from __future__ import annotations

import _thread
import os
from collections.abc import Callable, Mapping
from time import time_ns
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from opentelemetry.context import Context
from opentelemetry.trace import Span

from spanloom.core import failures
from spanloom.core.context import OPERATION_KEY, SPAN_KEY
from spanloom.diagnostics import contain, guarded
from spanloom_conventions.records import Attempt, Record
from spanloom_conventions.values import MAX_NODES, canonical, parsed, plain

if TYPE_CHECKING:
    from spanloom.core.scope import Scope
    from spanloom.core.tracing import Tracing
    from spanloom.privacy.gate import View
    from spanloom_conventions.writer import Opening

R = TypeVar("R", bound=Record, covariant=True)
Other = TypeVar("Other", bound=Record)
_HASHED_NODES = 500
_NO_VALUES: Mapping[str, object] = {}


class Operation(Generic[R]):
    """Fill in `record`, then call `end`. No method raises."""

    # Slots and no class defaults, because only so does the interpreter cache where an attribute is.
    __slots__ = (
        "__weakref__", "_attempt_started", "billed_below", "ended", "guest", "hosts", "memo", "observed",
        "on_admitted", "opening", "owner", "parent", "parent_context", "record", "recording",
        "requested_calls", "scope", "settle", "span", "started", "tracing", "view", "wants_content", "wire",
    )  # fmt: skip

    opening: Opening

    def __init__(
        self,
        record: R,
        tracing: Tracing,
        span: Span,
        parent: Operation[Any] | None,
        parent_context: Context,
        scope: Scope,
        view: View,
        started: int,
    ) -> None:
        self.record = record
        self.tracing = tracing
        self.span = span
        self.parent = parent
        self.parent_context = parent_context
        self.scope = scope
        self.view = view
        self.started = started  # nanoseconds since the epoch
        # State that lives as long as the turn, and that all its operations share.
        self.memo: dict[str, Any] = {} if parent is None else parent.memo

        self.recording = False  # the span is sampled
        self.observed = False  # a span or a metric will use the record; otherwise leave it empty
        self.wants_content = False  # otherwise build no content
        self.ended = False
        # Completes the record just before it is written, however the operation ends.
        self.settle: Callable[[], None] | None = None
        # Called once the record has passed the privacy gate.
        self.on_admitted: Callable[[], None] | None = None
        # Call ids by tool name, from the last model reply directly beneath. See `core.call_ids`.
        self.requested_calls: dict[str, str] | None = None
        # The library object that was called, to recognise a call that re-enters it.
        self.owner: object = None
        self._attempt_started = 0

        # A framework's operation that the provider's client beneath fills in. See `core.guests`.
        self.hosts = False
        self.guest: Operation[Any] | None = None
        self.wire: dict[str, Any] | None = None  # the fields that guests saw, which win over the framework's
        self.billed_below = False

    @property
    def trace_id(self) -> int:
        return self.span.get_span_context().trace_id

    @property
    def is_echo(self) -> bool:
        """Totals and metrics leave it out: another span stands for the same work, or none was done."""
        fields = vars(self.record)
        if "cache_hit" in fields or "served" in fields:
            return bool(fields.get("cache_hit") or (fields.get("served") and self.parent is not None))
        return self.billed_below and self.wire is None

    @property
    def root(self) -> Operation[Any]:
        operation: Operation[Any] = self
        while operation.parent is not None:
            operation = operation.parent
        return operation

    def context(self, extra: Mapping[str, object] = _NO_VALUES) -> Context:
        """The context in which this operation is current."""
        return Context({**self.parent_context, SPAN_KEY: self.span, OPERATION_KEY: self, **extra})

    def enclosing(self, kind: type[Other]) -> Operation[Other] | None:
        """The nearest operation above this one with a record of that type."""
        operation = self.parent
        while operation is not None and not isinstance(operation.record, kind):
            operation = operation.parent
        return operation

    def take_arguments(self, arguments: Any) -> None:
        """Record a tool's arguments: as content if that is wanted, and always as a keyed hash."""
        if self.recording:
            data = plain(parsed(arguments), MAX_NODES if self.wants_content else _HASHED_NODES)
            fields = vars(self.record)
            fields["arguments_hash"] = self.tracing.gate.pseudonym(canonical(data))[:12]
            if self.wants_content:
                fields["input"] = data

    def hand_to_models(self, **fields: Any) -> None:
        """Give these fields to each model call that starts beneath from now on, unless it has its own."""
        self.scope = self.scope.with_model_fields(fields)

    def begin_attempt(self) -> None:
        """Mark the end of the pause before a retry."""
        self._attempt_started = time_ns()

    def attempt_failed(self, error: BaseException | str, end_time: int | None = None) -> None:
        """Record that a try failed and another follows. A string is the error's type."""
        if self.recording and not self.ended:
            guarded(self._emit_attempt, error, end_time or time_ns())
            self.record.retry_count = (self.record.retry_count or 0) + 1
            self.begin_attempt()

    def _emit_attempt(self, error: BaseException | str | None, end_time: int) -> None:
        record = self.record
        record.operation_id = record.operation_id or os.urandom(8).hex()
        attempt = Attempt(attempt=(record.retry_count or 0) + 1, operation_id=record.operation_id)
        child = self.tracing.start(attempt, self.context(), start_time=self._attempt_started or self.started)
        if child is not None:
            if isinstance(error, str):
                attempt.error_type, error = error, None
            child.end(error, end_time=end_time)

    def end(
        self, error: BaseException | None = None, *, early: str | None = None, end_time: int | None = None
    ) -> None:
        """End once; later calls do nothing. `early` is `cancelled`, `abandoned` or `paused`."""
        if self.ended:
            return
        self.ended = True
        end_time = end_time or time_ns()
        try:
            record = self.record
            if early is not None:
                record.ended_early = early
            if error is not None and self.observed:
                failures.describe(record, error, self.wants_content)
            if self.settle is not None:
                guarded(self.settle)
                self.settle = None
            if (early or error) and failures.interrupted_telemetry():
                _thread.start_new_thread(guarded, (self._close, end_time))
            else:
                self._close(end_time)
        except Exception as failure:
            contain(failure)

    def _close(self, end_time: int) -> None:
        try:
            if self.observed:
                if self.guest is not None:
                    self.guest.end(early=self.record.ended_early)
                    self.guest = None
                if self._attempt_started:
                    self._emit_attempt(self.record.error_type, end_time)
                self.tracing.complete(self, end_time)
        finally:
            self.owner = self.on_admitted = None
            self.span.end(end_time)
