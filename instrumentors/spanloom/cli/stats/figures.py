"""The figures of a group of turns."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from statistics import fmean
from typing import Any, NamedTuple

from spanloom.cli.turns.trace import NO_USAGE, Usage
from spanloom.cli.turns.turn import Share, Turn

Member = tuple[Turn, Share]  # a turn, and the part of it that belongs to the group

CHART_STEPS = 16


class Figures(NamedTuple):
    """None stands for what is not known. Times are in seconds."""

    turns: int
    errors: int  # turns with a failed span
    flagged: int  # turns with a flag
    scores: dict[str, dict[str, Any]]
    p50: float
    p95: float
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    cost_partial: bool
    cost_per_success: float | None
    dearest_trace: str | None
    slowest_trace: str


def whole(turns: Iterable[Turn]) -> list[Member]:
    return [(turn, turn.whole) for turn in turns]


def grouped(turns: Iterable[Turn], dimension: str) -> dict[str | None, list[Member]]:
    groups: dict[str | None, list[Member]] = defaultdict(list)
    for turn in turns:
        for name, share in turn.shares[dimension].items():
            groups[name].append((turn, share))
    return groups


def figures_of(members: Sequence[Member]) -> Figures:
    usage = reduce(Usage.plus, (share.usage for _, share in members), NO_USAGE)
    cost = None if usage.cost_usd is None else round(usage.cost_usd, 12)
    successes = sum(turn.succeeded for turn, _ in members)
    return Figures(
        turns=len(members),
        errors=sum(share.errors > 0 for _, share in members),
        flagged=sum(share.flags > 0 for _, share in members),
        scores=_scores(members),
        p50=_percentile(members, 50),
        p95=_percentile(members, 95),
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cost_usd=cost,
        cost_partial=usage.cost_partial,
        cost_per_success=round(cost / successes, 12) if cost is not None and successes else None,
        dearest_trace=max(members, key=_cost)[0].trace_id if cost else None,
        slowest_trace=max(members, key=lambda member: member[1].nanoseconds)[0].trace_id,
    )


def _cost(member: Member) -> float:
    return member[1].usage.cost_usd or 0


def _percentile(members: Sequence[Member], percent: int) -> float:
    """By nearest rank, so it is a time that some turn really took."""
    times = sorted(share.nanoseconds for _, share in members)
    return times[math.ceil(len(times) * percent / 100) - 1] / 1e9


def _scores(members: Sequence[Member]) -> dict[str, dict[str, Any]]:
    by_name = defaultdict(list)
    for turn, _ in members:
        for score in turn.scores:
            by_name[score.name].append(score)
    result = {}
    for name, scores in sorted(by_name.items()):
        values = [score.value for score in scores if score.value is not None and abs(score.value) < 1e300]
        labels = Counter(score.label for score in scores if score.label)
        result[name] = {
            "count": len(scores),
            "mean": fmean(values) if values else None,
            "labels": dict(labels.most_common()),
        }
    return result


def over_time(members: Sequence[Member], first: int, last: int) -> dict[str, list[Any]]:
    """Figures for equal steps of time from `first` to `last`. A step with no turn has None."""
    steps: list[list[Member]] = [[] for _ in range(CHART_STEPS)]
    for member in members:
        steps[(member[0].start - first) * CHART_STEPS // (last - first + 1)].append(member)
    return {
        "turns": [len(step) for step in steps],
        "cost_per_turn": [round(fmean(map(_cost, step)), 12) if step else None for step in steps],
        "p95": [_percentile(step, 95) if step else None for step in steps],
    }
