"""A trace as a tree of spans, each with the record that it describes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from opentelemetry.semconv.attributes.service_attributes import SERVICE_NAME

from spanloom.export import otlp_schema as otlp
from spanloom_conventions.model.records import Evaluation, Inference, Metered, ModelCall, Record, Run
from spanloom_conventions.tables import key_maps, neutral
from spanloom_conventions.translation.reader import read

_PROMPT_KEYS = frozenset(
    row.key
    for row in key_maps.rows(Inference, "genai", key_maps.DEFAULT_VERSION)
    if getattr(row, "field", None) in ("input_messages", "system_instructions", "tool_definitions")
)


class SpanRef(NamedTuple):
    trace_id: str
    span_id: str


class Usage(NamedTuple):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cost_partial: bool = False  # some call has no known price, so the true cost is higher

    def plus(self, other: Usage) -> Usage:
        if self is NO_USAGE or other is NO_USAGE:
            return other if self is NO_USAGE else self
        figures: Any = map(_add, self[:3], other[:3])
        return Usage._make((*figures, self.cost_partial or other.cost_partial))


NO_USAGE = Usage()


def _add(one: float | None, other: float | None) -> float | None:
    return other if one is None else one if other is None else one + other


class Node:
    """One span, and its place in the tree."""

    parent: Node | None = None
    depth = 0
    usage = NO_USAGE  # of this span and those beneath it
    is_in_loop = False
    is_of_one_turn = False  # the spans of its trace's other turns were left out
    unread: str | None = None  # why its stored content could not be read

    def __init__(
        self, resource: otlp.Attributed | None, scope: otlp.Scope | None, span: otlp.Span, brief: bool = False
    ) -> None:
        """A `brief` record leaves out the prompt, which takes longest to read."""
        self.span, self.scope, self._resource = span, scope, resource
        self.id, self.name = span.span_id, span.name or "(no name)"
        self.start: int = span.start_time_unix_nano or span.end_time_unix_nano
        self.end: int = max(span.end_time_unix_nano, self.start)
        self.failed = span.status is not None and span.status.code == otlp.ERROR
        self.attributes = span.decoded_attributes()
        self.events = (
            [(each.name or "", each.decoded_attributes()) for each in span.events] if span.events else []
        )
        wanted = self.attributes
        if brief and not _PROMPT_KEYS.isdisjoint(wanted):
            wanted = {key: value for key, value in wanted.items() if key not in _PROMPT_KEYS}
        self.record = read(wanted, self.events) or Record()
        self.children: list[Node] = []
        self.scores: list[Node] = []  # from other traces
        self.linked_from: list[SpanRef] = []

    @cached_property
    def resource(self) -> dict[str, Any]:
        return self._resource.decoded_attributes() if self._resource else {}

    @property
    def service(self) -> str | None:
        name = self.resource.get(SERVICE_NAME)
        return name if isinstance(name, str) and not name.startswith("unknown_service") else None

    @property
    def links(self) -> list[SpanRef]:
        return [SpanRef(link.trace_id, link.span_id) for link in self.span.links or () if link.trace_id]

    @property
    def is_truncated(self) -> bool:
        return neutral.TRUNCATED_CHARACTERS in self.attributes or neutral.TRUNCATED_ITEMS in self.attributes

    @property
    def repeats_parent(self) -> bool:
        """Whether both record one call, as a framework and its client do, or a tool's client and server."""
        if self.parent is None or type(self.parent.record) is not type(self.record):
            return False
        return isinstance(self.record, ModelCall) or self.parent.record.name == self.record.name

    @property
    def error(self) -> str | None:
        if not self.failed:
            return None
        raised = dict(self.events).get(neutral.EXCEPTION_EVENT, {})
        keys = neutral.EXCEPTION_KEYS
        kind = str(self.attributes.get(neutral.ERROR_TYPE) or raised.get(keys["error_type"]) or "")
        stated = self.span.status and self.span.status.message
        message = str(self.record.error_message or raised.get(keys["error_message"]) or stated or "")
        return ": ".join(filter(None, ["" if message.startswith(kind) else kind, message])) or "error"

    def is_beneath(self, *kinds: type[Record]) -> bool:
        node = self.parent
        while node is not None and not isinstance(node.record, kinds):
            node = node.parent
        return node is not None


class Trace:
    """`nodes` is in drawing order. A span whose parent is absent, or its own descendant, is a root."""

    def __init__(self, trace_id: str, spans: Iterable[Node]) -> None:
        self.id = trace_id
        self.by_id = {node.id: node for node in spans}  # An exporter that retries delivers a span twice.
        ordered = sorted(self.by_id.values(), key=lambda node: (node.start, -node.end))
        for node in ordered:
            node.parent = self.by_id.get(node.span.parent_span_id or "")
        _break_cycles(ordered)
        self.roots: list[Node] = []
        for node in ordered:
            (node.parent.children if node.parent else self.roots).append(node)
        self.nodes = list(_walk(self.roots))
        timed = [node for node in ordered if node.start] or ordered
        self.start, self.end = timed[0].start, max([node.end for node in timed])
        # The span that represents the trace: its first agent or workflow, even under a server span.
        runs = (node for node in self.nodes if isinstance(node.record, Run))
        self.main = next(runs, None) or max(self.roots, key=lambda node: node.end - node.start)
        self.usage = self._add_up_usage()

    def first(self, field: str) -> Any:
        """The main span's value of a record's field, or else the earliest span's."""
        for node in (self.main, *self.nodes):
            if (value := node.record.__dict__.get(field)) is not None:
                return value
        return None

    def calls(self, *kinds: type[Record]) -> list[Node]:
        """The spans of these kinds. A call that two layers both recorded is listed once."""
        return [node for node in self.nodes if isinstance(node.record, kinds) and not node.repeats_parent]

    @property
    def outcome(self) -> str | None:
        return self.first("outcome") or ("error" if any(root.failed for root in self.roots) else None)

    @cached_property
    def fates(self) -> dict[str, str]:
        """By document id: how far the document got, such as into the last prompt."""
        return dict(zip(self.first("document_ids") or (), self.first("document_fates") or (), strict=False))

    @property
    def scores(self) -> list[Node]:
        own = [node for node in self.nodes if isinstance(node.record, Evaluation)]
        return own + [score for node in self.nodes for score in node.scores]

    def _add_up_usage(self) -> Usage:
        total = NO_USAGE
        for node in reversed(self.nodes):
            if isinstance(node.record, Metered):
                node.usage = _usage_with_children(node.record, node.usage)
            if node.parent is None:
                total = total.plus(node.usage)
            elif node.usage is not NO_USAGE:
                node.parent.usage = node.parent.usage.plus(node.usage)
        return total


def _usage_with_children(record: Metered, below: Usage) -> Usage:
    """A span's own figure already includes those beneath it, so the two are never added."""
    cost = record.cost_usd if record.cost_usd is not None and math.isfinite(record.cost_usd) else None
    figures: Any = record.input_tokens, record.output_tokens, cost
    if below is not NO_USAGE:
        pairs = zip(figures, below, strict=False)
        figures = [sum_ if own is None else own if sum_ is None else max(own, sum_) for own, sum_ in pairs]
    has_no_price = figures[2] is None and bool(figures[0] or figures[1])
    # A model call's own price covers a second record of that call which has none.
    lacks_price_below = below.cost_partial and not (cost is not None and isinstance(record, ModelCall))
    return Usage._make((*figures, has_no_price or lacks_price_below or bool(record.cost_partial)))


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
