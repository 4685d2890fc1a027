"""Finds out whether a prompt quotes a text, also after it was cut, indented or put into JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_SHORTEST_TEXT = 12  # A shorter one may be in any prompt by chance.
# Words that templates, `repr` and JSON leave as they are.
_PHRASES = re.compile(r"""[^\s"'\\<>&][^\n\r\t"'\\<>&]{11,35}""").findall
_SAMPLES, _STRETCH = 5, 64  # phrases of each text, and the characters in which each is looked for
_TEXT_HOLDERS = ("content", "text", "blocks", "parts", "messages", "output")
_MAX_DEPTH = 10


def is_passage(text: str) -> bool:
    """Whether its absence from a prompt means anything. A retriever that returns bare ids has no passages."""
    return len(text) >= _SHORTEST_TEXT and (" " in text or not text.isascii())


def text_of(prompt: Any) -> str:
    """All the text in a request's body or a framework's messages."""
    return "\n".join(_texts(prompt, 0))


def _texts(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        if len(value) >= _SHORTEST_TEXT and not value.startswith("data:"):
            yield value
    elif depth < _MAX_DEPTH:
        if isinstance(value, (list, tuple)):
            parts = value
        elif isinstance(value, dict):
            parts = [item for name, item in value.items() if name != "tools"]
        else:
            parts = list(filter(None, map(getattr(value, "__dict__", {}).get, _TEXT_HOLDERS)))
        for part in parts:
            yield from _texts(part, depth + 1)


def shares_quoted(texts: Mapping[str, str], prompt: str) -> dict[str, float]:
    """`texts` gives each text's key. The result has, by key, the share of the text that is in the prompt."""
    shares = {text: 1.0 for text in texts if text in prompt}
    in_part: dict[str, tuple[list[str], float]] = {}
    for text in [text for text in texts if text not in shares]:
        starts = range(0, len(text), max(len(text) // _SAMPLES + 1, _STRETCH // 2))
        # A text that was cut keeps one of its ends, so the rest is sampled only if one is there.
        if any(_is_in(phrase, prompt) for phrase in _phrases(text, (starts[0], starts[-1]))):
            phrases = _phrases(text, starts)
            found = [phrase for phrase in phrases if _is_in(phrase, prompt)]
            if len(found) == len(phrases):
                shares[text] = 1.0
            else:
                in_part[text] = found, len(found) / len(phrases)
    # Chunks overlap and share headers, so a phrase of a text that is quoted whole says nothing of another.
    whole = "\n".join(shares)
    partly = {
        text: share for text, (found, share) in in_part.items() if any(each not in whole for each in found)
    }
    return {texts[text]: share for text, share in (partly | shares).items()}


def _phrases(text: str, starts: Iterable[int]) -> list[str]:
    """The longest phrase of each stretch of the text."""
    stretches = (_PHRASES(text, start, start + _STRETCH) for start in starts)
    return [max(phrases, key=len) for phrases in stretches if phrases]


def _is_in(phrase: str, prompt: str) -> bool:
    return phrase in prompt or (not phrase.isascii() and json.dumps(phrase)[1:-1] in prompt)
