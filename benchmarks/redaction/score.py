"""How much redaction finds, and how many ordinary texts it changes: `python -m benchmarks.redaction.score`.

A secret counts as found only if none of its letters and digits is left. Which placeholder was used is not
scored.
"""

from __future__ import annotations

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.redaction import corpus, generated
from spanloom.privacy.redact.redactor import Redactor
from spanloom.privacy.redact.rules import PERSONAL_TYPES, Counts
from spanloom_conventions.model.values import dumps, parsed

PARTS = ("tuning", "held_out")
_PLACEHOLDER = re.compile(
    r"<(?:EMAIL|PHONE|CARD|IBAN|SSN|IP_ADDRESS|API_KEY|JWT|TOKEN|PRIVATE_KEY|PASSWORD|SECRET)>"
)


@dataclass
class Score:
    labelled: Counter[str] = field(default_factory=Counter)
    found: Counter[str] = field(default_factory=Counter)
    ordinary: int = 0  # texts with no secret
    missed: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)


def _hidden_positions(text: str, redacted: str) -> set[int]:
    # A number in JSON becomes a quoted placeholder.
    kept = (re.escape(piece).replace('"', '"?') for piece in _PLACEHOLDER.split(redacted))
    match = re.fullmatch("(.+?)".join(kept), text, re.DOTALL)
    assert match is not None, f"redaction changed more than secrets: {redacted}"
    return {at for group in range(len(match.groups())) for at in range(*match.span(group + 1))}


def score(cases: Iterable[corpus.Case]) -> dict[str, Score]:
    redactor = Redactor(PERSONAL_TYPES)
    scores: dict[str, Score] = defaultdict(Score)
    for group, text, secrets in cases:
        if (data := parsed(text)) is not text:
            text = dumps(data)  # Redaction would also rewrite the spacing of JSON.
        redacted, result = redactor.text(text, Counts()), scores[group]
        if not secrets:
            result.ordinary += 1
            result.changed += [text] * (redacted != text)
            continue
        hidden = _hidden_positions(text, redacted)
        for kind, secret in secrets:
            positions = range(start := text.index(secret), start + len(secret))
            result.labelled[kind] += 1
            if all(position in hidden for position in positions if text[position].isalnum()):
                result.found[kind] += 1
            else:
                result.missed.append(redacted)
    return scores


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%} ({part}/{whole})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=PARTS)
    parser.add_argument("--errors", action="store_true", help="list what was missed or wrongly changed")
    parser.add_argument("--presidio", type=Path, help="data/synth_dataset_v2.json of presidio-research")
    arguments = parser.parse_args()
    for part in [arguments.part] if arguments.part else PARTS:
        cases = [*generated.cases(part, rounds=10), *corpus.written(part)]
        cases += corpus.presidio_research(part, arguments.presidio) if arguments.presidio else ()
        print(part)
        for group, each in score(cases).items():
            if each.labelled:
                kinds = ", ".join(
                    f"{kind} {each.found[kind]}/{count}" for kind, count in each.labelled.items()
                )
                print(f"  {group}: found {_share(each.found.total(), each.labelled.total())}; {kinds}")
            if each.ordinary:
                print(f"  {group}: changed {_share(len(each.changed), each.ordinary)} of ordinary texts")
            for text in (*each.missed, *each.changed) if arguments.errors else ():
                print(f"      {text!r}")


if __name__ == "__main__":
    main()
