"""Other installed instrumentation that would record the same calls."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from spanloom import launch
from spanloom.cli.doctor.findings import Findings

_FRAMEWORKS = {"langchain", "llama_index", "openai_agents"}
_CLIENTS = {"openai", "anthropic", "google_genai", "cohere"}


def check_suites(traced: Collection[str], findings: Findings) -> list[dict[str, Any]]:
    rivals = launch.rivals()
    clashes = [rival for rival in rivals if rival.library in traced]
    if clashes:
        findings.problems.append(
            f"Under opentelemetry-instrument, calls are traced twice, also by {_names(clashes)}. "
            f"Set {launch.remedy(clashes)}"
        )
    overlaps = [rival for rival in rivals if rival not in clashes and _other_layer(rival) & set(traced)]
    if overlaps:
        findings.notes.append(
            f"A model call made through a framework may be traced twice, also by {_names(overlaps)}. "
            f"To stop that, set {launch.remedy(clashes + overlaps)}"
        )
    return [rival._asdict() | {"doubles_spans": rival in clashes} for rival in rivals]


def _other_layer(rival: launch.Rival) -> set[str]:
    if rival.library in _FRAMEWORKS:
        return _CLIENTS
    return _FRAMEWORKS if rival.library in _CLIENTS else set()


def _names(rivals: list[launch.Rival]) -> str:
    return ", ".join(dict.fromkeys(rival.distribution for rival in rivals))
