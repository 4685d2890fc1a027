"""A row of the table: what is kept of a trace once its spans have been let go. It holds no content."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from spanloom.cli.turns.flags import Flag, flags_of
from spanloom.cli.turns.trace import Node, Trace, Usage
from spanloom.cli.units import as_text
from spanloom_conventions.model import records

# A trace with none of these is background work, such as SQL and embeddings at start-up, or a health check.
_TURN_KINDS = (
    records.Run, records.Inference, records.Tool, records.Retrieval, records.Rerank, records.Guardrail,
    records.Step,
)  # fmt: skip


class Score(NamedTuple):
    name: str
    value: float | None
    label: str | None
    is_negative: bool

    @classmethod
    def of(cls, node: Node) -> Score:
        record: Any = node.record
        return cls(record.name or "score", record.score, record.label, bool(record.keep_reasons))


class Share(NamedTuple):
    """The part of a turn's time, usage and faults that belongs to one model, tool or tenant."""

    nanoseconds: int
    usage: Usage
    errors: int
    flags: int


@dataclass(slots=True)
class Turn:
    trace_id: str
    name: str
    start: int
    nanoseconds: int
    session: str | None
    outcome: str | None
    usage: Usage
    errors: int  # failed spans
    flags: tuple[str, ...]
    scores: tuple[Score, ...]
    is_background: bool
    has_stored_content: bool
    shares: dict[str, dict[str | None, Share]]  # by dimension, and then by its value
    # A trace that holds several turns has a part for each, which knows its spans and the filters they met.
    parts: Sequence[Turn] = ()
    span_ids: frozenset[str] | None = None
    tests_met: set[Any] | None = None

    @classmethod
    def of(cls, trace: Trace, dimensions: Sequence[str] = ()) -> Turn:
        nodes, flags = trace.nodes, flags_of(trace)
        whole = Share(trace.end - trace.start, trace.usage, sum([node.failed for node in nodes]), len(flags))
        return cls(
            trace_id=trace.id,
            name=trace.main.record.name or trace.main.name,
            start=trace.start,
            nanoseconds=whole.nanoseconds,
            session=trace.first("conversation_id"),
            outcome=trace.outcome,
            usage=trace.usage,
            errors=whole.errors,
            flags=tuple([flag.kind for flag in flags]),
            scores=tuple(map(Score.of, trace.scores)),
            is_background=not any(isinstance(node.record, _TURN_KINDS) for node in nodes),
            has_stored_content=any(node.record.content_refs for node in nodes),
            shares={name: _shares(trace, name, whole, flags) for name in dimensions},
        )

    @property
    def whole(self) -> Share:
        return Share(self.nanoseconds, self.usage, self.errors, len(self.flags))

    @property
    def succeeded(self) -> bool:
        return self.outcome in ("success", None)


def prompt_of(record: Any) -> str | None:
    return " ".join(filter(None, (record.prompt_name, record.prompt_version))) or None


def model_of(record: Any) -> str | None:
    model: str | None = record.request_model or record.response_model
    return model


# These dimensions have one value for a whole turn, in this field of a record.
TURN_DIMENSIONS = {
    "tenant": "tenant",
    "user": "user_id_hash",
    "session": "conversation_id",
    "version": "agent_version",
    "config": "config_hash",
    "outcome": "outcome",
}
# These divide a turn among its spans of one kind. The function names a span.
SPAN_DIMENSIONS: dict[str, tuple[type[records.Record], Callable[[Any], str | None]]] = {
    "model": (records.ModelCall, model_of),
    "prompt": (records.Inference, prompt_of),
    "tool": (records.Tool, lambda record: record.name),
    "agent": (records.Run, lambda record: record.name),
    "index": (
        records.Retrieval,
        lambda record: " ".join(filter(None, (record.data_source, record.index_snapshot))),
    ),
}


def _shares(trace: Trace, dimension: str, whole: Share, flags: list[Flag]) -> dict[str | None, Share]:
    if dimension in TURN_DIMENSIONS:
        return {trace.first(TURN_DIMENSIONS[dimension]): whole}
    if dimension not in SPAN_DIMENSIONS:
        return dict.fromkeys(_attribute_values(trace, dimension), whole)
    kind, name_of = SPAN_DIMENSIONS[dimension]
    shares: dict[str | None, Share] = {}
    busy_until: dict[str | None, int] = {}
    for node in trace.calls(kind):
        name = name_of(node.record) or None
        # Calls that overlap count their common time once.
        elapsed = max(node.end - max(node.start, busy_until.get(name, 0)), 0)
        busy_until[name] = max(node.end, busy_until.get(name, 0))
        errors, flagged = _trouble_at(node, flags) if whole.errors or flags else (0, 0)
        share = Share(elapsed, node.usage, errors, flagged)
        if (earlier := shares.get(name)) is not None:
            usage = earlier.usage.plus(node.usage)
            share = Share(
                earlier.nanoseconds + elapsed, usage, earlier.errors + errors, earlier.flags + flagged
            )
        shares[name] = share
    return shares


def _trouble_at(node: Node, flags: list[Flag]) -> tuple[int, int]:
    """The failed spans and the flags at this span and beneath it."""
    subtree = [node]
    for each in subtree:
        subtree += each.children
    return sum(each.failed for each in subtree), len({flag.node for flag in flags}.intersection(subtree))


def _attribute_values(trace: Trace, key: str) -> list[str | None]:
    """Each value that the attribute has in the trace. A list counts as its items."""
    found = [node.attributes[key] for node in trace.nodes if key in node.attributes]
    if not found and key in trace.main.resource:
        found = [trace.main.resource[key]]
    return [as_text(item) for value in found for item in (value if isinstance(value, list) else [value])] or [
        None
    ]
