"""Remembers what redaction found, because an agent sends its whole conversation again with every call.

Text is recognised by its length and Python's keyed 64-bit hash, so no secret is kept.
"""

from __future__ import annotations

from collections import OrderedDict

from spanloom.privacy.scanner import Scanner
from spanloom.privacy.treatments import Counts

_MAX_CLEAN_LINES = 16_384
_MAX_TEXTS = 512
_LONGEST_TEXT = 16_384


class History:
    def __init__(self) -> None:
        self._clean_lines: set[int] = set()
        # The redacted text, or None if it only looked suspect.
        self._redacted: OrderedDict[tuple[int, int], tuple[str | None, Counts]] = OrderedDict()

    def suspect_lines(self, data: bytes, scanner: Scanner) -> list[int]:
        """Only the lines that are not known to be clean are scanned."""
        lines = data.split(b"\n")[:-1]
        keys = [hash(line) + len(line) for line in lines]
        clean = self._clean_lines
        unknown = [position for position, key in enumerate(keys) if key not in clean]
        found = scanner.suspect_lines(b"".join([lines[position] + b"\n" for position in unknown]))
        suspects = [unknown[index] for index in found]
        if len(clean) + len(unknown) > _MAX_CLEAN_LINES:
            clean = self._clean_lines = set()
        clean.update(keys[position] for position in set(unknown[:_MAX_CLEAN_LINES]).difference(suspects))
        return suspects

    def recall(self, text: str, counts: Counts) -> str | None:
        known = self._redacted.get((hash(text), len(text))) if len(text) <= _LONGEST_TEXT else None
        if known is None:
            return None
        counts.add(known[1])
        return text if known[0] is None else known[0]

    def remember(self, text: str, clean: str, counts: Counts) -> None:
        if len(text) > _LONGEST_TEXT:
            return
        self._redacted[hash(text), len(text)] = None if clean is text else clean, counts
        if len(self._redacted) > _MAX_TEXTS:
            self._redacted.popitem(last=False)
