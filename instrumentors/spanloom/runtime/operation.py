"""One traced operation, from the start of its span to the end."""

from __future__ import annotations

import _thread
import mmap
import os
from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from time import time_ns
from typing import Any, Generic, Protocol, TypeVar, cast

import msgspec
from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Span, SpanContext

from spanloom.config.settings import Settings
from spanloom.diagnostics import contain, guarded
from spanloom.patching.context import current
from spanloom.privacy.foreign import errors
from spanloom.privacy.policy.policy import NOTHING, Policy
from spanloom.runtime import failures, generator_blocks
from spanloom.runtime.context import FOLLOWED, OPERATION_KEY, SPAN_KEY
from spanloom.runtime.identity import Identity
from spanloom.runtime.scope import Scope
from spanloom_conventions.model.records import Attempt, Record, Sql
from spanloom_conventions.write.writer import StartAttributes

R = TypeVar("R", bound=Record, covariant=True)
Other = TypeVar("Other", bound=Record)
_NO_VALUES: Mapping[str, object] = {}


class Layer(Enum):
    """Where a call stands when two libraries see the same operation. See `runtime.merging`."""

    FRAMEWORK = auto()  # A client beneath fills in its span.
    CLIENT = auto()  # It fills in the span of a framework above, if there is one.


class Starter(Protocol):
    """What an operation needs of the runtime that started it."""

    name: str
    settings: Settings
    finish: Callable[[Operation[Any], int], None]
    pseudonym: Callable[[object], str]
    policy_of: Callable[[Operation[Any]], Policy]

    def start(
        self, record: Other, parent: Context | None = None, *, start_time: int | None = None
    ) -> Operation[Other] | None: ...


