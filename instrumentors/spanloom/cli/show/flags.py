"""Patterns that often explain a wrong answer although nothing failed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from spanloom.cli.show.model import Node, Trace, repeats_parent
from spanloom.cli.show.units import as_text
from spanloom_conventions.model.records import Rerank, Retrieval, Tool

# Without their arguments, two calls of one tool are too ordinary to mention.
_SUSPICIOUS_CALLS = 3
_DID_NOT_RUN = ("pending_approval", "denied", "cancelled")


def flags(trace: Trace) -> list[tuple[Node, str]]:
    found = [(node, flag) for node in trace.nodes if (flag := _flag(node))]
    return [*found, *_repeated_calls(trace)]


def _flag(node: Node) -> str | None:
    record = node.record
    if isinstance(record, Retrieval) and not node.failed:
        if record.count_after_acl == 0 and record.count_before_acl:
            return "empty after access control"
        if record.documents == [] or record.count_after_acl == 0:
            return "empty retrieval"
    elif isinstance(record, Rerank) and record.input_documents and record.documents == []:
        return "empty after reranking"
    elif isinstance(record, Tool) and record.approval_required and record.approval_status != "approved":
        may_write = record.side_effect not in ("none", "read")
        if may_write and record.status not in _DID_NOT_RUN and not _is_approved_nearby(node):
            return "write without the required approval"
    return None


def _is_approved_nearby(node: Node) -> bool:
    """One call can have two spans, and only one of them may know."""
    twins = [child for child in node.children if repeats_parent(child)]
    if node.parent is not None and repeats_parent(node):
        twins.append(node.parent)
    return any(getattr(twin.record, "approval_status", None) == "approved" for twin in twins)


def _repeated_calls(trace: Trace) -> Iterator[tuple[Node, str]]:
    """The attempts of one operation, and a call that waited for approval, are not repeats."""
    calls: dict[tuple[str, str | None], dict[str, Node]] = defaultdict(dict)
    for node in trace.nodes:
        record = node.record
        if isinstance(record, Tool) and record.status != "pending_approval" and not repeats_parent(node):
            calls[record.name or node.name, _arguments(record)].setdefault(
                record.operation_id or node.id, node
            )
    for (_, arguments), nodes in calls.items():
        last = list(nodes.values())[-1]
        if arguments is not None and len(nodes) > 1:
            yield last, f"called {len(nodes)} times with the same arguments"
        elif len(nodes) >= _SUSPICIOUS_CALLS:
            yield last, f"called {len(nodes)} times; arguments are not in the trace"


def _arguments(record: Tool) -> str | None:
    if record.arguments_hash is not None:
        return record.arguments_hash
    if record.input is not None:
        return as_text(record.input, sort_keys=True)
    return record.idempotency_key
