"""Finds out whether a prompt quotes a text, also after it was cut, indented or put into JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

_SHORTEST_TEXT = 12  # A shorter one may be in any prompt by chance.
# Words that templates, `repr` and JSON leave as they are.
_PHRASES = re.compile(r"""(?:[^\s"'\\<>&]| (?=[^\s"'\\<>&])){12,48}""").findall
_SAMPLES = 5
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
    found = {text: phrases for text in texts if text not in shares and (phrases := _found(text, prompt))}
    shares.update((text, 1.0) for text, phrases in found.items() if len(phrases) == len(_samples(text)))
    # Chunks overlap and share headers, so a phrase of a text that is quoted whole says nothing of another.
    whole = "\n".join(shares)
    for text, phrases in found.items():
        if text not in shares and any(phrase not in whole for phrase in phrases):
            shares[text] = len(phrases) / len(_samples(text))
    return {texts[text]: share for text, share in sorted(shares.items(), key=lambda each: each[1])}


def _found(text: str, prompt: str) -> list[str]:
    return [
        each
        for each in _samples(text)
        if each in prompt or (not each.isascii() and json.dumps(each)[1:-1] in prompt)
    ]


def _samples(text: str) -> list[str]:
    """The longest phrase of each stretch of the text."""
    step = max(len(text) // _SAMPLES + 1, 48)
    stretches = (_PHRASES(text, start, start + min(step, 120)) for start in range(0, len(text), step))
    return [max(phrases, key=len) for phrases in stretches if phrases]
