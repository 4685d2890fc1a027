"""The targets that hold Spanloom against itself or against a fixed limit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.cases import MIXED, ON
from benchmarks.results import Check, Estimate, Row
from benchmarks.suites import SPANLOOM
from benchmarks.workers import Worker

_START_UP_MB = 10
_GROWTH_MB = 2
_GROWTH_PER_THOUSAND_CALLS = 10
_BLOCK = 100


class _Comparison(NamedTuple):
    title: str
    case: str
    other: str
    limit: float
    scale: float = 1


_COMPARISONS = [
    _Comparison("Cost of a chunk: in 10,000 over in 100", "stream-10000", "stream-100", 1.25, 100 / 10_000),
    _Comparison("Image of 5 MB over one of 5 KB", "image-5mb", "image-small", 1.5),
]


def derived(rows: list[Row]) -> Iterator[Check]:
    """Those for which this run has the rows."""
    ours = {(row.case, row.variant): added for row in rows if (added := row.counted(SPANLOOM))}
    for title, case, other, limit, scale in _COMPARISONS:
        for content in ("off", "on"):
            if (found := ours.get((case, content))) and (base := ours.get((other, content))):
                scaled = Estimate(found.value * scale, found.noise * scale)
                yield Check(f"{title}, content {content}", scaled.over(base), limit)
    for row in rows:
        if row.unit == "MB" and (added := row.counted(SPANLOOM)):
            yield Check(row.title, added, _START_UP_MB, "MB")


def memory(worker: Worker, calls: int) -> list[Check]:
    """Growth over the second half of the calls. The first half lets bounded caches fill."""
    blocks = max(1, calls // 2 // _BLOCK)
    readings = []
    try:
        worker.ask("fork", SPANLOOM, MIXED, ON)
        worker.ask("tell", SPANLOOM, "take_census")
        for _ in range(2):
            for _ in range(blocks):
                worker.ask("tell", SPANLOOM, "run", _BLOCK)
            readings.append(worker.ask("tell", SPANLOOM, "memory"))
    finally:
        worker.ask("dismiss")
    resident, allocations = (after - before for before, after in zip(*readings, strict=True))
    title = f"Second half of {2 * blocks * _BLOCK:,} mixed calls"
    kept = Estimate(allocations / (blocks * _BLOCK) * 1000, 0)
    return [
        Check(f"{title}: growth of resident memory", Estimate(resident / 2**20, 0), _GROWTH_MB, "MB"),
        Check(f"{title}: allocations kept for each 1,000 calls", kept, _GROWTH_PER_THOUSAND_CALLS),
    ]
