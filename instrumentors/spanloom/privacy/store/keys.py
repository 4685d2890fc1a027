"""The hash key that is used when none is set. One account's processes on one machine all find the same."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spanloom.diagnostics import warn_once

# Made at import, so that the workers of a server that forks afterwards agree.
_PROCESS_KEY = os.urandom(32).hex()


def machine_key() -> str:
    """It is made on first use, and kept in a file that only this account can read."""
    for folder in _folders():
        with suppress(OSError, ValueError):
            return _key_in(folder)
    warn_once("no hash_key is set and none can be saved, so a user's hash differs from process to process")
    return _PROCESS_KEY


def is_saved(key: str) -> bool:
    """Whether other processes find this key too."""
    return key is not _PROCESS_KEY


def _folders() -> Iterator[Path]:
    state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
    if state.is_absolute():
        yield state / "spanloom"
    # Containers and serverless functions often have no home that can be written.
    yield Path(os.environ.get("TMPDIR") or "/tmp", f"spanloom-{_account()}")


def _account() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


def _key_in(folder: Path) -> str:
    path = folder / "hash_key"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != _account():
        raise PermissionError  # Another account could have planted a key that it knows.
    if not path.exists():
        draft = folder / f"{os.urandom(6).hex()}.tmp"
        try:
            draft.touch(0o600)
            draft.write_text(os.urandom(32).hex())
            with suppress(FileExistsError):
                os.link(draft, path)  # Of several processes that start together, only the first succeeds.
        finally:
            draft.unlink(missing_ok=True)
    if not (key := path.read_text("utf-8-sig").strip()):
        raise ValueError
    return key
