"""Erases content from a store, by age, owner and trace, and checks that it is gone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from spanloom.privacy.store import layout
from spanloom.privacy.store.files import Files
from spanloom.privacy.store.layout import StoreError

# For more names than this, listing their folder takes fewer requests than asking for each.
_MOST_ASKED_SINGLY = 20


class Purged(NamedTuple):
    traces: int  # whose chosen content is all gone
    entries: int
    files_left: int  # chosen, but still in the store


class _Chosen(NamedTuple):
    """What is to go from one trace's folder."""

    day: str
    trace: str
    entries: list[str]
    markers: list[str]
    owners: set[str]  # those who will have nothing left here


def purge(
    files: Files, before: datetime | None, owners: list[str], trace: str | None = None, dry_run: bool = False
) -> Purged:
    """Erase what meets every condition: stored `before` that time, of all these owners, and in that trace."""
    if newer := [name for name in files.names("") if re.fullmatch(r"v\d+", name) and name != layout.ROOT]:
        raise StoreError(f"the store also holds format {newer[0]}, which this release cannot erase")
    days = _days(files)
    last_day = "9" if before is None else f"{before.astimezone(UTC):%Y-%m-%d}"
    conditions = [_indexed(files, days, {owner}) for owner in owners] + ([{trace}] if trace else [])
    traces = None
    if conditions:
        traces = set.intersection(*conditions)
        traces |= _indexed(files, days, set(map(layout.judged_owner, traces)))

    def choose(traces: set[str] | None) -> list[_Chosen]:
        return [
            _choose(files, day, each, owners)
            for day in days
            if day <= last_day
            for each in filter(layout.TRACE.fullmatch, _among(files, layout.trace_folder(day, ""), traces))
            if before is None or day < last_day or _is_older(files, layout.trace_folder(day, each), before)
        ]

    chosen = choose(traces)
    if traces is not None:
        replies = (name.partition(".")[0] for each in chosen for name in each.markers if _is_reply(name))
        chosen += choose(_indexed(files, days, set(map(layout.response_owner, replies))) - traces)
    left = [
        [] if dry_run else _remove(files, layout.trace_folder(*each[:2]), each.entries) for each in chosen
    ]
    unfinished = {each.trace for each, names in zip(chosen, left, strict=True) if names}
    files_left = sum(map(len, left))
    # What says whose the content was goes last, so that a purge that failed can be run again.
    if not dry_run and not files_left:
        files_left = _remove_markers(files, chosen)
        if not conditions:
            files.remove([f"{layout.ROOT}/{day}" for day in days if day < last_day])
    return Purged(
        len({each.trace for each in chosen if each.entries or each.markers} - unfinished),
        sum(_count_entries(each.entries) for each in chosen) - sum(map(_count_entries, left)),
        files_left,
    )


def key_ids(files: Files) -> set[str]:
    """Which hash keys the store's users were filed under."""
    names = (name for day in _days(files) for name in files.names(layout.keys_folder(day)))
    return set(filter(layout.TRACE.fullmatch, names))


def _days(files: Files) -> list[str]:
    return sorted(filter(layout.DAY.fullmatch, files.names(layout.ROOT)))


def _among(files: Files, folder: str, wanted: Collection[str] | None) -> Iterable[str]:
    """The wanted names that may be in the folder. None wants them all."""
    if wanted is not None and len(wanted) <= _MOST_ASKED_SINGLY:
        return wanted
    return [name for name in files.names(folder) if wanted is None or name in wanted]


def _indexed(files: Files, days: list[str], owners: set[str]) -> set[str]:
    """The traces that are filed under any of these owners."""
    return {
        trace
        for day in days
        for owner in _among(files, layout.owner_folder(day, ""), owners)
        for trace in filter(layout.TRACE.fullmatch, files.names(layout.owner_folder(day, owner)))
    }


def _choose(files: Files, day: str, trace: str, wanted: list[str]) -> _Chosen:
    """All in the folder, but for the parts that are known to be someone else's."""
    names = files.names(layout.trace_folder(day, trace))
    markers = {name: marker for name in names if (marker := layout.MARKER.fullmatch(name))}
    owners_of: dict[str | None, set[str]] = defaultdict(set)
    for marker in markers.values():
        owners_of[marker["part"]].add(marker["owner"])
    kept = {part for part, owners in owners_of.items() if part and _is_someone_elses(owners, wanted)}
    staying = {owner for part in kept for owner in owners_of[part]}
    return _Chosen(
        day,
        trace,
        [name for name in names if name not in markers and name[: layout.PART_LENGTH] not in kept],
        [name for name, marker in markers.items() if marker["part"] not in kept],
        {owner for owner in set(wanted).union(*owners_of.values()) - staying if not _is_reply(owner)},
    )


def _is_reply(marker: str) -> bool:
    return layout.kind_of(marker) == layout.REPLY


def _is_someone_elses(owners: set[str], wanted: list[str]) -> bool:
    kinds = set(map(layout.kind_of, owners))
    return any(owner not in owners and layout.kind_of(owner) in kinds for owner in wanted)


def _remove_markers(files: Files, chosen: list[_Chosen]) -> int:
    """Returns how many are still there."""
    index = defaultdict(list)
    for each in chosen:
        for owner in each.owners:
            index[layout.owner_folder(each.day, owner)].append(each.trace)
    folders = {layout.trace_folder(each.day, each.trace): each.markers for each in chosen} | index
    return sum(len(_remove(files, folder, names)) for folder, names in folders.items())


def _remove(files: Files, folder: str, names: list[str]) -> list[str]:
    """Returns those that are still there. S3 answers a bulk delete that it refuses as it does any other."""
    if not names:
        return []
    with suppress(OSError):
        files.remove([f"{folder}/{name}" for name in names])
    remaining = files.names(folder)
    if not remaining:
        files.prune(folder)
    return list(set(names).intersection(remaining))


def _count_entries(names: list[str]) -> int:
    return sum(name.endswith(".json") for name in names)


def _is_older(files: Files, folder: str, before: datetime) -> bool:
    for name in files.names(folder):
        with suppress(FileNotFoundError):
            if files.modified(f"{folder}/{name}") < before.timestamp():
                return True
    return False
