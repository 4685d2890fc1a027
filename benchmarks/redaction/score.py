"""Precision and recall of redaction on the model-labelled corpus: `python -m benchmarks.redaction.score`.

A secret counts as found only if none of its letters and digits is left. A replacement counts as right if
it overlaps a secret. Which placeholder was used is not scored.
"""

from __future__ import annotations

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from spanloom.privacy.policy.gate import Gate
from spanloom.privacy.policy.treatments import Counts, Treatment
from spanloom_conventions.model.values import dumps, parsed

PARTS = ("tuning", "held_out")
_LABEL = re.compile(r"⟦([A-Z_]+):(.*?)⟧", re.DOTALL)
_PLACEHOLDER = re.compile(r"<[A-Z_]+>")


class Case(NamedTuple):
    text: str
    secrets: list[tuple[str, str]]  # type and text


class Score(NamedTuple):
    labelled: Counter[str]
    found: Counter[str]
    replacements: int
    missed: list[str]
    wrong: list[str]


def cases(part: str) -> Iterator[Case]:
    for line in Path(__file__).with_name(f"{part}.txt").read_text("utf-8-sig").splitlines():
        if line.strip() and not line.startswith("#"):
            line = line.replace("¦", "").replace("↵", "\n")
            yield Case(_LABEL.sub(r"\2", line), _LABEL.findall(line))


def _replaced(text: str, redacted: str) -> list[range]:
    """Which stretches of the text the placeholders stand for."""
    kept = map(re.escape, _PLACEHOLDER.split(redacted))
    match = re.fullmatch("(.+?)".join(kept), text, re.DOTALL)
    assert match is not None, f"redaction changed more than secrets: {redacted}"
    return [range(*match.span(group + 1)) for group in range(len(match.groups()))]


def score(part: str) -> Score:
    redactor = Gate().redactor(Treatment.REDACT)
    labelled: Counter[str] = Counter()
    found: Counter[str] = Counter()
    missed, wrong, replacements = [], [], 0
    for text, secrets in cases(part):
        if (data := parsed(text)) is not text:
            text = dumps(data)  # Redaction would also rewrite the spacing of JSON.
        stretches = _replaced(text, redactor.text(text, Counts()))
        hidden = {position for stretch in stretches for position in stretch}
        secret_positions: set[int] = set()
        for kind, secret in secrets:
            positions = range(start := text.index(secret), start + len(secret))
            secret_positions.update(positions)
            labelled[kind] += 1
            if all(position in hidden for position in positions if text[position].isalnum()):
                found[kind] += 1
            else:
                missed.append(secret)
        replacements += len(stretches)
        wrong += [text[each.start : each.stop] for each in stretches if secret_positions.isdisjoint(each)]
    return Score(labelled, found, replacements, missed, wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=PARTS)
    parser.add_argument("--errors", action="store_true", help="list what was missed or wrongly replaced")
    arguments = parser.parse_args()
    for part in [arguments.part] if arguments.part else PARTS:
        labelled, found, replacements, missed, wrong = score(part)
        right, negatives = replacements - len(wrong), sum(not case.secrets for case in cases(part))
        print(f"{part}: {len(list(cases(part)))} texts, {negatives} of them hard negatives")
        print(f"  precision {right}/{replacements} = {right / replacements:.3f}")
        print(f"  recall    {found.total()}/{labelled.total()} = {found.total() / labelled.total():.3f}")
        print("  " + ", ".join(f"{kind} {found[kind]}/{count}" for kind, count in labelled.items()))
        if arguments.errors:
            print(f"  missed: {missed}\n  wrong: {wrong}")


if __name__ == "__main__":
    main()
