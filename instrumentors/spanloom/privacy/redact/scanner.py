"""Finds and replaces secrets in text. One RE2 pass finds candidates, and Python looks only at those."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import re2

from spanloom.privacy.redact.detectors import BINARY, LONG_NUMBER, Detector
from spanloom.privacy.redact.personal import EMAIL_NAME
from spanloom.privacy.redact.rules import WITHHELD, Counts

# For one span. After so many, text is withheld from its next candidate on, to bound a request's delay.
MAX_CANDIDATES = 10_000
_LONGEST_EMAIL_NAME = 128
_LONGEST_LABEL = 100
_GROUPED = ("PHONE", "CARD", "IBAN", "SSN")
_UUID = re.compile(rb"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ESCAPE = r"\\u[0-9a-fA-F]{4}|\\/"
# Not those of control characters or of halves of surrogate pairs.
_PRINTABLE_ESCAPE = re.compile(rb"(?<!\\)\\++u(?!00[01]|[dD][89a-fA-F])([0-9a-fA-F]{4})")


class Finding(NamedTuple):
    start: int
    end: int
    type: str


def _options(bytewise: bool) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = 32 << 20
    if bytewise:
        options.encoding = re2.Options.Encoding.LATIN1
    return options


@lru_cache(maxsize=256)
def compile_pattern(pattern: str, bytewise: bool = False) -> Any:
    try:
        return re2.compile(pattern.encode(), _options(bytewise))
    except re2.error as error:
        raise ValueError(error.args[0].decode("utf-8", "replace")) from None


@lru_cache(maxsize=16)
def _compile_set(patterns: tuple[str, ...]) -> Any:
    """Tells which of the patterns match at the start of a text."""
    compiled = re2.Set.MatchSet(_options(bytewise=True))
    for pattern in patterns:
        compiled.Add(pattern.encode())
    compiled.Compile()
    return compiled


@lru_cache(maxsize=256)
def _compile_bytes(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


def _forget_patterns() -> None:
    # RE2 runs without the GIL, so another thread may have held a pattern's lock at the fork.
    compile_pattern.cache_clear()
    _compile_set.cache_clear()
    re2.purge()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_patterns)


class Scanner:
    def __init__(self, chosen: Iterable[Detector], patterns: dict[str, str], hints: str) -> None:
        """`hints` matches JSON whose structure, and not its text, may give a secret away."""
        self._detectors = tuple(chosen)
        self._patterns = patterns
        self._each_head = tuple(each.head for each in self._detectors)
        # The heads that begin at a word before a number have a search of their own, to keep both quick.
        self._heads, self._word_heads = (
            "|".join(
                dict.fromkeys(each.head for each in self._detectors if (each.sieve == LONG_NUMBER) is by_word)
            )
            for by_word in (False, True)
        )
        sieves = dict.fromkeys(each.sieve or each.head for each in self._detectors)
        self._suspicious = "|".join((*sieves, _ESCAPE, hints))

    def suspect_texts(self, texts: Sequence[str]) -> dict[int, int]:
        """By position, the texts that a detector may match, each with the first byte at which it can."""
        if self._patterns:  # The user's own, which have no heads.
            return dict.fromkeys(range(len(texts)), 0)
        search = compile_pattern(self._suspicious, True).search
        pieces = [text.encode("utf-8", "replace") for text in texts]
        data = b"\n".join(pieces)
        found = {}
        index = begins = 0
        # A head may begin with the newline before its text.
        while index < len(pieces) and (hit := search(data, begins - 1)):
            start = hit.start()
            while start >= (ends := begins + len(pieces[index])) and ends < len(data):
                index, begins = index + 1, ends + 1
            found[index] = max(start - begins, 0)
            index, begins = index + 1, ends + 1
        return found

    def suspect_lines(self, data: bytes) -> Iterator[int]:
        """The lines of JSON that a detector may match."""
        search = compile_pattern(self._suspicious, True).search
        line = position = 0
        # A head may begin with the newline before its line.
        while hit := search(data, position - 1):
            inside = hit.start() + 1
            line += data.count(b"\n", position, inside)
            yield line
            position = data.find(b"\n", inside) + 1 or len(data)
            line += 1

    def redact(self, text: str, counts: Counts, start: int = 0, label: str = "") -> str:
        """No sieve matches before the byte at `start`. Detectors read the `label` as if it came first."""
        data, before = text.encode("utf-8", "replace"), label.encode("utf-8", "replace")
        # Escapes are undone only where that reveals a secret, so that other text stays as it was written.
        decoded = _unescaped(data) if b"\\" in data else data
        if decoded != data and (findings := self._find(before, decoded, counts, 0)):
            data = decoded
        else:
            findings = self._find(before, data, counts, start)
        return replace(data, findings, counts).decode("utf-8", "replace") if findings else text

    def _find(self, label: bytes, data: bytes, counts: Counts, position: int) -> list[Finding]:
        whole = label + data
        found = self._find_heads(self._heads, whole, counts, position)
        if self._word_heads and (number := compile_pattern(LONG_NUMBER, True).search(whole, position)):
            found += self._find_heads(
                self._word_heads, whole, counts, max(number.start() - _LONGEST_LABEL, 0)
            )
        built_in = [
            Finding(max(start - len(label), 0), end - len(label), kind)
            for start, end, kind in found
            if end > len(label)
        ]
        return built_in + self._find_patterns(data, counts)

    def _find_heads(self, heads: str, data: bytes, counts: Counts, position: int) -> list[Finding]:
        findings: list[Finding] = []
        search = compile_pattern(heads, True).search
        while hit := search(data, position):
            start = hit.start()
            counts.candidates += 1
            if counts.candidates > MAX_CANDIDATES:
                findings.append(Finding(_start_of_word(data, start), len(data), WITHHELD))
                break
            found = list(self._confirm(data, start))
            findings += found
            # Groups of digits can be read in several ways, so the search goes on inside them.
            position = max([start + 1, *(each.end for each in found if each.type not in _GROUPED)])
        return findings

    def _find_patterns(self, data: bytes, counts: Counts) -> list[Finding]:
        findings = []
        for name, pattern in self._patterns.items():
            for match in compile_pattern(pattern).finditer(data):
                counts.candidates += 1
                if counts.candidates > MAX_CANDIDATES:
                    findings.append(Finding(match.start(), len(data), WITHHELD))
                    break
                if match.end() > match.start():
                    findings.append(Finding(match.start(), match.end(), name))
        return findings

    def _confirm(self, data: bytes, position: int) -> Iterator[Finding]:
        found = _compile_set(self._each_head).Match(memoryview(data)[position:])
        # None can only mean that RE2 ran out of memory, so every detector is tried.
        for index in sorted(found or range(len(self._detectors))):
            detector = self._detectors[index]
            if match := _compile_bytes(detector.pattern).match(data, position):
                start, end = match.span("secret" if "secret" in match.re.groupindex else 0)
                if (length := detector.measure(data[start:end])) and not _is_exempt(detector, data, start):
                    first = _start_of_email(data, start) if detector.type == "EMAIL" else start
                    yield Finding(first, start + length, detector.type)


def _is_exempt(detector: Detector, data: bytes, start: int) -> bool:
    """Whether the candidate is a part of a UUID, or follows a label that rules it out."""
    if detector.type in _GROUPED:
        uuid = _UUID.search(data, max(start - 35, 0), start + 36)
        if uuid and uuid.start() <= start < uuid.end():
            return True
    if detector.unless_after is None:
        return False
    label = _compile_bytes(rf"(?:{detector.unless_after})\Z")
    return label.search(data, max(start - _LONGEST_LABEL, 0), start) is not None


def _start_of_word(data: bytes, position: int) -> int:
    return data.rfind(b" ", 0, position) + 1


def _start_of_email(data: bytes, sign: int) -> int:
    earliest = max(sign - _LONGEST_EMAIL_NAME, 0)
    name = EMAIL_NAME.search(data, max(data.rfind(b" ", earliest, sign), earliest), sign)
    return name.start(1) if name else sign


def _unescaped(data: bytes) -> bytes:
    """Undo the JSON escapes that could hide a character from a detector."""
    data = _PRINTABLE_ESCAPE.sub(lambda match: chr(int(match[1], 16)).encode(), data)
    return data.replace(b"\\/", b"/")


def replace(data: bytes, findings: list[Finding], counts: Counts) -> bytes:
    """Findings that overlap become one, named after the first."""
    pieces = []
    position = 0
    for start, end, kind in sorted(findings, key=lambda finding: (finding.start, -finding.end)):
        if start >= position:
            counts[kind] += 1
            pieces += [data[position:start], _placeholder(kind, data, start, end).encode()]
        position = max(position, end)
    return b"".join([*pieces, data[position:]])


def _placeholder(kind: str, data: bytes, start: int, end: int) -> str:
    if kind != BINARY:
        return f"<{kind}>"
    media_type = "base64"
    if data.startswith(b"data:", start):
        comma = data.index(b",", start)
        media_type = data[start + 5 : comma].partition(b";")[0].decode() or "data"
        start = comma + 1
    return f"<{media_type}, {(end - start) * 3 // 4} bytes>"
