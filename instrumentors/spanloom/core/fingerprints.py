"""Short, stable names for templates and configurations that have no version of their own."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from spanloom_conventions.values import plain


def fingerprint(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(plain(value), sort_keys=True)
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:12]
