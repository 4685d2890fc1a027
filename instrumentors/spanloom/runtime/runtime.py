"""Starts operations, and decides where each belongs: in a framework's span, in a turn, or in a new trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import takewhile
from time import time_ns
from typing import Any, TypeVar

from opentelemetry import baggage, trace
from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Link, Span, SpanKind

from spanloom.diagnostics import contain, guarded
from spanloom.privacy.policy.policy import LIMIT_KEY, Policy
from spanloom.runtime import merging
from spanloom.runtime.context import is_suppressed, without_trace
from spanloom.runtime.generator_blocks import VISIT_KEY
from spanloom.runtime.identity import Identity
from spanloom.runtime.lazy_span import LazySpan, is_unstarted, started
from spanloom.runtime.operation import Layer, Operation, current_context, current_operation
from spanloom.runtime.pipeline import Pipeline
from spanloom.runtime.random_numbers import use_own_random_numbers
from spanloom.runtime.scope import AMBIENT_KEYS, EMPTY_SCOPE, INHERITED_FIELDS, Source
from spanloom.runtime.totals import tenants_of
from spanloom.version import __version__
from spanloom_conventions.model.records import Inference, Record, Run
from spanloom_conventions.tables import genai

R = TypeVar("R", bound=Record)

_CLIENT, _INTERNAL = SpanKind.CLIENT, SpanKind.INTERNAL


class Runtime:
    """What an integration is given. `name` is the instrumentation scope of its spans."""

    def __init__(self, name: str, pipeline: Pipeline) -> None:
        self.name = name
        self.pipeline = pipeline
        self.settings = pipeline.settings
        self.identities = pipeline.identities
        self.finish: Callable[[Operation[Any], int], None] = pipeline.end
        self.pseudonym: Callable[[object], str] = pipeline.gate.pseudonym
        self.policy_of: Callable[[Operation[Any]], Policy] = pipeline.policy_of
        self._has_provider = False
        self._tracer: trace.Tracer | None = None

    def _bind(self) -> trace.Tracer:
        """Until the application sets a tracer provider, this is tried again for each operation."""
        provider = self.pipeline.providers.tracer_provider or trace.get_tracer_provider()
        is_set = not isinstance(provider, trace.ProxyTracerProvider)
        if self._tracer is None or is_set:
            settings = self.settings
            schema = (
                None if settings.convention == "openinference" else genai.SCHEMA_URLS[settings.genai_version]
            )
            self._tracer = provider.get_tracer(self.name, __version__, schema)
            use_own_random_numbers(self._tracer)
            self.pipeline.fit_to(self._tracer)
            self._has_provider = is_set
        return self._tracer

    def start(
        self,
        record: R,
        parent: Context | None = None,
        *,
        layer: Layer | None = None,
        explicit: bool = False,
        links: Sequence[Link] = (),
        start_time: int | None = None,
        name: str | None = None,
        kind: SpanKind | None = None,
        adopted: Span | None = None,
        prepare: Callable[[], object] | None = None,
    ) -> Operation[R] | None:
        """Start a span under `parent`, by default the current context, and without making it current.

        None means that tracing is suppressed, or failed. With a `layer`, the operation may share a span
        with another. `explicit` says that the application itself stated the record's identity. `adopted` is
        a span that another library has started, to be used in place of a new one. `prepare` fills in the
        record just before the span starts, which may be later and on another thread.
        """
        try:
            pipeline = self.pipeline
            context = current_context() if parent is None else parent
            outer = None
            if context:
                if is_suppressed(context):
                    return None
                outer = current_operation(context)
                if outer is None:
                    self.identities.read_baggage(record, context)
                elif layer is not None and (merged := merging.merge(outer, record, context, layer)):
                    merged.started = start_time or merged.started
                    return merged
                elif _is_new_turn(record, outer, context):
                    links = [*links, Link(outer.span_context)]
                    context, outer = self._context_after(outer, record, context), None
            tracer: Any = self._tracer if self._has_provider else self._bind()
            scope = EMPTY_SCOPE if outer is None else outer.scope
            if not (INHERITED_FIELDS.isdisjoint(record.__dict__) and AMBIENT_KEYS.isdisjoint(context)):
                source = (
                    Source.API if explicit else Source.REQUEST if layer is Layer.CLIENT else Source.FRAMEWORK
                )
                scope = scope.enter(record, context, pipeline.gate, source)

            policy = pipeline.gate.policy_for(scope.identity.tenant, context)
            began, memo = start_time or time_ns(), {} if outer is None else outer.memo
            operation = Operation(
                record, self, INVALID_SPAN, outer, context, scope, policy, began, layer, memo
            )
            span: Any = adopted
            if adopted is not None:
                operation.is_adopted = True
            elif pipeline.batching.may_start_later(context):
                span = LazySpan(self._start_span, operation, tracer, name, kind, links, prepare)
            else:
                span = self._start_span(operation, tracer, name, kind, links, prepare)
            operation.span = span
            if span.is_recording():
                operation.recording = operation.observed = True
                if policy.wants_content:
                    operation.wants_content = not pipeline.content_in_events_only or type(record) is Inference
            else:
                operation.observed = pipeline.metrics.enabled()
        except Exception as error:
            contain(error)
            return None
        return operation

    def _start_span(
        self,
        operation: Operation[Any],
        tracer: trace.Tracer,
        name: str | None,
        kind: SpanKind | None,
        links: Sequence[Link],
        prepare: Callable[[], object] | None,
    ) -> Span:
        if operation.parent is not None and is_unstarted(operation.parent.span):
            # From the top down. Left to the SDK, each would start its parent, and a deep trace overflow.
            for outer in [*takewhile(lambda each: is_unstarted(each.span), operation.ancestors())][::-1]:
                started(outer.span)
        if prepare is not None:
            guarded(prepare)
        record, writer = operation.record, self.pipeline.writer
        # Samplers and span processors see the name and first attributes before the record is admitted.
        if (shown := self.pipeline.gate.for_start(record)) is not record:
            name = None
        start = writer.start_attributes(shown)
        attributes = start.attributes
        if operation.scope is not EMPTY_SCOPE:
            attributes = attributes | operation.scope.attributes(writer)
        operation.start_attributes, operation.start_keys = start, len(attributes)
        kind = kind or (_CLIENT if start.is_client else _INTERNAL)
        return tracer.start_span(
            name or start.name, operation.parent_context, kind, attributes, links, operation.started
        )

    def _context_after(self, earlier: Operation[Any], record: Record, context: Context) -> Context:
        """The context for a new turn, without the labels that an earlier one left in it."""
        stale = {key for key in AMBIENT_KEYS if earlier.scope.ambient.get(key) == context.get(key)}
        values: dict[str, Any] = {
            key: value for key, value in without_trace(context).items() if key not in stale
        }
        # The run may still be the earlier tenant's work, so that tenant's rules hold unless it names its own.
        if not record.tenant:
            for limit in filter(None, map(self.pipeline.gate.tenant_limit, tenants_of(earlier))):
                values[LIMIT_KEY] = limit.narrowed(values.get(LIMIT_KEY))
        is_baggage_stale = baggage.get_all(context) == baggage.get_all(earlier.root.parent_context)
        if not is_baggage_stale:
            self.identities.read_baggage(record, context)
        return Context(values)


def _is_new_turn(record: Record, outer: Operation[Any], context: Context) -> bool:
    """A worker that was started during one turn still has that turn as current when it serves the next."""
    if outer.is_over:
        if isinstance(record, Run) and outer.root.is_over:
            return True
    else:
        visit: Any = context.get(VISIT_KEY)
        if visit is None or visit.block.operation is not outer or not visit.block.is_paused:
            return False
    return any(Identity.of(record).conflicts(outer.scope.identity))
