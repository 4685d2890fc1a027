"""Finishes operations: record → totals, cost and metrics → privacy gate → convention writer → span."""

from __future__ import annotations

from copy import copy
from typing import Any

import msgspec
from opentelemetry.context import Context
from opentelemetry.trace import Status, StatusCode, Tracer

from spanloom import finishing
from spanloom.config.otel_providers import TAKES_ANY_VALUE, Providers, span_limits
from spanloom.config.settings import NO_CONTENT, Settings
from spanloom.diagnostics import contain, guarded, warn_once
from spanloom.privacy.policy.gate import Gate
from spanloom.privacy.policy.policy import Policy
from spanloom.runtime import merging, recent_calls
from spanloom.runtime.batching import Batching
from spanloom.runtime.enrichment import Enricher, tell_the_turn
from spanloom.runtime.events import Events
from spanloom.runtime.identity import IdentityReader
from spanloom.runtime.lazy_span import started
from spanloom.runtime.metrics import Metrics
from spanloom.runtime.operation import Operation
from spanloom.runtime.scope import INHERITED_FIELDS, Source
from spanloom.runtime.totals import existing_totals, tenants_of, totals_of
from spanloom_conventions.model.records import Inference, Record, Run
from spanloom_conventions.tables import neutral
from spanloom_conventions.write.limits import Limits
from spanloom_conventions.write.writer import Writer, exception_attributes


def gate_for(settings: Settings) -> Gate:
    # A store switches capture on, but not against the application's word.
    is_refused = settings.capture_content == NO_CONTENT and settings.sources["capture_content"] != "default"
    return Gate(
        capture=settings.capture_content != NO_CONTENT,
        policy=settings.sections.get("privacy"),
        content_store=None if is_refused else settings.content_store,
        hash_key=settings.hash_key,
    )


