"""Remembers what redaction found, because an agent sends its whole conversation again with every call.

Text is recognised by its length and Python's keyed 64-bit hash, so no secret is kept.
"""

from __future__ import annotations

from array import array
from collections import OrderedDict
from collections.abc import Sequence

from spanloom.privacy.scanner import Scanner
from spanloom.privacy.treatments import Counts

_SLOTS = 32_768
_MAX_REDACTED = 512
_LONGEST_REDACTED = 16_384


class History:
    def __init__(self) -> None:
        # Each key has one slot, and takes it from the last. The size is fixed, and nothing is ever cleared.
        self._clean = array("q", bytes(8 * _SLOTS))
        # The redacted text, or None if it only looked suspect.
        self._redacted: OrderedDict[int, tuple[str | None, Counts]] = OrderedDict()

    def suspect_lines(self, data: bytes, scanner: Scanner) -> list[int]:
        """Only the lines that are not known to be clean are scanned."""
        clean, lines, new = self._clean, data.split(b"\n")[:-1], {}
        for position, line in enumerate(lines):
            key = hash(line) ^ ~len(
                line
            )  # Bytes and a text can hash alike, so their keys are made to differ.
            if clean[key % _SLOTS] != key:
                new[position] = key
        positions = list(new)
        found = scanner.suspect_lines(b"".join([lines[position] + b"\n" for position in positions]))
        suspects = [positions[index] for index in found]
        for position in suspects:
            del new[position]
        for key in new.values():
            clean[key % _SLOTS] = key
        return suspects

    def recall(
        self, texts: Sequence[str], scanner: Scanner, counts: Counts
    ) -> tuple[dict[int, str], dict[int, int]]:
        """By position: what known texts were redacted to, and where each new one begins to look suspect."""
        clean, recalled, new = self._clean, {}, {}
        for position, text in enumerate(texts):
            key = hash(text) ^ len(text)
            if clean[key % _SLOTS] == key:
                continue
            if (known := self._redacted.get(key)) is None:
                new[position] = key
                continue
            counts.add(known[1])
            if known[0] is not None:
                recalled[position] = known[0]
        suspects = {}
        if new:
            positions = [*new]
            for index, start in scanner.suspect_texts([texts[position] for position in new]).items():
                suspects[positions[index]] = start
                del new[positions[index]]
            for key in new.values():
                clean[key % _SLOTS] = key
        return recalled, suspects

    def remember(self, text: str, clean: str, counts: Counts) -> None:
        if len(text) > _LONGEST_REDACTED:
            return
        self._redacted[hash(text) ^ len(text)] = None if clean is text else clean, counts
        if len(self._redacted) > _MAX_REDACTED:
            self._redacted.popitem(last=False)
