"""Labelled texts: the model-written corpus beside this file, and presidio-research's synthetic set."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_LABEL = re.compile(r"⟦([A-Z_]+):(.*?)⟧", re.DOTALL)
_PROMISED = ("CREDIT_CARD", "PHONE_NUMBER", "EMAIL_ADDRESS", "IBAN_CODE", "US_SSN", "IP_ADDRESS")


class Case(NamedTuple):
    group: str
    text: str
    secrets: list[tuple[str, str]]  # type and text


def written(part: str) -> Iterator[Case]:
    for line in Path(__file__).with_name(f"{part}.txt").read_text("utf-8-sig").splitlines():
        if line.strip() and not line.startswith("#"):
            line = line.replace("¦", "").replace("↵", "\n")
            yield Case("hard cases", _LABEL.sub(r"\2", line), _LABEL.findall(line))


def presidio_research(part: str, path: Path) -> Iterator[Case]:
    """Templates with an odd number are held out."""
    for each in json.loads(path.read_text("utf-8-sig")):
        if each["template_id"] % 2 == (part == "held_out"):
            spans = [(span["entity_type"], span["entity_value"]) for span in each["spans"]]
            yield Case(
                "presidio-research", each["full_text"], [span for span in spans if span[0] in _PROMISED]
            )
