"""`spanloom stats`: counts turns, by group or on two sides of a change."""

from __future__ import annotations

import argparse
import json
from typing import Any

from spanloom.cli import NOTHING_FOUND, CommandError, say, units
from spanloom.cli.stats import comparison, drawing
from spanloom.cli.stats.figures import CHART_STEPS, figures_of, grouped, over_time, whole
from spanloom.cli.terminal import Fact, Terminal
from spanloom.cli.turns import query
from spanloom.cli.turns.periods import Period
from spanloom.cli.turns.query import Query
from spanloom.cli.turns.turn import SPAN_DIMENSIONS, TURN_DIMENSIONS

_NAMED = (*TURN_DIMENSIONS, *SPAN_DIMENSIONS)
_MAX_GROUPS = 20
_PARTIAL = ("Some calls have no known price, so the true cost is higher",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--by", type=_dimension, metavar="WHAT", help=f"{', '.join(_NAMED)}, or an attribute's key")
    add(
        "--compare",
        nargs=2,
        metavar=("A", "B"),
        help="two files, periods (13:00..14:00), versions or KEY=VALUE",
    )
    add("--all", action="store_true", help=f"every group, and not only the dearest {_MAX_GROUPS}")
    add("--json", action="store_true")
    query.add_arguments(parser)


def _dimension(text: str) -> str:
    return text.strip().lower() if text.strip().lower() in _NAMED else text.strip()


def run(arguments: argparse.Namespace) -> int:
    return (_compare if arguments.compare else _count)(Query(arguments), arguments)


def _print_json(report: dict[str, Any]) -> int:
    print(json.dumps(report, indent=2))
    return 0


def _count(asked: Query, arguments: argparse.Namespace) -> int:
    by = arguments.by
    with asked.table([by] if by else []) as table:
        table.scan(asked.paths)
        if not (turns := asked.select(table)):
            say(" ".join(asked.why_nothing(table)))
            return NOTHING_FOUND
    members = grouped(turns, by) if by else {}
    if by and by not in _NAMED and not any(members):
        raise CommandError(f"no span has the attribute {by}; --by also takes {', '.join(_NAMED)}")
    first, last = turns[0].start, turns[-1].start
    total = figures_of(whole(turns)), over_time(whole(turns), first, last)
    groups = [(name, figures_of(each), over_time(each, first, last)) for name, each in members.items()]
    groups.sort(key=lambda group: (group[1].cost_usd or 0, group[1].p95), reverse=True)
    if arguments.json:
        return _print_json(
            {
                "first": units.timestamp(first),
                "last": units.timestamp(last),
                "by": by,
                "total": total[0]._asdict() | {"over_time": total[1]},
                "groups": [
                    {"name": name, **figures._asdict(), "over_time": series}
                    for name, figures, series in groups
                ],
            }
        )
    terminal = Terminal()
    step = units.duration((last - first) / CHART_STEPS)
    terminal.paragraph([Fact(f"Turns {Period(first, last)}", ""), Fact(f"a bar is {step}")])
    terminal.print()
    shown = [
        (name or "(none)", figures, series)
        for name, figures, series in groups[: None if arguments.all else _MAX_GROUPS]
    ]
    drawing.draw_groups(terminal, by or "", [*shown, ("all turns", *total)])
    notes: list[tuple[str, ...]] = [
        ("Beside each chart is its highest turn", "spanloom show --trace ID opens it")
    ]
    if len(shown) < len(groups):
        notes.append((f"The dearest {len(shown)} of {len(groups):,}", "--all shows more"))
    terminal.footnotes([*notes, _PARTIAL] if total[0].cost_partial else notes)
    return 0


def _compare(asked: Query, arguments: argparse.Namespace) -> int:
    sides = [comparison.Side.of(word) for word in arguments.compare]
    if arguments.files and all(side.path for side in sides):
        raise CommandError("--compare names both files; give no other")
    also = [arguments.by] if arguments.by else []
    before, after = comparison.turns_of(sides, asked, [*comparison.DIMENSIONS, *also])
    figures = [figures_of(whole(turns)) for turns in (before, after)]
    moves = list(comparison.moves(before, after, also))
    only_in = [comparison.only_in(before, after), comparison.only_in(after, before)]
    if arguments.json:
        described = [
            {"name": side.name, **each._asdict(), "only_here": used}
            for side, each, used in zip(sides, figures, only_in, strict=True)
        ]
        return _print_json(
            {"before": described[0], "after": described[1], "moved": [move._asdict() for move in moves]}
        )
    terminal = Terminal()
    drawing.draw_sides(terminal, arguments.compare, *figures)
    drawing.draw_moves(terminal, moves)
    for side, used in zip(sides, only_in, strict=True):
        drawing.draw_only_in(terminal, side.name, used)
    terminal.footnotes([_PARTIAL] if any(each.cost_partial for each in figures) else [])
    return 0
