"""Remembers what redaction found, because an agent sends its whole conversation again with every call.

Text is recognised by its length and Python's keyed 64-bit hash, so no secret is kept.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection, Sequence

from spanloom.privacy.scanner import Scanner
from spanloom.privacy.treatments import Counts

_MAX_CLEAN = 16_384
_MAX_REDACTED = 512
_LONGEST_REDACTED = 16_384


class History:
    def __init__(self) -> None:
        self._clean: set[int] = set()
        # The redacted text, or None if it only looked suspect.
        self._redacted: OrderedDict[int, tuple[str | None, Counts]] = OrderedDict()

    def suspect_lines(self, data: bytes, scanner: Scanner) -> list[int]:
        """Only the lines that are not known to be clean are scanned."""
        clean, lines = self._clean, data.split(b"\n")[:-1]
        # Bytes and a text can hash alike, so the length is taken away here and added there.
        new = {at: key for at, line in enumerate(lines) if (key := hash(line) - len(line)) not in clean}
        positions = list(new)
        found = scanner.suspect_lines(b"".join([lines[position] + b"\n" for position in positions]))
        suspects = [positions[index] for index in found]
        for position in suspects:
            del new[position]
        self._note_clean(new.values())
        return suspects

    def recall(
        self, texts: Sequence[str], scanner: Scanner, counts: Counts
    ) -> tuple[dict[int, str], dict[int, int]]:
        """By position: what known texts were redacted to, and where each new one begins to look suspect."""
        clean, recalled, new = self._clean, {}, {}
        for position, text in enumerate(texts):
            if (key := hash(text) + len(text)) in clean:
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
            for index, start in scanner.suspect_texts([*map(texts.__getitem__, new)]).items():
                suspects[positions[index]] = start
                del new[positions[index]]
            self._note_clean(new.values())
        return recalled, suspects

    def _note_clean(self, keys: Collection[int]) -> None:
        if len(self._clean) + len(keys) > _MAX_CLEAN:
            self._clean = set()
        if len(keys) <= _MAX_CLEAN:
            self._clean.update(keys)

    def remember(self, text: str, clean: str, counts: Counts) -> None:
        if len(text) > _LONGEST_REDACTED:
            return
        self._redacted[hash(text) + len(text)] = None if clean is text else clean, counts
        if len(self._redacted) > _MAX_REDACTED:
            self._redacted.popitem(last=False)
