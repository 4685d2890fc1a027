"""Short, stable names for templates and configurations that have no version of their own."""

from __future__ import annotations

import hashlib
from functools import lru_cache
from typing import Any

from spanloom_conventions.model.values import canonical, plain

_LONGEST_REMEMBERED = 8192


def fingerprint(value: Any) -> str:
    text = value if isinstance(value, str) else canonical(plain(value))
    return _remembered(text) if len(text) <= _LONGEST_REMEMBERED else _hashed(text)


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:12]


_remembered = lru_cache(maxsize=64)(_hashed)
