"""Remembers the exceptions that left traced operations, to recognise their messages in any later text.

A message is known by its first words. That finds it in a stack trace, a `repr`, JSON or another message.
Within its own trace, so is each of its lines.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import reduce
from time import monotonic
from typing import Any, NamedTuple

from spanloom.privacy.policy.policy import NOTHING, Policy
from spanloom.privacy.sql.errors import message_of

_KNOWN_WORDS = 12
_LONGEST_WORD = 64
_SHORT_WORDS, _SHORT_LETTERS = 3, 16  # A message shorter than both limits could appear in any text by chance.
_MAX_RELATED, _MAX_LINES = 16, 8
# When the newer of two indexes is this full or this old, the older is forgotten.
_MAX_MESSAGES, _MAX_SECONDS = 1024, 600
_ESCAPE = re.compile(r"\\+(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8}|[bfnrt])")
# JSON writes the highest code points as two halves, so they count as no letters.
_WORD = re.compile(r"[^\W_\U00010000-\U0010ffff]+")
_STATED_MESSAGE = re.compile(r'"(?:message|error|detail|input)": ?"((?:[^"\\]|\\.)*)')
_END = ""


class _Message(NamedTuple):
    policy: Policy
    traces: set[int] | None  # of a short message or a single line, which is looked for only there


class _Index:
    def __init__(self) -> None:
        self.words: dict[str, Any] = {}  # a trie, with a `_Message` under `_END`
        self.size = 0
        self.started = monotonic()

    def add(self, words: list[str], message: _Message) -> None:
        node = self.words
        for word in words[:_KNOWN_WORDS]:
            node = node.setdefault(word, {})
        earlier = node.get(_END)
        if earlier is not None:
            traces = message.traces and earlier.traces and message.traces | earlier.traces
            message = _Message(message.policy.narrowed(earlier.policy), traces)
        node[_END] = message

    def matches(self, words: list[str], trace_id: int, is_prose: bool) -> Iterator[Policy]:
        for start, first in enumerate(words):
            node, position = self.words.get(first), start + 1
            while node is not None:
                is_last = position == len(words)
                if (found := node.get(_END)) is not None and (
                    found.traces is None
                    or (trace_id in found.traces and (is_prose or not _is_short(words[start:position])))
                    or (is_prose and is_last and not trace_id)
                ):
                    yield found.policy
                if is_last:
                    break
                # The text may be the message cut short, perhaps in the middle of a word.
                if is_prose and position == len(words) - 1 and position - start >= _SHORT_WORDS:
                    yield from _policies_below(node, trace_id, words[-1])
                node, position = node.get(words[position]), position + 1


def _policies_below(node: dict[str, Any], trace_id: int, beginning: str = "") -> Iterator[Policy]:
    for word, child in list(node.items()):
        if not word.startswith(beginning):
            continue
        if word != _END:
            yield from _policies_below(child, trace_id)
        elif child.traces is None or trace_id in child.traces:
            yield child.policy


class KnownErrors(NamedTuple):
    """Whoever holds this can still ask after the messages have been forgotten, as a queued span does."""

    indexes: tuple[_Index, ...] = ()

    @property
    def has_any(self) -> bool:
        return any(index.words for index in self.indexes)

    def find(self, text: str, trace_id: int, is_prose: bool) -> Policy | None:
        """The strictest policy of the operations whose errors the text quotes, or None if it quotes none."""
        words = _words(text) if self.has_any else []
        found = {policy for index in self.indexes for policy in index.matches(words, trace_id, is_prose)}
        return reduce(Policy.narrowed, found) if found else None


_known = KnownErrors((_Index(),))


def known() -> KnownErrors:
    global _known
    newest = _known.indexes[0]
    if newest.size >= _MAX_MESSAGES or monotonic() - newest.started > _MAX_SECONDS:
        _known = KnownErrors((_Index(), newest))
    return _known


def remember(error: BaseException, policy: Policy, trace_id: int) -> None:
    """The exceptions that it was raised from, or that it groups, have left the operation with it."""
    related = [error]
    for each in related:
        try:
            text = str(each)
            # Bound values and rows are never exported, and cannot be cut out of someone else's text.
            limit = policy if not policy.wants_content or message_of(each) == text else NOTHING
        except Exception:
            text, limit = "", policy  # If we cannot print it, no one else can quote it.
        remember_text(type(each).__name__, text, limit, trace_id)
        for note in getattr(each, "__notes__", ())[:_MAX_LINES]:
            remember_text("", str(note), limit, trace_id)
        context = None if each.__suppress_context__ else each.__context__
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for other in (each.__cause__, context, *members):
            if other is not None and id(other) not in map(id, related) and len(related) < _MAX_RELATED:
                related.append(other)


def remember_refusal(body: str, policy: Policy, trace_id: int) -> None:
    """The body of a provider's refusal, from which a client or the application makes its own exception."""
    for message in _STATED_MESSAGE.findall(body[:4096])[:_MAX_LINES] or [body]:
        remember_text("", message, policy, trace_id)


def remember_text(kind: str, message: str, policy: Policy, trace_id: int) -> None:
    if not (words := _words(message[:4096])):
        return
    index = known().indexes[0]
    is_short = _is_short(words)
    index.size += 1
    index.add(words, _Message(policy, {trace_id} if is_short else None))
    if is_short and kind:
        index.add(_words(kind) + words, _Message(policy, None))
    for line in map(_words, message[:4096].splitlines()[:_MAX_LINES]):
        if not _is_short(line):
            index.add(line, _Message(policy, {trace_id}))


def _is_short(words: list[str]) -> bool:
    return len(words) < _SHORT_WORDS and sum(map(len, words)) < _SHORT_LETTERS


def forget() -> None:
    global _known
    _known = KnownErrors((_Index(),))


def _words(text: str) -> list[str]:
    plain = _ESCAPE.sub(_unescaped, text) if "\\" in text else text
    return [word[:_LONGEST_WORD] for word in _WORD.findall(plain)]


def _unescaped(escape: re.Match[str]) -> str:
    code = int(escape[0].lstrip("\\")[1:] or "20", 16)
    return chr(code) if code <= 0xFFFF else " "
