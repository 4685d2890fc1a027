"""Compares two traces: totals, versions, what was said, spans and documents."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from spanloom.cli import units
from spanloom.cli.show import facts
from spanloom.cli.show.changes import compared, document_changes, text_changes
from spanloom.cli.terminal import BAD, GOOD, QUIET, WARNING, Fact, Terminal
from spanloom.cli.turns import conversation
from spanloom.cli.turns.flags import flags_of
from spanloom.cli.turns.trace import Node, Trace
from spanloom_conventions.model import records
from spanloom_conventions.model.messages import text_of

Pair = tuple[Node | None, Node | None]

_VERSIONS = facts.VERSIONS | {
    "request_model": "models asked for",
    "response_model": "models served",
    "system_fingerprint": "fingerprints",
    "prompt_version": "prompts",
    "index_snapshot": "indexes",
    "schema_version": "schema",
    "version": "guardrails",
    "price_version": "prices",
}
_NAMED_BY = {"prompt_version": "prompt_name", "index_snapshot": "data_source", "version": "name"}
_SPAN_FIELDS = (
    "request_model", "response_model", "prompt_version", "temperature", "top_p", "max_tokens",
    "finish_reasons", "tool_calls_requested", "input_tokens", "output_tokens", "top_k", "top_n", "min_score",
    "filter_keys", "index_snapshot", "count_before_acl", "count_after_acl", "row_count",
    "status", "approval_status", "authorization", "decision", "score", "version", "retry_count",
    "fallback_used", "ended_early",
)  # fmt: skip
_MAX_TEXT_LINES = 4


def draw_diff(terminal: Terminal, before: Trace, after: Trace) -> None:
    for sign, style, trace in (("− ", BAD, before), ("+ ", GOOD, after)):
        about = [Fact(trace.id, "bold"), Fact(units.moment(trace.start)), Fact(trace.main.name)]
        terminal.paragraph(about, Fact(sign, style), 1)
    terminal.heading("Totals")
    terminal.table(_totals(before, after))
    versions = [(label, _used(before, field), _used(after, field)) for field, label in _VERSIONS.items()]
    if rows := [(label, [compared(old, new)]) for label, old, new in versions if old or new]:
        terminal.heading("Versions")
        terminal.table(rows)
    drawn: set[tuple[str | None, str | None]] = set()  # Model calls repeat these, so each is drawn once.
    for label, find in (("question", conversation.question), ("answer", conversation.answer)):
        was, now = (None if (said := find(trace)) is None else said.text for trace in (before, after))
        if was != now:
            if not drawn:
                terminal.heading("Conversation")
            drawn.add((was, now))
            for change in text_changes(label, was, now):
                terminal.paragraph([change], "  ", _MAX_TEXT_LINES)
    terminal.heading("Spans")
    for depth, old, new in _aligned(before.roots, after.roots):
        _draw_pair(terminal, "  " * min(depth, terminal.width // 6), old, new, drawn)


def _totals(before: Trace, after: Trace) -> Iterator[tuple[str, list[Fact]]]:
    yield "outcome", [compared(facts.outcome(before.outcome).text, facts.outcome(after.outcome).text)]
    whole = "{:,}".format
    measures: list[tuple[str, Callable[[Trace], Any], Callable[[Any], str]]] = [
        ("duration", lambda trace: trace.end - trace.start, units.duration),
        ("cost", lambda trace: trace.usage.cost_usd, units.money),
        ("input tokens", lambda trace: trace.usage.input_tokens, whole),
        ("output tokens", lambda trace: trace.usage.output_tokens, whole),
        ("model calls", lambda trace: len(trace.calls(records.Inference)), whole),
        ("tool calls", lambda trace: len(trace.calls(records.Tool)), whole),
        ("errors", lambda trace: sum(node.failed for node in trace.nodes), whole),
        ("flags", lambda trace: len(flags_of(trace)), whole),
    ]
    for label, measure, spell in measures:
        old, new = measure(before), measure(after)
        was, now = (None if value is None else spell(value) for value in (old, new))
        row = [compared(was, now)]
        if old and new and row[0].style != QUIET:
            row.append(Fact(f"{new / old - 1:+,.0%}", ""))
        if label == "cost" and (before.usage.cost_partial or after.usage.cost_partial):
            row.append(Fact("some calls have no price"))
        if old or new:
            yield label, row


def _used(trace: Trace, field: str) -> str:
    found = set()
    for node in trace.nodes:
        if (version := getattr(node.record, field, None)) is not None:
            name = getattr(node.record, _NAMED_BY.get(field, ""), None)
            found.add(f"{name} {version}" if name else str(version))
    return ", ".join(sorted(found))


def _aligned(before: list[Node], after: list[Node]) -> Iterator[tuple[int, Node | None, Node | None]]:
    pending = [(0, pair) for pair in reversed(_paired(before, after))]
    while pending:
        depth, (old, new) = pending.pop()
        yield depth, old, new
        children = _paired(old.children if old else [], new.children if new else [])
        pending += [(depth + 1, pair) for pair in reversed(children)]


def _paired(before: list[Node], after: list[Node]) -> list[Pair]:
    """Siblings pair up by what they are and not by position, since parallel calls start in any order."""
    olds, news = _by_identity(before), _by_identity(after)
    added_after: dict[Any, list[Pair]] = {}
    anchor = None
    for identity, node in news.items():
        if identity in olds:
            anchor = identity
        else:
            added_after.setdefault(anchor, []).append((None, node))
    pairs = added_after.get(None, [])
    for identity, node in olds.items():
        pairs += [(node, news.get(identity)), *added_after.get(identity, ())]
    return pairs


def _by_identity(nodes: list[Node]) -> dict[tuple[Any, int], Node]:
    seen: Counter[Any] = Counter()
    found = {}
    for node in nodes:
        record = node.record
        # Another model or agent in the same place is a change, and not another span.
        is_replaceable = isinstance(record, records.ModelCall | records.Agent)
        kind: Any = type(record) if is_replaceable else node.name
        if isinstance(record, records.Inference):
            kind = kind, bool(record.tool_calls_requested)
        seen[kind] += 1
        found[kind, seen[kind]] = node
    return found


def _draw_pair(terminal: Terminal, indent: str, old: Node | None, new: Node | None, drawn: set[Any]) -> None:
    if old is not None and new is not None:
        changes = list(_changes(old, new, drawn))
        name = compared(old.name, new.name)
        is_changed = bool(changes) or name.style != QUIET
        sign, style = ("~", WARNING) if is_changed else (" ", QUIET)
        head = [Fact(name.text, "bold" if is_changed else QUIET)]
    else:
        node = old or new
        assert node is not None
        sign, style = ("−", BAD) if new is None else ("+", GOOD)
        head = [Fact(node.name, style), *facts.about_span(node)]
        changes = [Fact(f"✗ {node.error}", BAD)] if node.failed else []
        changes += document_changes(old, new)
    terminal.paragraph(head, Fact(f"{sign} {indent}", style), 1)
    for change in changes:
        terminal.paragraph([change], f"      {indent}", _MAX_TEXT_LINES)


def _changes(old: Node, new: Node, drawn: set[Any]) -> Iterator[Fact]:
    values = {field: [getattr(node.record, field, None) for node in (old, new)] for field in _SPAN_FIELDS}
    if isinstance(old.record, records.Run):
        del values["input_tokens"], values["output_tokens"]  # They are among the totals.
    if old.name != new.name:
        del values["request_model"]
    values["error"] = [old.error, new.error]
    values["scores"] = [[facts.about_score(score)[0].text for score in node.scores] for node in (old, new)]
    for field, (was, now) in values.items():
        if was != now and (change := compared(was, now, field.replace("_", " ") + " ")).style != QUIET:
            yield change._replace(style="")
    later = _texts(new)
    for label, text in _texts(old).items():
        pair = text or None, later.get(label) or None
        if pair not in drawn or not isinstance(old.record, records.Inference):
            drawn.add(pair)
            yield from text_changes(label, *pair)
    yield from document_changes(old, new)


def _texts(node: Node) -> dict[str, str | None]:
    record = node.record
    if isinstance(record, records.Inference):
        reply = "\n".join(map(text_of, record.output_messages or ()))
        return {"system prompt": conversation.instructions(record), "reply": reply}
    values = {"query": getattr(record, "query", None), "text": getattr(record, "text", None)}
    if isinstance(record, records.Tool):
        values = {"arguments": record.input, "result": record.output}
    return {label: None if value is None else units.as_text(value) for label, value in values.items()}
