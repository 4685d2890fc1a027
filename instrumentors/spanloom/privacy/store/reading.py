"""Reads a store, and logs each access in it."""

from __future__ import annotations

import getpass
import os
import socket
from datetime import UTC, datetime
from functools import cache
from typing import Any
from urllib.parse import unquote

from spanloom.privacy.store import entries, layout
from spanloom.privacy.store.files import Files, open_files, public_url, resolve
from spanloom.privacy.store.layout import StoreError
from spanloom_conventions.model.values import dumps


def open_store(store: str | os.PathLike[str]) -> Files:
    location = resolve(store)
    files = open_files(location)
    if not files.exists():
        raise StoreError(f"there is no content store at {public_url(location)}")
    return files


def read_content(reference: str, store: str | os.PathLike[str], *, reason: str | None = None) -> Any:
    """The field that a `*_ref` attribute names, or all the span's fields if it has no `#field`.

    Only `store` is read, whichever store the reference names. Raises StoreError, also if the access
    cannot be logged.
    """
    address, field = layout.parse_reference(reference)
    field = unquote(field) if field else None
    files = open_store(store)

    @cache
    def load(name: str) -> entries.Entry:
        if not layout.ENTRY.fullmatch(name):
            raise StoreError("the entry is damaged")
        try:
            return entries.decode(files.read(address._replace(entry=name).path, 4 * entries.MAX_ENTRY_BYTES))
        except FileNotFoundError:
            raise StoreError(
                "the store does not hold this content: it was erased, or never written"
            ) from None
        except OSError as error:
            raise StoreError(f"cannot read the store: {error.strerror or type(error).__name__}") from None

    fields = entries.fields_of(load(address.entry), load, field)
    if field is not None and field not in fields:
        raise StoreError(f"the entry has no field {field!r:.80}")
    log_access(files, "read", entry=address.path, field=field, reason=reason)
    return fields if field is None else fields[field]


def log_access(files: Files, action: str, **details: Any) -> None:
    """One file for each access, because object stores cannot append."""
    now = datetime.now(UTC)
    line = {"time": now.isoformat(), "action": action, "by": _account(), "host": socket.gethostname()}
    line |= {name: value for name, value in details.items() if value is not None}
    path = f"access/{now:%Y-%m-%d/%H%M%S.%f}-{os.urandom(4).hex()}.json"
    try:
        files.write_all({path: (dumps(line) + "\n").encode()})
    except OSError as error:
        raise StoreError(f"cannot log the access: {error.strerror or type(error).__name__}") from None


def _account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"  # Containers often run under an id that has no name.
