"""Remembers what redaction found, because an agent sends its whole conversation again with every call.

An item is recognised by a key made of its length and Python's keyed 64-bit hash, so no secret is kept.
"""

from __future__ import annotations

from array import array
from collections import OrderedDict
from collections.abc import Callable

from spanloom.privacy.redact.rules import WITHHELD, Counts
from spanloom.privacy.redact.scanner import MAX_CANDIDATES

_SLOTS = 32_768
_MAX_REDACTED = 512
_LONGEST_REDACTED = 16_384


class RedactionCache:
    def __init__(self) -> None:
        # A table of fixed size, in which a new key overwrites whichever key had its slot.
        self._clean = array("q", bytes(8 * _SLOTS))
        self._redacted: OrderedDict[int, tuple[str, Counts]] = OrderedDict()

    def changes(
        self,
        keys: list[int],
        scan: Callable[[list[int]], dict[int, int]],
        redact: Callable[[int, Counts, int], str | None],
        counts: Counts,
    ) -> dict[int, str]:
        """By position, what takes the place of each item that redaction changes.

        `scan` gets the positions of the new items, and gives the suspects by their index among those, each
        with an offset. `redact` gets a suspect's position and offset, and gives None if it stays as it is.
        """
        clean, changed, new = self._clean, {}, []
        for position, key in enumerate(keys):
            if clean[key % _SLOTS] == key:
                continue
            if (known := self._redacted.get(key)) is None:
                new.append(position)
            else:
                changed[position] = known[0]
                counts.add(known[1])
        suspects = scan(new) if new else {}
        for index, position in enumerate(new):
            key = keys[position]
            if index not in suspects:
                clean[key % _SLOTS] = key
                continue
            own = Counts()
            own.candidates = counts.candidates
            if (result := redact(position, own, suspects[index])) is not None:
                changed[position] = result
            own.candidates -= counts.candidates
            counts.add(own)
            if counts.candidates < MAX_CANDIDATES and WITHHELD not in own:
                self._remember(key, result, own)
        return changed

    def _remember(self, key: int, result: str | None, counts: Counts) -> None:
        if result is None:
            self._clean[key % _SLOTS] = key
        elif len(result) <= _LONGEST_REDACTED:
            self._redacted[key] = result, counts
            if len(self._redacted) > _MAX_REDACTED:
                self._redacted.popitem(last=False)
