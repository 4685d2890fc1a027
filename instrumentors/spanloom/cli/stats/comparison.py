"""Two sets of turns side by side, and what moved most between them."""

from __future__ import annotations

import argparse
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from spanloom.cli import CommandError
from spanloom.cli.turns import periods
from spanloom.cli.turns.query import Query
from spanloom.cli.turns.turn import Share, Turn

# The dimensions in which a change is looked for.
DIMENSIONS = ("model", "tool", "index", "prompt", "tenant", "version")
# For each measure: the dimensions that can explain a change in it, and how to read it from a `Share`.
_MEASURES: dict[str, tuple[tuple[str, ...], Callable[[Share], float]]] = {
    "cost": (("model", "tool", "tenant"), lambda share: share.usage.cost_usd or 0),
    "seconds": (("model", "tool", "index", "tenant"), lambda share: share.nanoseconds / 1e9),
    "errors": (("model", "tool", "index"), lambda share: share.errors > 0),
    "flagged": (("model", "tool", "index"), lambda share: share.flags > 0),
}
_SMALLEST_CHANGE = 0.1  # of the measure's total
_SMALLEST_RATE_CHANGE = 0.01
_SMALLEST_PART = 0.2  # of the change
_MAX_MOVES = 3


class Side(NamedTuple):
    """What one argument of `--compare` stands for. Only one of its three ways is set."""

    name: str
    path: str | None = None
    period: tuple[periods.Moment | None, periods.Moment | None] | None = None
    condition: tuple[str, str] | None = None  # a dimension and its value

    @classmethod
    def of(cls, word: str) -> Side:
        if os.path.isfile(word) or word.lower().endswith((".json", ".jsonl", ".gz")):
            return cls(word, path=word)
        if "=" not in word and ".." in word:
            try:
                since, until = (periods.moment(end) if end.strip() else None for end in word.split("..", 1))
            except argparse.ArgumentTypeError as error:
                raise CommandError(str(error)) from None
            return cls(word, period=(since, until))
        dimension, _, value = word.partition("=") if "=" in word else ("version", "", word)
        return cls(word, condition=(dimension.strip(), value.strip()))

    def among(self, turns: list[Turn]) -> list[Turn]:
        if self.period and turns:
            period = periods.Period.of(*self.period, turns[-1].start)
            return [turn for turn in turns if period.holds(turn.start)]
        if self.condition:
            return [turn for turn in turns if self.condition[1] in turn.shares[self.condition[0]]]
        return turns


def turns_of(sides: Sequence[Side], asked: Query, dimensions: Sequence[str]) -> list[list[Turn]]:
    dimensions = list({*dimensions, *(side.condition[0] for side in sides if side.condition)})
    read: dict[str | None, list[Turn]] = {}
    found = []
    for side in sides:
        if side.path not in read:
            with asked.table(dimensions) as table:
                table.scan([side.path] if side.path else asked.paths)
                read[side.path] = asked.select(table)
        if not (turns := side.among(read[side.path])):
            raise CommandError(f"no turn is in {side.name}{_alternatives(side, read[side.path])}")
        found.append(turns)
    return found


def _alternatives(side: Side, turns: list[Turn]) -> str:
    if side.condition:
        dimension = side.condition[0]
        values = Counter(name for turn in turns for name in turn.shares[dimension] if name)
        known = ", ".join(name for name, _ in values.most_common(10)) or "absent"
        return f"; {dimension} is {known}. Give a file, a period (13:00..14:00), a version or KEY=VALUE"
    return f"; the turns run {periods.Period(turns[0].start, turns[-1].start)}" if turns else ""


class Move(NamedTuple):
    """What one model, tool or tenant adds to the average turn, on each side."""

    measure: str
    dimension: str
    name: str
    before: float
    after: float


def moves(before: list[Turn], after: list[Turn], dimensions: Sequence[str] = ()) -> Iterator[Move]:
    """For each measure that changed, the parts that changed most in the same direction."""
    traffic = _per_turn(before, "tenant", lambda share: 1)
    for measure, (usual, amount) in _MEASURES.items():
        old, new = (sum(amount(turn.whole) for turn in turns) / len(turns) for turns in (before, after))
        is_noise = measure in ("errors", "flagged") and abs(new - old) < _SMALLEST_RATE_CHANGE
        if is_noise or abs(new - old) <= _SMALLEST_CHANGE * max(old, new):
            continue
        found, direction = [], 1 if new > old else -1
        for dimension in dict.fromkeys((*usual, *dimensions)):
            was, now = (_per_turn(turns, dimension, amount) for turns in (before, after))
            # A model that only took another's place explains no more than the difference between them.
            net = (sum(now.values()) - sum(was.values())) * direction
            for name in was | now:
                move = Move(measure, dimension, name, was.get(name, 0), now.get(name, 0))
                change = min((move.after - move.before) * direction, net)
                # A change that all tenants share is no news about one of them.
                part = (1 + traffic.get(name, 0)) / 2 if dimension == "tenant" else _SMALLEST_PART
                if change > part * abs(new - old):
                    found.append((change, move))
        yield from (move for _, move in sorted(found, reverse=True)[:_MAX_MOVES])


def _per_turn(turns: list[Turn], dimension: str, amount: Callable[[Share], float]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for turn in turns:
        for name, share in turn.shares[dimension].items():
            if name is not None:
                totals[name] = totals.get(name, 0) + amount(share) / len(turns)
    return totals


def only_in(these: list[Turn], others: list[Turn]) -> dict[str, list[str]]:
    """By dimension, the models, prompts and so on that these turns used and the others did not."""
    found = {}
    for dimension in ("version", "model", "prompt", "index", "tool"):
        used = Counter(name for turn in these for name in turn.shares[dimension] if name)
        elsewhere = {name for turn in others for name in turn.shares[dimension]}
        if names := [name for name, _ in used.most_common() if name not in elsewhere]:
            found[dimension] = names
    return found