class Pipeline:
    """There is one for each set of settings and providers, shared by the integrations and the API."""

    def __init__(self, settings: Settings, providers: Providers) -> None:
        self.settings = settings
        self.providers = providers
        self.gate = gate_for(settings)
        self.metrics = Metrics(settings, providers.meter_provider, self.gate)
        self.events = Events(settings, providers.logger_provider)
        captures_content = self.gate.policy_for(None, Context()).wants_content
        self.identities = IdentityReader(settings.sections.get("identity"), captures_content)
        self.writer = self._writer_for(Limits())
        self.content_in_events_only = settings.capture_content == "EVENT_ONLY" and not settings.content_store
        self._enricher = Enricher(settings)
        self.batching = Batching()

    def fit_to(self, tracer: Tracer) -> None:
        """Write within the limits of this tracer's provider, and for its processors."""
        self.batching = Batching(tracer)
        if (limits := span_limits(tracer)) != self.writer.limits:
            self.writer = self._writer_for(limits)

    def _writer_for(self, limits: Limits) -> Writer:
        nested = None if TAKES_ANY_VALUE else False
        return Writer(self.settings.convention, self.settings.genai_version, limits, nested=nested)

    def policy_of(self, operation: Operation[Any]) -> Policy:
        policy = operation.policy_at_start
        for tenant in tenants_of(operation) if self.gate.has_tenant_rules else ():
            policy = policy.narrowed(self.gate.tenant_limit(tenant))
        return policy

    def end(self, operation: Operation[Any], end_time: int) -> None:
        """Do what cannot wait, and have the operation finished: later if no one could tell, and else now."""
        if not operation.observed:
            operation.span.end(end_time)
            return
        is_batching = self.batching.may_finish_later()
        can_wait = is_batching and not finishing.would_stall_a_loop()
        try:
            merging.complete(operation)
            recent_calls.expect(operation, end_time)
            self._complete_identity(operation)
            tell_the_turn(operation)
            if can_wait and operation.wants_content:
                can_wait = _copy_content(operation.record)
        except Exception as error:
            contain(error)
        if can_wait:
            if operation.is_adopted:
                operation.span = _handed_over(operation.span, end_time)
            finishing.put(self._finish, operation, end_time)
            return
        if is_batching:
            finishing.drain()  # Its children may be waiting there.
        self._finish(operation, end_time)

    def _finish(self, operation: Operation[Any], end_time: int) -> None:
        span = started(operation.span)
        try:
            self._complete(operation, span, end_time)
        finally:
            operation.on_admitted = operation.before_finish = None
            span.end(end_time)

    def _complete(self, operation: Operation[Any], span: Any, end_time: int) -> None:
        record = operation.record
        if operation.before_finish is not None:
            guarded(operation.before_finish)
        recent_calls.note(operation, end_time)
        if operation.recording and self.gate.config.foreign_spans is not False:
            self._clean_additions(operation, span)
        self._enricher.enrich(operation, end_time)
        if self.metrics.enabled():
            self.metrics.measure(operation, (end_time - operation.started) / 1e9)
        if not operation.recording and operation.on_admitted is None:
            return
        self.gate.admit(record, operation.policy, operation)
        if operation.on_admitted is not None:
            operation.on_admitted()
        if self.events.wants_details:
            if type(record) is Inference:
                self.events.details(operation, end_time)
            if self.content_in_events_only:
                for name in record.content_fields.intersection(vars(record)):
                    delattr(record, name)
        self._write(operation, span)

    def _clean_additions(self, operation: Operation[Any], span: Any) -> None:
        """Anyone can write on the current span, and `record_exception` is a common way to leak."""
        if operation.start_attributes is None or not hasattr(span, "_new_events"):
            return
        if len(span._attributes) > operation.start_keys or span._events or span._status.description:
            from spanloom.runtime import additions

            own = operation.start_attributes.attributes | operation.scope.attributes(self.writer)
            guarded(additions.clean, operation, self.gate, own)

    def _complete_identity(self, operation: Operation[Any]) -> None:
        """An operation may learn whose it is after its start, and a turn may learn it from its parts."""
        record, parent, totals = operation.record, operation.parent, existing_totals(operation)
        if parent is None and totals is not None:
            totals.sole_identity().fill_in(record)
        if not INHERITED_FIELDS.isdisjoint(vars(record)):
            operation.scope = operation.scope.enter(record, Context(), self.gate, Source.REQUEST)
            operation.has_late_identity = True
        if parent is not None and operation.scope is not parent.scope:
            totals_of(operation).identities.add(operation.scope.identity)
        needs_tenant = self.gate.has_tenant_rules and parent is None and isinstance(record, (Run, Inference))
        if needs_tenant and not tenants_of(operation):
            warn_once(
                "[privacy.tenants] has rules, but a turn has no tenant, so they do not apply to it. "
                "Name the key that holds the tenant in [identity], or pass it to spanloom.turn."
            )

    def _write(self, operation: Operation[Any], span: Any) -> None:
        record: Record = operation.record
        writer, start = self.writer, operation.start_attributes
        is_start_current = start is not None and start.is_current(record)
        if not is_start_current:
            span.update_name(writer.start_attributes(record).name)
        if operation.has_late_identity:
            span.set_attributes(operation.scope.attributes(writer))
        # The application shares the span's limit, and may have used some of it.
        attributes = writer.write(record, None, is_start_current, len(getattr(span, "_attributes", ())))
        if attributes:
            span.set_attributes(attributes)
        if record.error_type is not None:
            details = exception_attributes(record)
            span.set_status(Status(StatusCode.ERROR, details.get(neutral.EXCEPTION_KEYS["error_message"])))
            if record.error_frames is not None:
                span.add_event(neutral.EXCEPTION_EVENT, details)
        if neutral.TRUNCATED_CHARACTERS in attributes or neutral.TRUNCATED_ITEMS in attributes:
            self.metrics.count_truncation(record)


def _handed_over(span: Any, end_time: int) -> Any:
    """A copy of an adopted span, to finish later. Its framework sees the original as ended."""
    unfinished = copy(span)
    span._end_time = end_time
    return unfinished


def _copy_content(record: Record) -> bool:
    """Content can hold the application's own lists and dicts, which it may change once its call returns."""
    fields = vars(record)
    try:
        for name in record.content_fields.intersection(fields):
            fields[name] = msgspec.to_builtins(fields[name], builtin_types=(bytes, bytearray, memoryview))
    except (TypeError, ValueError, RecursionError):
        return False
    return True
