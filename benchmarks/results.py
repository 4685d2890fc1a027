"""What a run finds, and the arithmetic from timings to a verdict."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchmarks.suites import SPANLOOM

CALLER, IN_ALL = "caller", "in_all"
FIGURES = {CALLER: "On the calling thread", IN_ALL: "In all"}


class Time(NamedTuple):
    """µs of CPU for each call."""

    work: float
    collecting: float

    @property
    def total(self) -> float:
        return self.work + self.collecting


class Block(NamedTuple):
    """Means for each call of one timed block."""

    caller: Time
    in_all: Time
    spans: float


class Served(NamedTuple):
    """One stretch of the load benchmark. Times are in seconds."""

    latencies: list[float]
    seconds: float
    spans: int


class Census(NamedTuple):
    """What one call exported."""

    kinds: dict[str, int]
    size: int
    complaint: str | None


class Estimate(NamedTuple):
    """`noise` is about two standard errors."""

    value: float
    noise: float

    def over(self, other: Estimate) -> Estimate | None:
        """None when the divisor cannot be told from zero."""
        if other.value <= other.noise:
            return None
        ratio = self.value / other.value
        return Estimate(ratio, math.hypot(self.noise, ratio * other.noise) / other.value)

    def against(self, limit: float) -> str:
        if self.noise and self.value < -self.noise:
            return "unreliable"  # Tracing does not make a call cheaper.
        if abs(self.value - limit) < self.noise:
            return "undecided"
        return "met" if self.value <= limit else "missed"


def trimmed(values: Sequence[float], share: float = 0.2) -> Estimate:
    """The mean without this share at each end, with the standard error of a trimmed mean."""
    ordered, cut = sorted(values), int(len(values) * share)
    middle = ordered[cut : len(ordered) - cut]
    if len(middle) < 2:
        return Estimate(middle[0], abs(middle[0]))
    spread = statistics.stdev([middle[0]] * cut + middle + [middle[-1]] * cut)
    return Estimate(statistics.fmean(middle), 2 * spread * math.sqrt(len(ordered)) / len(middle))


def added_cpu(sittings: Sequence[Sequence[tuple[Time, Time]]]) -> Estimate:
    """From pairs of neighbouring traced and untraced blocks. Each sitting had its own processes.

    Trimming would throw garbage collections away with the outliers, so their plain mean is added back.
    """
    pairs = [pair for sitting in sittings for pair in sitting]
    collecting = statistics.fmean(traced.collecting - twin.collecting for traced, twin in pairs)
    each = [trimmed([traced.work - twin.work for traced, twin in sitting]) for sitting in sittings]
    values = [estimate.value for estimate in each]
    within = math.hypot(*(estimate.noise for estimate in each)) / len(each)
    between = 2 * statistics.stdev(values) / math.sqrt(len(each)) if len(each) > 1 else 0
    return Estimate(statistics.fmean(values) + collecting, max(within, between))


@dataclass
class Cell:
    """One suite's figures. With a `shortfall` they are shown but take no part in the ratio."""

    added: dict[str, Estimate] = field(default_factory=dict)
    spans: float | None = None
    shortfall: str | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Row:
    case: str
    title: str
    group: str
    variant: str
    cells: dict[str, Cell]
    targets: dict[str, float] = field(default_factory=dict)
    note: str | None = None
    unit: str = "µs"
    untraced: float | None = None
    control: Estimate | None = None
    """One untraced process minus another: what the method reports where the truth is zero."""

    def counted(self, suite: str, figure: str = IN_ALL) -> Estimate | None:
        cell = self.cells.get(suite)
        return cell.added.get(figure) if cell and not cell.shortfall else None

    def leanest(self, figure: str) -> str | None:
        peers = {suite: added for suite in self.cells if (added := self.counted(suite, figure))}
        return min(peers.keys() - {SPANLOOM}, key=peers.__getitem__, default=None)

    def ratio(self, figure: str) -> Estimate | None:
        ours, peer = self.counted(SPANLOOM, figure), self.leanest(figure)
        return ours.over(self.cells[peer].added[figure]) if ours and peer else None


@dataclass
class Check:
    """A target that compares Spanloom with itself or with a fixed limit."""

    title: str
    found: Estimate | None
    limit: float
    unit: str = ""


@dataclass
class Report:
    context: dict[str, Any]
    rows: list[Row] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Report:
        def revive(fields: dict[str, Any], name: str) -> dict[str, Any]:
            return fields | {name: fields[name] and Estimate(*fields[name])}

        def cell(fields: dict[str, Any]) -> Cell:
            return Cell(
                **fields | {"added": {name: Estimate(*each) for name, each in fields["added"].items()}}
            )

        def row(fields: dict[str, Any]) -> Row:
            cells = {suite: cell(each) for suite, each in fields["cells"].items()}
            return Row(**revive(fields, "control") | {"cells": cells})

        checks = [Check(**revive(check, "found")) for check in data["checks"]]
        return cls(data["context"], [row(fields) for fields in data["rows"]], checks)
