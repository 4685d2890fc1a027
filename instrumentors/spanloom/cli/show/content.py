"""Draws content: labelled passages of text, and documents."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from spanloom.cli import units
from spanloom.cli.show import facts
from spanloom.cli.terminal import Fact, Terminal
from spanloom.cli.turns.conversation import Passage
from spanloom.cli.turns.trace import Node, Trace

_LABEL_WIDTH = 10
_SCORE_WIDTH = 6


def _wrapped(terminal: Terminal, fact: Fact, width: int, max_lines: int | None) -> Iterator[Text]:
    """An excerpt has no room for the text's own line breaks."""
    text = fact.text if max_lines is None else " ".join(fact.text[:10_000].split())
    return terminal.wrap(Fact(text, fact.style), width, max_lines)


def lines(
    terminal: Terminal, passages: list[Passage], width: int, max_lines: int | None, style: str = "italic"
) -> Iterator[Text]:
    for label, text in passages:
        for number, line in enumerate(_wrapped(terminal, Fact(text, style), width - _LABEL_WIDTH, max_lines)):
            lead = terminal.fit(terminal.text(Fact("" if number else label)), _LABEL_WIDTH - 1, pad=True)
            yield lead + " " + line


def documents(
    terminal: Terminal, trace: Trace, node: Node, width: int, limit: int | None, text_lines: int | None
) -> Iterator[Text]:
    """Each document's score, id and origin, and up to `text_lines` of its text. None means no limit."""
    listed = list(facts.about_documents(trace, node))
    shown = listed if limit is None or len(listed) <= limit + 1 else listed[:limit]
    for document, score, about in shown:
        line = terminal.text(Fact(f"{score:>5} ", "cyan"), str(document.get("id", "(no id)"))[:500])
        beside = line + "  " + terminal.joined(about)
        below: list[Text] = []
        if text_lines != 0 and beside.cell_len > width:
            beside, below = line, list(terminal.pack(about, width - _SCORE_WIDTH, text_lines))
        yield terminal.fit(beside if about else line, width)
        texts = [document.get("content")] if text_lines != 0 else []
        if text_lines is None and document.get("metadata"):
            texts.append(f"metadata {units.as_text(document['metadata'])}")
        for text in filter(None, texts):
            below += _wrapped(terminal, Fact(text, "dim italic"), width - _SCORE_WIDTH, text_lines)
        yield from (Text(" " * _SCORE_WIDTH) + each for each in below)
    if len(shown) < len(listed):
        yield terminal.text(Fact(f"{'…':>5} {len(listed) - len(shown):,} more"))
