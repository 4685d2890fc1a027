"""Draws a trace: its summary, then each span with a timing bar."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator

from rich.text import Text

from spanloom.cli import units
from spanloom.cli.show import content, facts
from spanloom.cli.terminal import BAD, QUIET, WARNING, Fact, Terminal
from spanloom.cli.turns import conversation
from spanloom.cli.turns.flags import Flag, flags_of
from spanloom.cli.turns.stored import StoredContent
from spanloom.cli.turns.trace import Node, Trace
from spanloom_conventions.model import records

# An overview stops at these limits, and `--trace` shows the rest.
_MAX_SPANS, _MAX_DOCUMENTS, _MAX_LINKS, _MAX_FLAGS = 100, 5, 3, 5
_MAX_TEXT_LINES = 3
_DURATION_WIDTH = 8


class TreeView:
    def __init__(
        self,
        terminal: Terminal,
        known: Container[str],
        *,
        stored: StoredContent | None = None,
        complete: bool = False,
    ) -> None:
        """`known` holds the file's trace ids. With `stored`, content is drawn and the store is read."""
        self._terminal, self._known, self._stored = terminal, known, stored
        self._complete, self._with_content = complete, complete or stored is not None
        width = terminal.width
        self._has_ids = width >= 80
        self._bar_width = max(width // 3 - 14, 10) if width >= 60 else 0
        figures = (units.SHORT_ID + 1) * self._has_ids + _DURATION_WIDTH + 1
        self._name_width = width - figures - (self._bar_width and self._bar_width + 1)
        # On a wide terminal, notes leave the column of bars clear.
        self._note_width = self._name_width if width >= 100 else width

    def draw(self, trace: Trace) -> None:
        flagged = flags_of(trace)
        by_node = defaultdict(list)
        for flag in flagged:
            by_node[flag.node].append(flag.text)
        shown = set(trace.nodes) if self._complete else _overview(trace, by_node)
        if self._stored is not None:
            self._stored.reveal(node for node in trace.nodes if node in shown)
        self._summary(trace, flagged)
        lanes: list[bool] = []  # at each depth: whether a later sibling is to come
        for node in trace.nodes:
            del lanes[node.depth :]
            lanes.append(node.parent is not None and node is not node.parent.children[-1])
            if node in shown:
                self._span(trace, node, lanes, by_node.get(node, []))
        if hidden := len(trace.nodes) - len(shown):
            hint = f"… {units.counted(hidden, 'more span')}: --trace {trace.id[: units.SHORT_ID]}"
            self._terminal.paragraph([Fact(hint)])

    def _summary(self, trace: Trace, flagged: list[Flag]) -> None:
        terminal = self._terminal
        heading = terminal.text(Fact("● ", facts.outcome(trace.outcome).style), Fact(trace.id, "bold"), " ")
        terminal.print(heading, Fact("─" * (terminal.width - heading.cell_len)))
        terminal.paragraph(facts.results(trace), "  ", 1)
        terminal.paragraph(facts.circumstances(trace), "  ", 1)
        for node, _, flag in flagged[:_MAX_FLAGS]:
            terminal.paragraph([Fact(f"{node.name[:80]}: {flag}", WARNING)], Fact("  ▲ ", WARNING), 2)
        terminal.print()

    def _span(self, trace: Trace, node: Node, lanes: list[bool], flagged: list[str]) -> None:
        terminal = self._terminal
        branch, stem = self._guides(node, lanes)
        line = terminal.text(Fact(branch), *facts.title(node))
        about = facts.about_span(node)
        # Facts share the name's line for as long as they fit.
        separator = "  "
        while about and len(about[0].text) < self._name_width:
            longer = line + terminal.text(Fact(separator), about[0])
            if longer.cell_len > self._name_width:
                break
            line, about, separator = longer, about[1:], " · "
        terminal.print(
            terminal.fit(line, self._name_width, pad=True),
            Fact(f" {node.id[: units.SHORT_ID]}" if self._has_ids else ""),
            f" {units.duration(node.end - node.start):>{_DURATION_WIDTH}}",
            *self._bar(trace, node),
        )
        for note in self._notes(trace, node, about, flagged, max(self._note_width - len(stem), 8)):
            terminal.print(Fact(stem), note)

    def _guides(self, node: Node, lanes: list[bool]) -> tuple[str, str]:
        """What precedes the span's own line, and the lines under it."""
        room = max(self._name_width // 6, 3)
        # Past the room that there is, the depth is given as a number.
        is_deep = node.depth > room
        outer = lanes[1 : room - 1] if is_deep else lanes[1:-1]
        above = "".join("│  " if continues else "   " for continues in outer)
        below = "│  " if node.children else "   "
        if node.parent is None:
            return "", below
        label = f"{node.depth}·".rjust(3) if is_deep else ""
        branch = above + label + ("├─ " if lanes[-1] else "└─ ")
        return branch, above + " " * len(label) + ("│  " if lanes[-1] else "   ") + below

    def _bar(self, trace: Trace, node: Node) -> list[Fact]:
        """The span's place in the trace's time, to half a character."""
        if not self._bar_width or not node.start:
            return []
        halves, length = 2 * self._bar_width, max(trace.end - trace.start, 1)
        first = min((node.start - trace.start) * halves // length, halves - 1)
        last = max(round((node.end - trace.start) * halves / length), first + 1)
        bar = "╺" * (first % 2) + "━" * (last // 2 - (first + 1) // 2) + "╸" * (last % 2)
        return [Fact(" " * (1 + first // 2)), Fact(bar, facts.colour(node) or QUIET)]

    def _notes(
        self, trace: Trace, node: Node, about: list[Fact], flagged: list[str], width: int
    ) -> Iterator[Text]:
        terminal = self._terminal
        groups = [about]
        if (error := node.error) is not None:
            groups.append([Fact(f"✗ {error}", BAD)])
        groups += [[Fact(f"▲ {flag}", WARNING)] for flag in flagged]
        if self._complete and isinstance(node.record, records.Sql) and node.record.text:
            groups.append([Fact(" ".join(node.record.text.split()))])
        groups += map(facts.about_score, node.scores)
        for arrow, links in (("→ links to", node.links), ("← linked from", node.linked_from)):
            shown = links if self._complete else links[:_MAX_LINKS]
            groups += [[facts.about_link(arrow, link, self._known)] for link in shown]
            if len(shown) < len(links):
                groups.append([Fact(f"… {units.counted(len(links) - len(shown), 'more link')}")])
        for group in groups:
            yield from terminal.pack(group, width, _MAX_TEXT_LINES)
        if self._with_content:
            yield from content.lines(
                terminal, conversation.latest_passages(node.record), width, _MAX_TEXT_LINES
            )
        limit = None if self._complete else _MAX_DOCUMENTS
        yield from content.documents(terminal, trace, node, width, limit, int(self._with_content))


def _overview(trace: Trace, flagged: Container[Node]) -> set[Node]:
    """The first spans, and as many again of those that need attention, with their ancestors."""
    shown = set(trace.nodes[:_MAX_SPANS])
    for notable in trace.nodes[_MAX_SPANS:]:
        node = notable if notable.failed or notable.scores or notable in flagged else None
        while node is not None and node not in shown and len(shown) < 2 * _MAX_SPANS:
            shown.add(node)
            node = node.parent
    return shown
