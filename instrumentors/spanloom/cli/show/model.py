"""A trace as a tree of spans, each with the record that it describes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from opentelemetry.semconv.attributes.service_attributes import SERVICE_NAME

from spanloom.export import otlp_schema as otlp
from spanloom.export.otlp_json import decode_attributes
from spanloom_conventions import read
from spanloom_conventions.model.records import ModelCall, Record, Run
from spanloom_conventions.tables import neutral


class Reference(NamedTuple):
    trace_id: str
    span_id: str


class Node:
    def __init__(self, resource: otlp.Attributed | None, scope: otlp.Scope | None, span: otlp.Span) -> None:
        self.span, self.scope = span, scope
        self.resource_attributes = resource.attributes if resource else None
        self.id, self.name = span.span_id, span.name or "(no name)"
        self.start: int = span.start_time_unix_nano or span.end_time_unix_nano
        self.end: int = max(span.end_time_unix_nano, self.start)
        self.parent: Node | None = None
        self.children: list[Node] = []
        self.depth = 0
        self.is_in_loop = False
        self.unread: str | None = None  # why its stored content could not be read
        self.scores: list[Node] = []
        self.linked_from: list[Reference] = []

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return decode_attributes(self.span.attributes)

    @cached_property
    def resource(self) -> dict[str, Any]:
        return decode_attributes(self.resource_attributes)

    @cached_property
    def events(self) -> list[tuple[str, dict[str, Any]]]:
        return [(event.name or "", decode_attributes(event.attributes)) for event in self.span.events or ()]

    @cached_property
    def record(self) -> Record:
        """An empty one for a span of no known kind."""
        return read(self.attributes, self.events) or Record()

    @property
    def service(self) -> str | None:
        name = self.resource.get(SERVICE_NAME)
        return name if isinstance(name, str) and not name.startswith("unknown_service") else None

    @property
    def links(self) -> list[Reference]:
        return [Reference(link.trace_id, link.span_id) for link in self.span.links or () if link.trace_id]

    @property
    def failed(self) -> bool:
        return has_failed(self.span)

    @property
    def error(self) -> str | None:
        if not self.failed:
            return None
        raised: dict[str, Any]
        raised = next((body for name, body in reversed(self.events) if name == neutral.EXCEPTION_EVENT), {})
        keys = neutral.EXCEPTION_KEYS
        kind = str(self.attributes.get(neutral.ERROR_TYPE) or raised.get(keys["error_type"]) or "")
        stated = self.span.status and self.span.status.message
        message = str(self.record.error_message or raised.get(keys["error_message"]) or stated or "")
        return ": ".join(filter(None, ["" if message.startswith(kind) else kind, message])) or "error"


def has_failed(span: otlp.Span) -> bool:
    return span.status is not None and span.status.code == otlp.ERROR


class Totals(NamedTuple):
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    cost_partial: bool


class Trace:
    """`nodes` is in drawing order. A span whose parent is absent, or its own descendant, is a root."""

    def __init__(self, trace_id: str, spans: Iterable[Node]) -> None:
        self.id = trace_id
        # An exporter that retries delivers a span twice.
        self.by_id = {node.id: node for node in spans}
        ordered = sorted(self.by_id.values(), key=lambda node: (node.start, -node.end))
        for node in ordered:
            node.parent = self.by_id.get(node.span.parent_span_id or "")
        _break_cycles(ordered)
        self.roots: list[Node] = []
        for node in ordered:
            (node.parent.children if node.parent else self.roots).append(node)
        self.nodes = list(_walk(self.roots))
        timed = [node for node in ordered if node.start] or ordered
        self.start, self.end = timed[0].start, max(node.end for node in timed)

    @cached_property
    def turn(self) -> Node:
        """The span that speaks for the trace: its first agent or workflow, even under a server span."""
        runs = (node for node in self.nodes if isinstance(node.record, Run))
        return next(runs, None) or max(self.roots, key=lambda node: node.end - node.start)

    def first(self, field: str) -> Any:
        found = (getattr(node.record, field, None) for node in (self.turn, *self.nodes))
        return next((value for value in found if value is not None), None)

    def values(self, field: str) -> list[Any]:
        found = (getattr(node.record, field, None) for node in self.nodes)
        return [value for value in found if value is not None]

    def count(self, kind: type[Record]) -> int:
        """A call that two layers both recorded counts once."""
        return sum(isinstance(node.record, kind) and not repeats_parent(node) for node in self.nodes)

    @cached_property
    def totals(self) -> Totals:
        is_partial = any(self.values("cost_partial"))
        return Totals(
            self._sum("input_tokens"), self._sum("output_tokens"), self._sum("cost_usd"), is_partial
        )

    def _sum(self, field: str) -> Any:
        """A span's own figure covers those beneath it, so the two are never added."""
        below: dict[Node | None, Any] = {}
        for node in reversed(self.nodes):
            figures = [below.get(node), getattr(node.record, field, None)]
            if known := [figure for figure in figures if figure is not None]:
                below[node.parent] = below.get(node.parent, 0) + max(known)
        return below.get(None)


def repeats_parent(node: Node) -> bool:
    """As with a framework's span round its client's, or a tool's client and server."""
    outer, inner = node.parent and node.parent.record, node.record
    if type(outer) is not type(inner):
        return False
    return isinstance(inner, ModelCall) or (outer is not None and outer.name == inner.name)


def _break_cycles(nodes: list[Node]) -> None:
    reached_from: dict[Node, Node] = {}
    for start in nodes:
        node: Node | None = start
        while node is not None and node not in reached_from:
            reached_from[node] = start
            node = node.parent
        if node is not None and reached_from[node] is start:
            node.parent, node.is_in_loop = None, True


def _walk(roots: list[Node]) -> Iterator[Node]:
    pending = roots[::-1]
    while pending:
        node = pending.pop()
        node.depth = node.parent.depth + 1 if node.parent else 0
        yield node
        pending.extend(reversed(node.children))
