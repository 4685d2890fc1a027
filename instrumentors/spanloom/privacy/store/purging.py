"""Erases whole traces from a store, by age and by owner."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from spanloom.privacy.store import layout
from spanloom.privacy.store.files import Files
from spanloom.privacy.store.layout import StoreError


class Purged(NamedTuple):
    traces: int
    entries: int


def purge(files: Files, before: datetime | None, owners: list[str], dry_run: bool = False) -> Purged:
    """Erase the traces that meet every condition: stored `before` that time, and of all these owners."""
    if newer := [name for name in files.names("") if re.fullmatch(r"v\d+", name) and name != layout.ROOT]:
        raise StoreError(f"the store also holds format {newer[0]}, which this release cannot erase")
    days = _days(files)
    chosen = _of_owners(files, days, owners) if owners else _all(files, days, before)
    folders = [
        (day, trace) for day, trace in chosen if before is None or _is_older(files, day, trace, before)
    ]
    entries = 0
    index: set[tuple[str, str, str]] = set()
    traces = set()
    for day, trace in folders:
        names = files.names(layout.trace_folder(day, trace))
        entries += sum(name.endswith(".json") for name in names)
        index.update((day, owner, trace) for owner in (*owners, *filter(layout.OWNER.fullmatch, names)))
        if names:
            traces.add(trace)
        if not dry_run:
            files.remove(layout.trace_folder(day, trace))
    if not dry_run:
        # The index goes last, so that a purge that was interrupted can be run again.
        for day, owner, trace in index:
            files.remove(f"{layout.owner_folder(day, owner)}/{trace}")
        for day, owner in {entry[:2] for entry in index}:
            files.prune(layout.owner_folder(day, owner))
        for day in days:
            if before is not None and not owners and day < f"{before:%Y-%m-%d}":
                files.remove(f"{layout.ROOT}/{day}")
    return Purged(len(traces), entries)


def key_ids(files: Files) -> set[str]:
    """Which hash keys the store's users were filed under."""
    return {
        name
        for day in _days(files)
        for name in files.names(layout.keys_folder(day))
        if layout.TRACE.fullmatch(name)
    }


def _days(files: Files) -> list[str]:
    return sorted(filter(layout.DAY.fullmatch, files.names(layout.ROOT)))


def _all(files: Files, days: list[str], before: datetime | None) -> Iterator[tuple[str, str]]:
    for day in days:
        if before is None or day <= f"{before:%Y-%m-%d}":
            traces = filter(layout.TRACE.fullmatch, files.names(layout.trace_folder(day, "")))
            yield from ((day, trace) for trace in traces)


def _of_owners(files: Files, days: list[str], owners: list[str]) -> list[tuple[str, str]]:
    indexed = [
        {
            (position, trace)
            for position, day in enumerate(days)
            for trace in filter(layout.TRACE.fullmatch, files.names(layout.owner_folder(day, owner)))
        }
        for owner in owners
    ]
    common = set.intersection(*({trace for _, trace in each} for each in indexed))
    # A turn that spans midnight may name its owner on only one side of it.
    return sorted(
        {
            (day, trace)
            for position, trace in set.union(*indexed)
            if trace in common
            for day in days[max(position - 1, 0) : position + 2]
        }
    )


def _is_older(files: Files, day: str, trace: str, before: datetime) -> bool:
    if day != (last_day := f"{before.astimezone(UTC):%Y-%m-%d}"):
        return day < last_day
    folder = layout.trace_folder(day, trace)
    for name in files.names(folder):
        with suppress(FileNotFoundError):
            if files.modified(f"{folder}/{name}") < before.timestamp():
                return True
    return False
