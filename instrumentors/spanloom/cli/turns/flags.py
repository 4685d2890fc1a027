"""The flags of a whole trace, in words. They are found afresh, since any suite may have written the spans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from spanloom.cli.turns.trace import Node, Trace
from spanloom.cli.units import as_text
from spanloom.runtime import flags
from spanloom_conventions.model.records import Rerank, Tool

# Without their arguments, two calls of one tool are too ordinary to mention.
_SUSPICIOUS_CALLS = 3
_WORDS = {
    flags.CUT_OFF: "cut off at the token limit",
    flags.EMPTY_RETRIEVAL: "empty retrieval",
    flags.ERROR_TEXT: "returned an error as its result",
    flags.UNAPPROVED_WRITE: "write without the required approval",
}


class Flag(NamedTuple):
    node: Node
    kind: str  # its name as a keep reason
    text: str


def flags_of(trace: Trace) -> list[Flag]:
    found = []
    for node in trace.nodes:
        if (kind := flags.flag_of(node.record)) and _should_report(node, kind):
            found.append(Flag(node, kind, _words(node, kind)))
    return [*found, *_repeated_calls(trace)]


def _should_report(node: Node, kind: str) -> bool:
    """One call can have two spans. It is flagged once, and an approval on either counts."""
    outer = [node.parent] if node.parent is not None and node.repeats_parent else []
    if outer and flags.flag_of(outer[0].record) == kind:
        return False
    if kind == flags.UNAPPROVED_WRITE:
        twins = outer + [child for child in node.children if child.repeats_parent]
        return all(getattr(twin.record, "approval_status", None) != "approved" for twin in twins)
    return not node.failed


def _words(node: Node, kind: str) -> str:
    if isinstance(node.record, Rerank):
        return "empty after reranking"
    before, after = (getattr(node.record, f"count_{when}_acl", None) for when in ("before", "after"))
    return "empty after access control" if before and after == 0 else _WORDS[kind]


def _repeated_calls(trace: Trace) -> Iterator[Flag]:
    if len(nodes := trace.calls(Tool)) < 2:
        return
    calls: dict[tuple[str, str | None], dict[str, Node]] = defaultdict(dict)
    for node in nodes:
        if isinstance(record := node.record, Tool) and flags.can_be_repeat(record):
            # The attempts of one operation share its id, and count as one call.
            calls[record.name or node.name, _arguments(record)].setdefault(
                record.operation_id or node.id, node
            )
    for (_, arguments), same in calls.items():
        last, count = list(same.values())[-1], len(same)
        if arguments is not None and count > 1:
            yield Flag(last, flags.REPEATED_CALL, f"called {count} times with the same arguments")
        elif count >= _SUSPICIOUS_CALLS:
            yield Flag(last, flags.REPEATED_CALL, f"called {count} times; arguments are not in the trace")


def _arguments(record: Tool) -> str | None:
    if record.arguments_hash is None and record.input is not None:
        return as_text(record.input, sort_keys=True)
    return record.arguments_hash or record.idempotency_key
