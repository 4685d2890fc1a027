"""Makes operations of the spans of a framework that traces itself, by one rule for all frameworks.

A span that names a GenAI operation becomes an operation when the first thing starts beneath it, or else when
it ends. A client beneath fills it in, as it would a span of ours. Just before it ends, what the framework
wrote is read into the record and taken off the span, and the record is written as any other is.
"""

from __future__ import annotations

import sys
from threading import RLock
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanContext, SpanKind, StatusCode, TraceFlags

from spanloom.diagnostics import guarded
from spanloom.kinds import adopted_records
from spanloom.privacy.foreign import scopes
from spanloom.runtime import recent_calls
from spanloom.runtime.context import FOLLOWED
from spanloom.runtime.foreign_spans import AdoptedScope, ForeignSpan, followed
from spanloom.runtime.operation import Layer, Operation, current_context
from spanloom_conventions.model.records import ModelCall, Record

if TYPE_CHECKING:
    from spanloom.runtime.active import Setup


class AdoptableSpan(ForeignSpan):
    def __init__(self, span: Any, context: Context, setup: Setup) -> None:
        super().__init__(context)
        self._span, self._context, self._setup = span, context, setup
        self._scope = span.instrumentation_scope.name
        self._outer_error = sys.exception()  # It was raised before the span began.
        self._lock = RLock()
        self._operation: Operation[Any] | None = None
        self._operation_name = ""
        self._is_decided = False
        self.is_duplicate = False  # another span stands for the same request
        self.identity = Record()  # what the framework knows, and does not put on its span
        parent: Any = trace.get_current_span(context)
        if isinstance(outer := followed(parent), AdoptableSpan) and outer.is_duplicate:
            span._parent = parent.parent
            self.is_duplicate = self._is_decided = outer._scope == self._scope
        span.end = self._end

    def adopted(self) -> Operation[Any] | None:
        if not self._is_decided:
            guarded(self._decide, True)
        return self._operation or super().adopted()

    def _decide(self, is_parent: bool) -> None:
        span, is_library = self._span, scopes.is_ai_library(self._scope)
        if span is None or (word := adopted_records.operation_of(span, is_library, is_parent)) is None:
            return
        with self._lock:  # Parallel branches may start beneath it at once.
            if not self._is_decided:
                try:
                    self._adopt(span, word)
                finally:
                    self._is_decided = True

    def _adopt(self, span: Any, word: str) -> None:
        runtime, above = self._setup.runtime(f"spanloom.{self._scope}"), self.above
        stated = adopted_records.read(span, word, is_outermost=above is None)
        if isinstance(stated, ModelCall) and self._repeats(span, stated, runtime.name):
            self.is_duplicate = True
            return
        record = adopted_records.start_record(stated, self.identity, span, runtime)
        operation = runtime.start(
            record, self._context, layer=Layer.FRAMEWORK, start_time=span.start_time, adopted=span
        )
        self._operation, self._operation_name = operation, word
        self.is_duplicate = operation is not None and operation.span is not span

    def _repeats(self, span: Any, stated: ModelCall, library: str) -> bool:
        """Whether we trace this request too. A client writes its own span inside our call, or after it."""
        above = self.above
        is_inside = above is not None and type(above.record) is type(stated)
        if above is not None and is_inside and (above.ended or above.layer is Layer.CLIENT):
            return True
        if not (stated.response_id or stated.input_tokens or span.status.status_code is StatusCode.ERROR):
            return False
        return recent_calls.has_recorded(
            stated, library, span.parent and span.parent.trace_id, span.start_time
        )

    def _end(self, end_time: int | None = None) -> None:
        span = self._span
        if span is None or vars(span).pop("end", None) is None:
            return
        if not self._is_decided:
            guarded(self._decide, False)
        self._span, self._is_decided, operation = None, True, self._operation
        raising = None if sys.exception() is self._outer_error else sys.exception()
        self._outer_error = None
        if operation is not None:
            guarded(adopted_records.complete, operation, span, self._operation_name, self.identity, raising)
            if not self.is_duplicate:
                guarded(self._take_over, operation, span)
            operation.end(end_time=end_time)
        if self.is_duplicate:
            # Processors still hear that it has ended, but export only what is sampled.
            old = span.context
            span._context = SpanContext(old.trace_id, old.span_id, False, TraceFlags(), old.trace_state)
        if self.is_duplicate or operation is None:
            span.end(end_time)

    def _take_over(self, operation: Operation[Any], span: Any) -> None:
        """If this fails, the span keeps its scope, and so is still cleaned as another library's."""
        adopted_records.clear(operation, self._setup.runtime().pipeline)
        old = span.instrumentation_scope
        span._instrumentation_scope = AdoptedScope(old.name, old.version, None, old.attributes)
        if isinstance(operation.record, ModelCall):
            span._kind = SpanKind.CLIENT


def follow(span: Any, parent: Context | None, setup: Setup, is_our_provider: bool) -> None:
    """Called as another library's span starts. In a provider that we do not write to, it is only cleaned."""
    context, scope = current_context() if parent is None else parent, span.instrumentation_scope
    may_adopt = (
        is_our_provider and setup.covers_foreign_telemetry and scope and scopes.is_adoptable(scope.name)
    )
    setattr(span, FOLLOWED, AdoptableSpan(span, context, setup) if may_adopt else ForeignSpan(context))


def leave_out(span: Any) -> None:
    """Do not export a framework's span that only repeats others."""
    if isinstance(found := followed(span), AdoptableSpan):
        found.is_duplicate = found._is_decided = True


def identity_of(span: Any) -> Record:
    """The record that holds the user and tenant of a framework's span. Fill it before a child starts."""
    found = followed(span)
    return found.identity if isinstance(found, AdoptableSpan) else Record()
