"""Measures one case: every suite's traced and untraced processes take short turns on one core."""

from __future__ import annotations

import random
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

from benchmarks.case import Case
from benchmarks.results import FIGURES, IN_ALL, Block, Cell, Census, Row, Time, added_cpu, trimmed
from benchmarks.suites import SPANLOOM, Variant
from benchmarks.workers import Worker, WorkerError

_WARM_UP_MICROSECONDS = 50_000
_BLOCK_MICROSECONDS = 20_000  # Each block ends with an export, and a batch should not be tiny.
_TWIN, _CONTROL = "twin", "control"


class Effort(NamedTuple):
    """For each case: how many sets of fresh processes, and the seconds of rounds that they share."""

    sittings: int
    seconds: float
    least_rounds: int = 3


class _Seat(NamedTuple):
    suite: str
    role: Variant | str


def block_size(call: float) -> int:
    """How many calls of this many µs make a block."""
    return max(1, min(200, round(_BLOCK_MICROSECONDS / call)))


def measure(case: Case, workers: Mapping[str, Worker], effort: Effort) -> list[Row]:
    entered = {suite: worker for suite, worker in workers.items() if suite == SPANLOOM or case.library}
    able = {
        suite: worker
        for suite, worker in entered.items()
        if suite == SPANLOOM or case.library in worker.ask("libraries")
    }
    contest = _Contest(case, able)
    for _ in range(effort.sittings if able else 0):
        with contest.sitting():
            contest.play(effort.seconds * case.weight / effort.sittings, effort.least_rounds)
    return [contest.row(variant, list(entered)) for variant in case.variants]


class _Contest:
    def __init__(self, case: Case, workers: Mapping[str, Worker]) -> None:
        self._case, self._workers = case, workers
        self._seats = {
            suite: [_Seat(suite, role) for role in (_TWIN, *{v.as_seen_by(suite): 0 for v in case.variants})]
            for suite in workers
        }
        self._control = _Seat(next(iter(workers), SPANLOOM), _CONTROL)
        if workers:
            self._seats[self._control.suite].append(self._control)
        self._censuses: dict[_Seat, Census] = {}
        self._failures: dict[_Seat, str] = {}
        self._blocks: dict[_Seat, list[list[Block]]] = defaultdict(list)
        self._order = random.Random(0)

    @contextmanager
    def sitting(self) -> Iterator[None]:
        try:
            with ThreadPoolExecutor() as pool:
                list(pool.map(self._seat, self._workers))
            yield
        finally:
            for worker in self._workers.values():
                worker.ask("dismiss")

    def _seat(self, suite: str) -> None:
        for seat in self._playing(suite):
            variant = seat.role if isinstance(seat.role, Variant) else None
            self._workers[suite].ask("fork", seat, self._case, variant)
        for seat in self._playing(suite):
            self._censuses[seat] = self._tell(seat, "take_census")
            self._blocks[seat].append([])

    def play(self, seconds: float, least_rounds: int) -> None:
        # Every subject makes every call, so that all see the same text in the same round.
        calls = block_size(self._warm_up())
        lead_in = min(3, (calls + 2) // 4)
        rounds, deadline = 0, time.monotonic() + seconds
        while rounds < least_rounds or time.monotonic() < deadline:
            for seat, block in self._round(calls, lead_in).items():
                self._blocks[seat][-1].append(block)
            rounds += 1

    def _warm_up(self) -> float:
        """Returns the µs of an untraced call."""

        def run(calls: int) -> float:
            return min(block.caller.work for block in self._tell_all("run", calls) if block)

        call = run(1)
        if calls := min(100, round(_WARM_UP_MICROSECONDS / call)):
            call = run(calls)
        self._tell_all("settle")
        return call

    def _tell_all(self, method: str, *arguments: object) -> list[Any]:
        """Nothing is timed here, so the suites work side by side."""

        def tell_suite(suite: str) -> list[Any]:
            return [self._tell(seat, method, *arguments) for seat in self._playing(suite)]

        with ThreadPoolExecutor() as pool:
            return [answer for answers in pool.map(tell_suite, self._workers) for answer in answers]

    def _round(self, calls: int, lead_in: int) -> dict[_Seat, Block]:
        blocks = {}
        for suite in self._order.sample(list(self._workers), len(self._workers)):
            seats = self._playing(suite)
            for seat in self._order.sample(seats, len(seats)):
                if block := self._tell(seat, "run", calls, lead_in):
                    blocks[seat] = block
        return blocks

    def _playing(self, suite: str) -> list[_Seat]:
        return [seat for seat in self._seats[suite] if seat not in self._failures]

    def _tell(self, seat: _Seat, method: str, *arguments: object) -> Any:
        """A suite that breaks the workload is reported as such. An untraced failure is the benchmark's."""
        if seat in self._failures:
            return None
        try:
            return self._workers[seat.suite].ask("tell", seat, method, *arguments)
        except WorkerError as error:
            if not isinstance(seat.role, Variant):
                raise
            self._failures[seat] = str(error).strip().splitlines()[-1][:160]
            if seat.suite == SPANLOOM:
                print(error, file=sys.stderr)
            return None

    def row(self, variant: Variant, suites: list[str]) -> Row:
        case = self._case
        cells = {suite: self._cell(_Seat(suite, variant.as_seen_by(suite))) for suite in suites}
        row = Row(case.name, case.title, case.group, variant.label, cells, case.targets, case.note)
        if self._workers:
            pairs = self._pairs(self._control, IN_ALL)
            row.control = added_cpu(pairs)
            row.untraced = trimmed([twin.work for sitting in pairs for _, twin in sitting]).value
        return row

    def _pairs(self, seat: _Seat, field: str) -> list[list[tuple[Time, Time]]]:
        sittings = zip(self._blocks[seat], self._blocks[_Seat(seat.suite, _TWIN)], strict=True)
        return [
            [(getattr(traced, field), getattr(twin, field)) for traced, twin in zip(*sitting, strict=True)]
            for sitting in sittings
        ]

    def _spans(self, seat: _Seat) -> float:
        return statistics.fmean(block.spans for sitting in self._blocks[seat] for block in sitting)

    def _cell(self, seat: _Seat) -> Cell:
        if seat.suite not in self._workers:
            return Cell(shortfall="no instrumentor")
        if seat in self._failures:
            return Cell(shortfall=f"fails: {self._failures[seat]}")
        pairs = [pair for sitting in self._pairs(seat, IN_ALL) for pair in sitting]
        census, own = self._censuses[seat], self._censuses[_Seat(seat.suite, _TWIN)]
        kinds = Counter(census.kinds) - Counter(own.kinds)  # A library's own spans are nobody's merit.
        wanted = self._case.needs + (self._case.promises if seat.suite == SPANLOOM else ())
        missing = [kind for kind in wanted if kind not in kinds]
        return Cell(
            {figure: added_cpu(self._pairs(seat, figure)) for figure in FIGURES},
            self._spans(seat) - self._spans(_Seat(seat.suite, _TWIN)),
            f"no {' or '.join(missing)} span" if missing else None,
            {
                "kinds": dict(kinds),
                "otlp_bytes": census.size - own.size,
                "warning": census.complaint if census.complaint != own.complaint else None,
                "rounds": len(pairs),
                "untrimmed": trimmed([traced.total - twin.total for traced, twin in pairs], share=0),
            },
        )
