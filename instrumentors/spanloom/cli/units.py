"""Numbers as people read them."""

from __future__ import annotations

import json
import math
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

SHORT_ID = 8


def duration(nanoseconds: float) -> str:
    seconds = nanoseconds / 1e9
    for limit, size, unit in ((1e-3, 1e-6, "µs"), (1, 1e-3, "ms"), (100, 1, "s"), (6000, 60, "min")):
        if abs(seconds) < limit * 0.9995:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 3600:.3g} h"


def moment(nanoseconds: int) -> str:
    return f"{datetime.fromtimestamp(nanoseconds // 10**9, UTC):%Y-%m-%d %H:%M:%S} UTC"


def timestamp(nanoseconds: int) -> str:
    """In ISO 8601, for programs."""
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat(timespec="milliseconds")


def money(dollars: float) -> str:
    if not 1e-9 < dollars < 0.0995:
        return f"${dollars:,.2f}"
    return f"${dollars:.{2 - math.floor(math.log10(dollars))}f}".rstrip("0")


def cost(usage: Any, if_partial: str = "at least ") -> str | None:
    if usage.cost_usd is None:
        return None
    return (if_partial if getattr(usage, "cost_partial", False) else "") + money(usage.cost_usd)


def number(value: float) -> str:
    if abs(value) >= 1e15:
        return f"{Decimal(value):.3g}"  # JSON can hold a whole number that no float can.
    return f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tokens(sent: int | None, received: int | None) -> str | None:
    if sent is not None and received is not None:
        return f"{sent:,} → {received:,} tokens"
    if sent is not None:
        return counted(sent, "token")
    return None if received is None else counted(received, "output token")


def as_text(value: Any, indent: int | None = None, *, sort_keys: bool = False) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, indent=indent, sort_keys=sort_keys, default=repr)
    except RecursionError:
        return "(nested too deeply to show)"
