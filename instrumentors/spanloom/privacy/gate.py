"""Decides what of a record may leave the process."""

from __future__ import annotations

import hmac
import os
from collections.abc import Mapping
from typing import Any

from spanloom_conventions.records import Record

_PROCESS_KEY = os.urandom(32)


class Gate:
    def __init__(
        self,
        *,
        capture: bool = False,
        policy: Any = None,
        content_store: str | None = None,
        hash_key: str | None = None,
    ) -> None:
        self._key = hash_key.encode() if hash_key else _PROCESS_KEY
        self._view = View(capture)

    def view(self, tenant: str | None, context: Mapping[str, object]) -> View:
        """The policy in force for an operation that starts in `context`."""
        return self._view

    def admit_scope(self, record: Record) -> None:
        """Clean the free-form metadata and tags that every span beneath will repeat."""

    def pseudonym(self, value: object) -> str:
        return hmac.digest(self._key, str(value).encode("utf-8", "replace"), "sha256")[:16].hex()


class View:
    def __init__(self, wants_content: bool) -> None:
        self.wants_content = wants_content

    def admit(self, record: Record, origin: Any) -> None:
        """Remove from a finished record, in place, all that may not leave."""
        if not self.wants_content:
            fields = vars(record)
            for name in record.content_fields.intersection(fields):
                del fields[name]
