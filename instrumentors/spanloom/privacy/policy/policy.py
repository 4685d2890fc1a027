"""What is done with each tier of content, and how a block of code narrows that."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, NamedTuple

from opentelemetry import context as otel_context

from spanloom_conventions.model.fields import Tier

DROPPED = "<DROPPED>"
CONTENT_TIERS = (Tier.USER_CONTENT, Tier.RETRIEVED_CONTENT, Tier.TOOL_RESULTS, Tier.SQL_RESULTS)


class Treatment(IntEnum):
    """In order of strictness, so that `max` combines two."""

    KEEP = 0
    REDACT = 1
    HASH = 2
    DROP = 3


class Policy(NamedTuple):
    """The treatment of each tier."""

    user_content: Treatment
    retrieved_content: Treatment
    tool_results: Treatment
    sql_results: Treatment

    @property
    def wants_content(self) -> bool:
        return self != NOTHING

    def of(self, tier: Tier) -> Treatment:
        treatment: Treatment = getattr(self, tier)
        return treatment

    def narrowed(self, other: Policy | None) -> Policy:
        return self if other is None else Policy(*map(max, self, other))


def parse_policy(table: Mapping[str, Any], default: str = "redact") -> Policy:
    for name in table:
        if name not in CONTENT_TIERS:
            raise ValueError(f"unknown tier {name!r:.80}; the tiers are {', '.join(CONTENT_TIERS)}")
    return Policy(*(_treatment(tier, table.get(tier, default)) for tier in CONTENT_TIERS))


def _treatment(tier: Tier, given: Any) -> Treatment:
    try:
        return Treatment[str(given).strip().upper()]
    except KeyError:
        raise ValueError(f"{tier} must be one of drop, hash, redact, keep, not {given!r:.80}") from None


NOTHING = parse_policy({}, "drop")

# A limit is kept twice. The OTel context takes it to whichever thread runs a child operation. The variable
# covers an operation that a framework starts under a context that it saved before the block.
LIMIT_KEY = "spanloom.capture_limit"
block_limit: ContextVar[Policy | None] = ContextVar(LIMIT_KEY, default=None)


class limit_capture:
    """Narrow what is captured by the operations that start in a `with` block. It can never widen it.

    Each keyword is a tier, and its value `drop`, `hash` or `redact`. With none, all content is dropped.
    """

    def __init__(self, **tiers: str) -> None:
        self._limit = parse_policy(tiers, "keep") if tiers else NOTHING

    def __enter__(self) -> None:
        inherited: Any = otel_context.get_value(LIMIT_KEY)
        limit = self._limit.narrowed(block_limit.get()).narrowed(inherited)
        attached = otel_context.attach(otel_context.set_value(LIMIT_KEY, limit))
        _open_blocks.set((*_open_blocks.get(), (attached, block_limit.get())))
        block_limit.set(limit)

    def __exit__(self, *error: object) -> None:
        # A generator that is closed in another task has nothing to undo there.
        if blocks := _open_blocks.get():
            attached, outer = blocks[-1]
            _open_blocks.set(blocks[:-1])
            block_limit.set(outer)
            otel_context.detach(attached)


# Not on the instance, which concurrent requests may share.
_open_blocks: ContextVar[tuple[tuple[Any, Policy | None], ...]] = ContextVar("open_blocks", default=())
