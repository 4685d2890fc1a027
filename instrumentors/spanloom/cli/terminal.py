"""Writes to the terminal. Text from a trace only ever becomes characters: no markup, escapes or links."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segments
from rich.text import Text

from spanloom.diagnostics import printable

GOOD, WARNING, BAD, QUIET = "green", "yellow", "red", "dim"

_SEPARATOR = " · "
_WIDEST = 160
# Not "printable", but part of ordinary writing: other spaces, and the joiners in emoji and many scripts.
_HARMLESS = re.compile(r"([\xa0\u2000-\u200a\u202f\u3000]|(?<=[^\x00-\x7f])[\u200c\u200d](?=[^\x00-\x7f]))")
# For terminals that lack these characters. Each stand-in is as wide as its original.
_STAND_INS = dict(zip("├└│─━╸╺→←·…µ✓✗▲★●×−≥▁▂▃▄▅▆▇█", "|`|-===><|~u+x!**x->_.,-=+*#", strict=True))


class Fact(NamedTuple):
    text: str
    style: str = QUIET


def visible(text: str) -> str:
    """The text with its control characters and direction marks spelled out."""
    if text.isprintable():
        return text
    pieces = _HARMLESS.split(text)
    pieces[::2] = map(printable, pieces[::2])
    return "".join(pieces)


class Terminal:
    def __init__(self) -> None:
        self._console = Console(file=sys.stdout, markup=False, emoji=False, highlight=False)
        self.width = min(max(self._console.width, 20), _WIDEST)
        self.has_fixed_width = self._console.is_terminal or "COLUMNS" in os.environ
        self._encoding = self._console.encoding
        self._stand_ins = {
            ord(char): plain
            for char, plain in _STAND_INS.items()
            if not char.encode(self._encoding, "ignore")
        }

    def safe(self, text: str) -> str:
        text = visible(text)
        if self._stand_ins and not text.isascii():
            encoded = text.translate(self._stand_ins).encode(self._encoding, "backslashreplace")
            return encoded.decode(self._encoding)
        return text

    def text(self, *facts: Text | Fact | str) -> Text:
        result = Text()
        for fact in facts:
            if isinstance(fact, Text):
                result.append(fact)  # It is already safe.
            else:
                words, style = (fact, "") if isinstance(fact, str) else fact
                result.append(self.safe(words), style)
        return result

    def fit(self, text: Text, width: int, *, pad: bool = False) -> Text:
        if text.cell_len > width:
            text.truncate(max(width - 1, 0), overflow="crop")
            text.append(self.safe("…"), QUIET)
        if pad:
            text.pad_right(width - text.cell_len)
        return text

    def joined(self, facts: Iterable[Fact]) -> Text:
        return self.text(Fact(_SEPARATOR)).join(map(self.text, facts))

    def pack(self, facts: Iterable[Fact], width: int, max_lines: int | None = None) -> Iterator[Text]:
        """As many facts on each line as fit. One that is too long takes up to `max_lines` of its own."""
        line: list[Fact] = []
        used = 0
        for fact in facts:
            size = cell_len(self.safe(fact.text[: width + 1]))
            if line and used + size > width:
                yield self.joined(line)
                line, used = [], 0
            if size > width:
                yield from self.wrap(fact, width, max_lines)
            else:
                line.append(fact)
                used += size + len(_SEPARATOR)
        if line:
            yield self.joined(line)

    def wrap(self, fact: Fact, width: int, max_lines: int | None = None) -> Iterator[Text]:
        """Keeps the text's own line breaks. The caller indents each line, so none can pose as ours."""
        text = fact.text if max_lines is None else fact.text[: 2 * (width + 1) * (max_lines + 1)]
        paragraphs = text.replace("\r\n", "\n").expandtabs(4).split("\n")
        lines = (line for paragraph in paragraphs for line in _fold(self.safe(paragraph), max(width, 2)))
        shown = list(islice(lines, max_lines))
        if next(lines, None) is not None:
            shown[-1] += self.safe(" …")
        return (self.fit(Text.assemble((line, fact.style)), width) for line in shown)

    def print(self, *parts: Text | Fact | str) -> None:
        line = self.text(*parts)
        line.rstrip()
        segments = self.fit(line, self.width).render(self._console, end="\n")
        self._console.print(Segments(segments), crop=False)

    def copyable(self, *facts: Text | Fact | str) -> None:
        """Leaves wrapping to the terminal, so that a long setting can be copied in one piece."""
        self._console.print(self.text(*facts), soft_wrap=True)

    def paragraph(self, facts: Iterable[Fact], lead: Fact | str = "", max_lines: int | None = None) -> None:
        """Packed lines that hang from `lead`."""
        first = self.text(lead)
        for number, line in enumerate(self.pack(facts, max(self.width - first.cell_len, 8), max_lines)):
            self.print(" " * first.cell_len if number else first, line)

    def table(self, rows: Iterable[tuple[str, Iterable[Fact]]]) -> None:
        """Labels beside their facts. A label that would squeeze them takes a line of its own."""
        listed = [(self.safe(label), facts) for label, facts in rows]
        fitting = (size for label, _ in listed if (size := cell_len(label)) <= self.width * 0.45)
        column = max(fitting, default=0)
        for label, facts in listed:
            if cell_len(label) > column:
                self.paragraph([Fact(label)], "  ")
                label = ""
            self.paragraph(facts, Fact(f"  {label}{' ' * (column - cell_len(label))}  "))

    def lines(self, sentences: Iterable[str]) -> None:
        for sentence in sentences:
            self.paragraph([Fact(sentence, "")])

    def footnotes(self, notes: Iterable[Iterable[str]]) -> None:
        for number, note in enumerate(notes):
            if not number:
                self.print()
            self.paragraph(map(Fact, note))

    def heading(self, title: str) -> None:
        self.print()
        self.print(Fact(title, "bold"))


def _fold(text: str, width: int) -> Iterator[str]:
    """Breaks at spaces where it can."""
    start = 0
    while cell_len(window := text[start : start + width + 1]) > width or start + len(window) < len(text):
        line = chop_cells(window, width)[0] or window[0]
        space = window.rfind(" ", width // 3, len(line) + 1)
        yield line if space < 0 else line[:space]
        start += len(line) if space < 0 else space + 1
    yield window
