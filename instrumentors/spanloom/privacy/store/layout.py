"""Where things are in a store. docs/content-store.md specifies it, and version 1 must stay readable.

Every path is made of names that this module has checked or hashed, so none can lead out of the store.
"""

from __future__ import annotations

import hashlib
import re
from typing import NamedTuple

FORMAT = 1
ROOT = f"v{FORMAT}"
DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
TRACE = re.compile(r"[0-9a-f]{32}")
ENTRY = re.compile(r"[0-9a-f]{24}")
OWNER = re.compile(r"(?:user|tenant)-[0-9a-f]{32}")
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


def user_owner(pseudonym: object) -> str:
    return _owner("user", pseudonym)


def tenant_owner(tenant: object) -> str:
    return _owner("tenant", tenant)


def _owner(kind: str, name: object) -> str:
    text = str(name).strip().casefold().encode("utf-8", "replace")
    return f"{kind}-{hashlib.sha256(text).hexdigest()[:32]}"


def parse_reference(reference: str) -> tuple[Address, str | None]:
    """The entry and field that a reference names. What precedes the version is ignored: it is not trusted."""
    found = _REFERENCE.search(reference.strip()) if len(reference) <= _MAX_REFERENCE_LENGTH else None
    if found is None:
        raise StoreError("this is not a reference into a Spanloom content store")
    if int(found[1]) != FORMAT:
        raise StoreError(f"the reference is to format {found[1]}, which this release cannot read")
    return Address(found[2], found[3], found[4]), found[5]
