"""Short, stable names for templates and configurations that have no version of their own."""

from __future__ import annotations

import hashlib
from functools import lru_cache
from typing import Any

from spanloom_conventions.model.values import canonical, plain

_LONGEST_CACHED = 8192


def fingerprint(value: Any) -> str:
    text = value if isinstance(value, str) else canonical(plain(value))
    return _cached_hash(text) if len(text) <= _LONGEST_CACHED else _hash(text)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:12]


_cached_hash = lru_cache(maxsize=64)(_hash)
