"""What an integration is given: it starts operations, and sends their records through privacy to a span."""

from __future__ import annotations

from collections.abc import Sequence
from time import time_ns
from typing import Any, TypeVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, SpanKind, Status, StatusCode

from spanloom.core import guests
from spanloom.core.context import SPAN_KEY, current, current_operation, is_suppressed
from spanloom.core.enrichment import Enricher
from spanloom.core.events import Events
from spanloom.core.metrics import Metrics
from spanloom.core.operation import Operation
from spanloom.core.providers import TAKES_ANY_VALUE, Providers, span_limits
from spanloom.core.scope import AMBIENT_KEYS, EMPTY_SCOPE, SHARED_FIELDS
from spanloom.core.settings import NO_CONTENT, Settings
from spanloom.diagnostics import contain
from spanloom.privacy.gate import Gate
from spanloom.version import __version__
from spanloom_conventions import genai, neutral
from spanloom_conventions.records import Inference, Record
from spanloom_conventions.rows import Attributes
from spanloom_conventions.writer import Writer, exception_attributes

R = TypeVar("R", bound=Record)

_CLIENT, _INTERNAL = SpanKind.CLIENT, SpanKind.INTERNAL


def gate_for(settings: Settings) -> Gate:
    # A store switches capture on, but not against the application's word.
    is_refused = settings.capture_content == NO_CONTENT and settings.sources["capture_content"] != "default"
    return Gate(
        capture=settings.capture_content != NO_CONTENT,
        policy=settings.sections.get("privacy"),
        content_store=None if is_refused else settings.content_store,
        hash_key=settings.hash_key,
    )


class Tracing:
    def __init__(self, name: str, settings: Settings, providers: Providers) -> None:
        self.name = name
        self.settings = settings
        self.providers = providers
        self.gate = gate_for(settings)
        self.metrics = Metrics(settings, providers.meter_provider, self.gate)
        self.events = Events(name, settings, providers.logger_provider)
        self._enricher = Enricher(settings)
        self._content_in_events_only = settings.capture_content == "EVENT_ONLY" and not settings.content_store
        self._has_provider = False
        self._bind()

    def _bind(self) -> None:
        """Until the application sets a tracer provider, this is tried again for each operation."""
        provider = self.providers.tracer_provider or trace.get_tracer_provider()
        if hasattr(self, "_tracer") and isinstance(provider, trace.ProxyTracerProvider):
            return
        settings = self.settings
        schema = None if settings.convention == "openinference" else genai.SCHEMA_URLS[settings.genai_version]
        self._tracer = provider.get_tracer(self.name, __version__, schema)
        limits, nested = span_limits(self._tracer), None if TAKES_ANY_VALUE else False
        self.writer = Writer(settings.convention, settings.genai_version, limits, nested=nested)
        self._has_provider = not isinstance(provider, trace.ProxyTracerProvider)

    def start(
        self,
        record: R,
        parent: Context | None = None,
        *,
        hosts: bool = False,
        joins: bool = False,
        explicit: bool = False,
        links: Sequence[Link] = (),
        start_time: int | None = None,
        name: str | None = None,
        kind: SpanKind | None = None,
    ) -> Operation[R] | None:
        """Start a span under `parent`, by default the current context, and without making it current.

        None means that tracing is suppressed, or failed. With `hosts`, a provider's client beneath fills
        in this span. Such a client passes `joins`, and gets a span of its own only if no host awaits it.
        With `explicit`, the record's conversation, tenant and user beat inherited ones.
        """
        try:
            context = current() if parent is None else parent
            outer = None
            if context:
                if is_suppressed(context):
                    return None
                outer = current_operation(context)
                if (
                    joins
                    and outer is not None
                    and outer.hosts
                    and (guest := guests.join(outer, record, context))
                ):
                    return guest
            if not self._has_provider:
                self._bind()
            scope = EMPTY_SCOPE if outer is None else outer.scope
            if not (SHARED_FIELDS.isdisjoint(record.__dict__) and AMBIENT_KEYS.isdisjoint(context)):
                scope = scope.enter(record, context, self.gate, explicit)

            opening = self.writer.opening(record)
            attributes = opening.attributes
            if scope is not EMPTY_SCOPE:
                attributes = attributes | scope.attributes(self.writer)
            view = self.gate.view(scope.shared.tenant, context)
            started = start_time or time_ns()
            kind = kind or (_CLIENT if opening.is_client else _INTERNAL)
            span = self._tracer.start_span(name or opening.name, context, kind, attributes, links, started)
            operation = Operation(record, self, span, outer, context, scope, view, started)
            operation.opening, operation.hosts = opening, hosts
            if span.is_recording():
                operation.recording = operation.observed = True
                if view.wants_content:
                    operation.wants_content = not self._content_in_events_only or type(record) is Inference
            else:
                operation.observed = self.metrics.enabled()
        except Exception as error:
            contain(error)
            return None
        return operation

    def emit_statement(self, shape: Record, name: str, attributes: Attributes, started: int) -> bool:
        """The short way for SQL that succeeded, and so has no content. False if it needs an operation."""
        ended = time_ns()
        context = current()
        if not self._has_provider:
            return False
        outer = None
        if context:
            if is_suppressed(context) or not AMBIENT_KEYS.isdisjoint(context):
                return False
            outer = current_operation(context)
        if not self._enricher.pass_statement(outer, ended - started):
            return False
        if outer is not None and outer.scope is not EMPTY_SCOPE:
            attributes = attributes | outer.scope.attributes(self.writer)
        span = self._tracer.start_span(name, context, _CLIENT, attributes, None, started)
        span.end(ended)
        if self.metrics.enabled():
            self.metrics.measure_record(shape, (ended - started) / 1e9, Context({**context, SPAN_KEY: span}))
        return True

    def complete(self, operation: Operation[Any], end_time: int) -> None:
        """Record → privacy → convention writer → span."""
        record = operation.record
        self._enricher.enrich(operation, end_time)
        if self.metrics.enabled():
            self.metrics.measure(operation, (end_time - operation.started) / 1e9)
        if not operation.recording and operation.on_admitted is None:
            return
        operation.view.admit(record, operation)
        if operation.on_admitted is not None:
            operation.on_admitted()
        if self.events.wants_details:
            if type(record) is Inference:
                self.events.details(operation, end_time)
            if self._content_in_events_only:
                for name in record.content_fields.intersection(vars(record)):
                    delattr(record, name)
        self.write(record, operation.span, operation)

    def write(self, record: Record, span: Any, operation: Operation[Any] | None = None) -> None:
        """Put an admitted record on a span."""
        writer = self.writer
        opening = None if operation is None else operation.opening
        unchanged = opening is not None and opening.identify(record) == opening.identity
        if opening is not None and not unchanged:
            span.update_name(writer.opening(record).name)
        # The application shares the span's limit, and may have used some of it.
        attributes = writer.write(record, None, unchanged, len(getattr(span, "_attributes", ())))
        if attributes:
            span.set_attributes(attributes)
        if record.error_type is not None:
            details = exception_attributes(record)
            span.set_status(Status(StatusCode.ERROR, details.get(neutral.EXCEPTION_KEYS["error_message"])))
            if record.error_frames is not None:
                span.add_event(neutral.EXCEPTION_EVENT, details)
        if neutral.TRUNCATED_CHARACTERS in attributes or neutral.TRUNCATED_ITEMS in attributes:
            self.metrics.count_truncation(record)
