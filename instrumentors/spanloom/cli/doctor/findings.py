"""What the checks report."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)  # Any of these makes the exit status 1.
    notes: list[str] = field(default_factory=list)


def without_credentials(location: str) -> str:
    """A report gets pasted into tickets, so a URL loses its user, password and query."""
    if "@" in location.partition("?")[2]:
        return "(hidden)"  # The `?` may be inside a password, so no part is safe to show.
    if "@" in location and not location.startswith(("/", ".", "~")):
        scheme, separator, _ = location.partition("://")
        location = (scheme + separator if separator else "") + location.rpartition("@")[2]
    return location.partition("?")[0]
