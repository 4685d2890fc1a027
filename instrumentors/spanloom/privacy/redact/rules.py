"""What a redactor is told and what it reports. This module loads no scanner."""

from __future__ import annotations

from typing import Annotated

import msgspec

PERSONAL_TYPES = frozenset(("EMAIL", "PHONE", "CARD", "IBAN", "SSN", "IP_ADDRESS"))
MAX_REDACTED_NODES = 100_000  # of one value
WITHHELD = "WITHHELD"  # counts what was left out because it could not be redacted


class Counts(dict[str, int]):
    """One span's redactions, by type."""

    candidates = 0  # how many possible secrets were examined

    def __missing__(self, kind: str) -> int:
        return 0

    def add(self, other: Counts) -> None:
        self.candidates += other.candidates
        for kind, count in other.items():
            self[kind] += count


class Presidio(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    entities: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] = ("PERSON", "LOCATION")
    language: str = "en"
    model: str = "en_core_web_sm"
    min_score: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.5
