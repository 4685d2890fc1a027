"""Keys of the form `{list}.{index}.{member}`."""

from __future__ import annotations

import re
from functools import lru_cache

from spanloom_conventions.tables.rows import Attributes

_INDEXED = re.compile(r"(.+?)\.(0|[1-9][0-9]{0,8})\.(.+)")


@lru_cache(maxsize=4096)
def split(key: str) -> tuple[str, int, str] | None:
    match = _INDEXED.fullmatch(key)
    return (match[1], int(match[2]), match[3]) if match else None


def sublist(members: Attributes, name: str) -> list[Attributes]:
    """The entries of the list `name` among one entry's members."""
    entries: dict[int, Attributes] = {}
    for key, value in members.items():
        if (place := split(key)) and place[0] == name:
            entries.setdefault(place[1], {})[place[2]] = value
    return [entries[index] for index in sorted(entries)] if entries else []


def nest(members: Attributes, name: str, entries: list[Attributes]) -> None:
    """The reverse of `sublist`."""
    for index, entry in enumerate(entries):
        for key, value in entry.items():
            members[f"{name}.{index}.{key}"] = value


def text_at(members: Attributes, key: str) -> str | None:
    """A member that must be text. A value of another type is ignored."""
    value = members.get(key)
    return value if isinstance(value, str) else None