class Operation(msgspec.Struct, Generic[R], eq=False, weakref=True):
    """Fill in `record`, then call `end`. No method raises."""

    record: R
    runtime: Starter
    span: Span
    parent: Operation[Any] | None
    parent_context: Context
    scope: Scope
    policy_at_start: Policy
    started: int  # nanoseconds since the epoch
    layer: Layer | None
    memo: dict[str, Any]  # state that lives as long as the turn, and that all its operations share
    recording: bool = False  # the span is sampled
    observed: bool = False  # a span or a metric will use the record; otherwise leave it empty
    wants_content: bool = False  # otherwise build no content
    ended: bool = False
    call: object = None  # the library call that the operation stands for, until it ends
    # Completes the record just before it is written, however the operation ends.
    before_end: Callable[[], None] | None = None
    # Likewise, but perhaps later and on another thread. So it may read only what cannot change.
    before_finish: Callable[[], None] | None = None
    on_admitted: Callable[[], None] | None = None  # called once the record has passed the privacy gate
    is_adopted: bool = False  # another library started the span
    start_attributes: StartAttributes | None = None
    start_keys: int = 0  # how many attributes the span began with
    has_late_identity: bool = False  # learnt since the span started, and so not yet on it
    # Call ids by tool name, from the last model reply directly beneath. See `runtime.call_ids`.
    requested_calls: dict[str, str] | None = None
    _attempt_started: int = 0
    _fork_flag: _ForkFlag | None = None
    # These and `layer` belong to `runtime.merging`.
    merged_call: Operation[Any] | None = None
    merged_fields: dict[str, Any] | None = None
    billed_below: bool = False

    def __repr__(self) -> str:
        """Contexts get printed and logged, so it shows nothing of the record."""
        return object.__repr__(self)

    @property
    def policy(self) -> Policy:
        """The privacy policy in force. It tightens as the operation or its turn learns of a tenant."""
        return self.runtime.policy_of(self)

    @property
    def span_context(self) -> SpanContext:
        return self.span.get_span_context()

    @property
    def trace_id(self) -> int:
        return self.span.get_span_context().trace_id

    @property
    def is_merged(self) -> bool:
        """Whether it fills in the span of a framework above, and has none of its own."""
        return self.parent is not None and self.span is self.parent.span and self.layer is not None

    @property
    def is_filled_in(self) -> bool:
        """Whether a client beneath reports this operation, so that the framework need not read it."""
        return self.merged_call is not None

    @property
    def is_over(self) -> bool:
        """Whether it has ended, here or in the process from which this one was forked."""
        return self.ended or (self._fork_flag is not None and self._fork_flag.is_set)

    @property
    def root(self) -> Operation[Any]:
        operation: Operation[Any] = self
        while operation.parent is not None:
            operation = operation.parent
        return operation

    def ancestors(self) -> Iterator[Operation[Any]]:
        """The operations above this one, nearest first."""
        operation = self.parent
        while operation is not None:
            yield operation
            operation = operation.parent

    @property
    def identities(self) -> set[Identity]:
        """Its own, and those of the operations above. Erasing any of them erases its content."""
        return {operation.scope.identity for operation in (self, *self.ancestors())}

    def is_beneath(self, other: Operation[Any]) -> bool:
        return other in self.ancestors()

    def enclosing(self, kind: type[Other]) -> Operation[Other] | None:
        """The nearest operation above this one with a record of that type."""
        operation = self.parent
        while operation is not None and not isinstance(operation.record, kind):
            operation = operation.parent
        return operation

    def context(self, extra: Mapping[str, object] = _NO_VALUES) -> Context:
        """The context in which this operation is current."""
        return Context({**self.parent_context, SPAN_KEY: self.span, OPERATION_KEY: self, **extra})

    def link_to(self, earlier: SpanContext) -> None:
        self.span.add_link(earlier)

    @property
    def model_fields(self) -> Mapping[str, Any]:
        """What operations above have handed to the model calls beneath them."""
        return self.scope.for_models

    def hand_to_models(self, **fields: Any) -> None:
        """Give these fields to each model call that starts beneath from now on, unless it has its own."""
        self.scope = self.scope.with_model_fields(fields)

    def note_error(self, error: BaseException) -> None:
        """Record an exception that the library catches, so that it never ends the operation."""
        # Whoever repeats a database's error may add the bound values.
        guarded(errors.remember, error, NOTHING if type(self.record) is Sql else self.policy, self.trace_id)
        if self.observed:
            guarded(failures.describe, self.record, error, self.wants_content)

    def begin_attempt(self) -> None:
        """Mark the end of the pause before a retry."""
        self._attempt_started = time_ns()

    def attempt_failed(self, error: BaseException | str, end_time: int | None = None) -> None:
        """Record that a try failed and another follows. A string is the error's type."""
        if isinstance(error, BaseException):
            guarded(errors.remember, error, self.policy, self.trace_id)
        if self.recording and not self.ended:
            guarded(self._emit_attempt, error, end_time or time_ns())
            self.record.retry_count = (self.record.retry_count or 0) + 1
            self.begin_attempt()

    def _emit_attempt(self, error: BaseException | str | None, end_time: int) -> None:
        record = self.record
        record.operation_id = record.operation_id or os.urandom(8).hex()
        attempt = Attempt(attempt=(record.retry_count or 0) + 1, operation_id=record.operation_id)
        child = self.runtime.start(attempt, self.context(), start_time=self._attempt_started or self.started)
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
            if self._fork_flag is not None:
                self._fork_flag.set()
            if early is not None:
                self.record.ended_early = early
            if error is not None:
                self.note_error(error)
            if self.before_end is not None:
                guarded(self.before_end)
            self.before_end = self.call = None
            if (early or error) and failures.interrupted_telemetry():
                _thread.start_new_thread(guarded, (self._close, end_time))
            else:
                self._close(end_time)
        except Exception as failure:
            contain(failure)

    def _close(self, end_time: int) -> None:
        if self.merged_call is not None:
            self.merged_call.end(early=self.record.ended_early)
            self.merged_call = None
        if self._attempt_started and self.recording:
            guarded(self._emit_attempt, self.record.error_type, end_time)
        self.runtime.finish(self, end_time)


def current_context() -> Context:
    context: Context = current()
    if generator_blocks.open_blocks or generator_blocks.VISIT_KEY in context:
        return generator_blocks.repair()
    return context


def current_operation(context: Context | None = None) -> Operation[Any] | None:
    """The innermost operation, unless the application has since moved to another trace."""
    values: dict[str, Any] = current_context() if context is None else context
    operation: Operation[Any] | None = values.get(OPERATION_KEY)
    span = values.get(SPAN_KEY, INVALID_SPAN)
    if operation is not None and span is operation.span:
        return operation
    # A framework that traces itself makes only its own spans current.
    if (foreign := getattr(span, FOLLOWED, None)) is not None and (adopted := foreign.adopted()) is not None:
        return cast("Operation[Any]", adopted)
    return operation if operation and span.get_span_context().trace_id == operation.trace_id else None


class _ForkFlag:
    """A byte of shared memory. A forked worker's copy of an operation never ends, so it looks here."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1)
        self._process = os.getpid()

    @property
    def is_set(self) -> bool:
        return self._memory[0] == 1

    def set(self) -> None:
        if os.getpid() == self._process:
            self._memory[0] = 1


def _flag_current_operations() -> None:
    if (innermost := current_operation()) is not None:
        for operation in (innermost, *innermost.ancestors()):
            operation._fork_flag = operation._fork_flag or _ForkFlag()
            operation.span.get_span_context()  # A lazy span would get other ids in the child.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: guarded(_flag_current_operations))
