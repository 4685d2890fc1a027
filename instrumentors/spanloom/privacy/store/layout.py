"""Where things are in a store. docs/content-store-format.md specifies it. Version 1 must stay readable.

Every path is made of names that this module has checked or hashed, so none can lead out of the store.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

FORMAT = 1
ROOT = f"v{FORMAT}"
DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
TRACE = re.compile(r"[0-9a-f]{32}")
ENTRY = re.compile(r"[0-9a-f]{24}")
PART_LENGTH = 8
REPLY = "reply"
# An empty file that says whose a part of a trace is. With no part, as 0.1.0 wrote it, it covers the trace.
MARKER = re.compile(rf"(?P<owner>[a-z]+-[0-9a-f]{{32}})(?:\.(?P<part>[0-9a-f]{{{PART_LENGTH}}}))?")
_REFERENCE = re.compile(
    rf"(?:^|/)v([0-9]{{1,4}})/({DAY.pattern})/traces/({TRACE.pattern})/({ENTRY.pattern})\.json(?:#(.*))?\Z"
)
_MAX_REFERENCE_LENGTH = 8192


class StoreError(Exception):
    """The message says what is wrong, and holds no content."""


class Address(NamedTuple):
    day: str
    trace: str
    entry: str

    @property
    def folder(self) -> str:
        return trace_folder(self.day, self.trace)

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.entry}.json"


def trace_folder(day: str, trace: str) -> str:
    return f"{ROOT}/{day}/traces/{trace}"


def owner_folder(day: str, owner: str) -> str:
    return f"{ROOT}/{day}/owners/{owner}"


def keys_folder(day: str) -> str:
    return f"{ROOT}/{day}/keys"


def owners(
    users: Iterable[str | None] = (),
    tenants: Iterable[str | None] = (),
    sessions: Iterable[str | None] = (),
    judged_trace: str | None = None,
    judged_response: str | None = None,
) -> tuple[str, ...]:
    """The names under which content is filed. Users are given by their pseudonyms."""
    names = {
        *(f"user-{_hashed(user.strip().casefold())}" for user in users if user),
        *(f"tenant-{_hashed(tenant.strip().casefold())}" for tenant in tenants if tenant),
        *(f"session-{_hashed(session.strip())}" for session in sessions if session),
        *([judged_owner(judged_trace)] if judged_trace else []),
        *([response_owner(reply_marker(judged_response))] if judged_response else []),
    }
    return tuple(sorted(names))


def judged_owner(trace: str) -> str:
    """A score has a trace of its own, and is filed under the one that it judges."""
    return f"trace-{trace}"


def reply_marker(response_id: str) -> str:
    """Says that a trace holds this model reply, which a score may name in place of the trace."""
    return f"{REPLY}-{_hashed(response_id)}"


def response_owner(marker: str) -> str:
    """What the scores of that reply are filed under."""
    return marker.replace(REPLY, "response")


def kind_of(owner: str) -> str:
    return owner.partition("-")[0]


def part_of(owners: tuple[str, ...]) -> str:
    """How the names of a trace's entries begin, if they have these owners."""
    return _hashed(" ".join(owners))[:PART_LENGTH]


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:32]


def parse_reference(reference: str) -> tuple[Address, str | None]:
    """The entry and field that a reference names. What precedes the version is ignored: it is not trusted."""
    found = _REFERENCE.search(reference.strip()) if len(reference) <= _MAX_REFERENCE_LENGTH else None
    if found is None:
        raise StoreError("this is not a reference into a Spanloom content store")
    if int(found[1]) != FORMAT:
        raise StoreError(f"the reference is to format {found[1]}, which this release cannot read")
    return Address(found[2], found[3], found[4]), found[5]
