"""Everything about one span."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Any

from rich.text import Text

from spanloom.cli import units
from spanloom.cli.show import content, facts
from spanloom.cli.terminal import BAD, WARNING, Fact, Terminal
from spanloom.cli.turns import conversation
from spanloom.cli.turns.flags import flags_of
from spanloom.cli.turns.trace import Node, Trace
from spanloom.export.otlp_schema import SPAN_KINDS


def draw_span(terminal: Terminal, trace: Trace, node: Node, known: Container[str]) -> None:
    terminal.print(Fact("● ", facts.colour(node)), *facts.title(node))
    terminal.table(_overview(trace, node, known))
    width = terminal.width - 2
    _section(
        terminal, "Content", content.lines(terminal, conversation.all_passages(node.record), width, None)
    )
    _section(terminal, "Documents", content.documents(terminal, trace, node, width, None, None))
    _attributes(terminal, "Attributes", node.attributes)
    for event, (name, attributes) in zip(node.span.events or (), node.events, strict=True):
        terminal.heading(f"Event {name} at {units.duration(event.time_unix_nano - node.start)}")
        _attributes(terminal, None, attributes)
    for link in node.span.links or ():
        _attributes(terminal, f"Link to span {link.span_id}", link.decoded_attributes())
    _attributes(terminal, "Resource", node.resource)


def _overview(trace: Trace, node: Node, known: Container[str]) -> list[tuple[str, list[Fact]]]:
    span, scope, parent = node.span, node.scope, node.parent
    timing = [
        Fact(units.duration(node.end - node.start), ""),
        Fact(f"from {units.duration(node.start - trace.start)} into the trace"),
        Fact(units.moment(node.start)),
    ]
    kind = SPAN_KINDS[span.kind] if span.kind < len(SPAN_KINDS) else str(span.kind)
    rows = [
        ("span", [Fact(node.id, ""), Fact(kind)]),
        ("trace", [Fact(trace.id, "")]),
        ("parent", [Fact(parent.id, ""), Fact(parent.name)] if parent else []),
        ("time", timing),
        ("source", [Fact(f"{scope.name} {scope.version or ''}", "")] if scope and scope.name else []),
        ("summary", facts.about_span(node)),
        ("error", [Fact(node.error, BAD)] if node.error else []),
        *(("flag", [Fact(flag, WARNING)]) for flagged, _, flag in flags_of(trace) if flagged is node),
        *(("score", [*facts.about_score(score), Fact(f"span {score.id}")]) for score in node.scores),
        *(("link", [facts.about_link("→ to", link, known)]) for link in node.links),
        *(("link", [facts.about_link("← from", link, known)]) for link in node.linked_from),
    ]
    return [(label, found) for label, found in rows if found]


def _section(terminal: Terminal, heading: str, lines: Iterable[Text]) -> None:
    for number, line in enumerate(lines):
        if not number:
            terminal.heading(heading)
        terminal.print("  ", line)


def _attributes(terminal: Terminal, heading: str | None, attributes: Mapping[str, Any]) -> None:
    if attributes and heading:
        terminal.heading(heading)
    terminal.table((key, [Fact(units.as_text(attributes[key]) or '""', "")]) for key in sorted(attributes))
