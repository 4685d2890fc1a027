"""The settings in force, and where each came from."""

from __future__ import annotations

import os
from difflib import get_close_matches
from typing import Any

import msgspec

from spanloom import environment_variables
from spanloom.cli.doctor.findings import Findings, without_credentials
from spanloom.config.settings import OPTIONS, Settings

_PREFIX = "OTEL_PYTHON_SPANLOOM_"


def check_settings(settings: Settings, findings: Findings) -> list[dict[str, Any]]:
    findings.problems += settings.problems
    known = [name for name in vars(environment_variables) if name.startswith("OTEL_")]
    for name in sorted(os.environ):
        if name.startswith(_PREFIX) and name not in known:
            guess = get_close_matches(name, known, n=1, cutoff=0.9)
            findings.problems.append(
                f"{name} is not a setting." + "".join(f" Did you mean {g}?" for g in guess)
            )
    values = {name: _shown(name, getattr(settings, name)) for name in OPTIONS}
    values |= {name: _summary(name, table) for name, table in settings.sections.items()}
    return [
        {"name": name, "value": value, "source": settings.sources[name]} for name, value in values.items()
    ]


def _shown(name: str, value: Any) -> Any:
    if value is None:
        return None
    if name == "hash_key":
        return "(hidden)"
    return without_credentials(value) if name == "content_store" else value


def _summary(name: str, table: Any) -> str:
    """Only sampling is spelt out. A privacy policy can name the very words that it hides."""
    if name != "sampling":
        return "(set)"
    return ", ".join(
        f"{key} {value}" for key, value in msgspec.structs.asdict(table).items() if value is not None
    )
