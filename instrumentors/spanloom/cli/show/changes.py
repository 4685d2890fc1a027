"""Puts the difference between two values, texts or lists of documents into words."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice, takewhile
from typing import Any

from spanloom.cli import units
from spanloom.cli.terminal import BAD, GOOD, WARNING, Fact
from spanloom.cli.turns.trace import Node

_ABSENT = "none"
_SHORT_TEXT = 40  # characters
_CONTEXT_WORDS, _MAX_WORDS, _MAX_PLACES = 4, 5000, 8


def compared(old: Any, new: Any, label: str = "") -> Fact:
    old, new = (_ABSENT if value in (None, "") else _words(value) for value in (old, new))
    return Fact(label + old) if old == new else Fact(f"{label}{old} → {new}", WARNING)


def _words(value: Any) -> str:
    is_words = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    return ", ".join(value) or _ABSENT if is_words else units.as_text(value)


def text_changes(label: str, old: str | None, new: str | None) -> Iterator[Fact]:
    """In a long text, only the words that differ and their neighbours."""
    if old == new:
        return
    if not old or not new or max(len(old), len(new)) <= _SHORT_TEXT:
        yield Fact(compared(old, new, label + " ").text, "")
        return
    before, after = _differing_words(old.split(), new.split())
    # Matching takes quadratic time at worst, hence the limit.
    matcher = SequenceMatcher(None, before[:_MAX_WORDS], after[:_MAX_WORDS])
    places = list(islice(matcher.get_grouped_opcodes(_CONTEXT_WORDS), _MAX_PLACES))
    has_more = len(places) == _MAX_PLACES or max(len(before), len(after)) > _MAX_WORDS
    extent = units.counted(len(places), "place") if places else "spacing"
    yield Fact(f"{label} differs in {extent}{' or more' if has_more else ''}", "")
    for steps in places:
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = steps[0], steps[-1]
        yield Fact("− " + _excerpt(before, old_start, old_end), BAD)
        yield Fact("+ " + _excerpt(after, new_start, new_end), GOOD)


def _differing_words(before: list[str], after: list[str]) -> tuple[list[str], list[str]]:
    """Without the beginning and end that they share, except for a little more than the context."""
    for _ in ("beginning", "end"):
        shared = sum(takewhile(bool, map(operator.eq, before, after)))
        skipped = max(shared - _CONTEXT_WORDS - 1, 0)
        before, after = before[skipped:][::-1], after[skipped:][::-1]
    return before, after


def _excerpt(words: list[str], start: int, end: int) -> str:
    return f"{'… ' if start else ''}{' '.join(words[start:end])}{' …' if end < len(words) else ''}"


def document_changes(before: Node | None, after: Node | None) -> Iterator[Fact]:
    olds, news = _documents(before), _documents(after)
    for sign, style, these, others in (("−", BAD, olds, news), ("+", GOOD, news, olds)):
        for name, about in these.items():
            if name not in others:
                yield Fact(f"{sign} {name}  " + ", ".join(f"{k} {v}" for k, v in about.items() if v), style)
    for name, about in news.items():
        if name in olds and olds[name] != about:
            changed = [label for label in about if olds[name][label] != about[label]]
            moves = (compared(olds[name][label], about[label], label + " ").text for label in changed)
            yield Fact(f"~ {name}  {', '.join(moves)}", WARNING)


def _documents(node: Node | None) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for rank, document in enumerate(getattr(node and node.record, "documents", None) or (), 1):
        score = document.get("score")
        about = {"rank": rank, "score": None if score is None else units.number(score)}
        found.setdefault(
            str(document.get("id", f"#{rank}")),
            about | {name: document.get(name) for name in ("version", "date")},
        )
    return found
