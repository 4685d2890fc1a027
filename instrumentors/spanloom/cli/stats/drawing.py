"""Draws the statistics."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from spanloom.cli import units
from spanloom.cli.stats.comparison import Move
from spanloom.cli.stats.figures import Figures
from spanloom.cli.terminal import BAD, QUIET, WARNING, Fact, Terminal

_BARS = "▁▂▃▄▅▆▇█"
_UNKNOWN = "−"
_HEADINGS = ("turns", "errors", "flags", "p50", "p95", "tokens", "cost", "/success")
_MAX_LISTED = 4
_NOTABLE_GROWTH = 0.2


def _seconds(seconds: float) -> str:
    return units.duration(seconds * 1e9)


def _tokens(figures: Figures) -> int | None:
    counts = [count for count in (figures.input_tokens, figures.output_tokens) if count is not None]
    return sum(counts) if counts else None


def _short(count: float) -> str:
    return f"{count / 1e6:,.1f}M" if count >= 1e6 else f"{count:,.0f}"


def _cells(figures: Figures) -> list[Fact]:
    tokens, sign = _tokens(figures), "≥" if figures.cost_partial else ""
    costs = (figures.cost_usd, figures.cost_per_success)
    return [
        Fact(f"{figures.turns:,}", ""),
        Fact(f"{figures.errors:,}", BAD if figures.errors else QUIET),
        Fact(f"{figures.flagged:,}", WARNING if figures.flagged else QUIET),
        *(Fact(_seconds(each), "") for each in (figures.p50, figures.p95)),
        Fact(_UNKNOWN if tokens is None else _short(tokens), ""),
        *(Fact(_UNKNOWN if cost is None else sign + units.money(cost), "") for cost in costs),
    ]


def _chart(values: Sequence[float | None]) -> str:
    """The bars start at zero, so twice the height is twice the value."""
    top = max(value or 0 for value in values) or 1
    return "".join(" " if value is None else _BARS[max(round(value / top * 8) - 1, 0)] for value in values)


def _notes(figures: Figures, series: dict[str, list[Any]]) -> Iterator[Fact]:
    if figures.dearest_trace:
        yield Fact(f"cost/turn {_chart(series['cost_per_turn'])} {figures.dearest_trace[: units.SHORT_ID]}")
    yield Fact(f"p95 {_chart(series['p95'])} {figures.slowest_trace[: units.SHORT_ID]}")
    for name, score in list(figures.scores.items())[:_MAX_LISTED]:
        labels = ", ".join(
            f"{label} {count:,}" for label, count in list(score["labels"].items())[:_MAX_LISTED]
        )
        result = labels if score["mean"] is None else units.number(score["mean"])
        yield Fact(f"★ {name} {result} of {score['count']:,}")


def draw_groups(
    terminal: Terminal, title: str, groups: list[tuple[str, Figures, dict[str, list[Any]]]]
) -> None:
    rows = [(Fact(title), [Fact(heading) for heading in _HEADINGS])]
    rows += [(Fact(name, "bold"), _cells(figures)) for name, figures, _ in groups]
    widths = [max(len(cells[column].text) for _, cells in rows) + 2 for column in range(len(_HEADINGS))]
    room = terminal.width - sum(widths)
    name_width = max(
        size for name, _ in rows if (size := terminal.text(name).cell_len) <= room or name is rows[0][0]
    )
    for number, (name, cells) in enumerate(rows):
        if terminal.text(name).cell_len > name_width:  # It gets a line of its own, so that it can be copied.
            terminal.paragraph([name], max_lines=2)
            name = Fact("")
        aligned = (
            Fact(cell.text.rjust(width), cell.style) for cell, width in zip(cells, widths, strict=True)
        )
        terminal.copyable(terminal.fit(terminal.text(name), name_width, pad=True), *aligned)
        if number:
            terminal.paragraph(_notes(*groups[number - 1][1:]), "  ", 1)


def _percent(share: float) -> str:
    return f"{share:.1%}"


def _compared_rows(before: Figures, after: Figures) -> Iterator[tuple[str, list[Any], Callable[[Any], str]]]:
    """Amounts are for each turn, since the sides may differ in size."""
    sides = before, after

    def per_turn(amount: Callable[[Figures], float | None]) -> list[float | None]:
        return [None if (total := amount(side)) is None else total / side.turns for side in sides]

    yield "turns", [side.turns for side in sides], "{:,}".format
    yield "errors", per_turn(lambda side: side.errors), _percent
    yield "flags", per_turn(lambda side: side.flagged), _percent
    yield "p50", [side.p50 for side in sides], _seconds
    yield "p95", [side.p95 for side in sides], _seconds
    yield "tokens/turn", per_turn(_tokens), _short
    yield "cost/turn", per_turn(lambda side: side.cost_usd), units.money
    yield "cost/success", [side.cost_per_success for side in sides], units.money
    for name in before.scores | after.scores:
        yield f"★ {name}", [side.scores.get(name, {}).get("mean") for side in sides], units.number


def draw_sides(terminal: Terminal, names: Sequence[str], before: Figures, after: Figures) -> None:
    width = min(max(12, *(len(name) + 2 for name in names)), max((terminal.width - 26) // 2, 10))

    def draw(label: str, cells: Sequence[str], style: str, growth: float = 0) -> None:
        percent = f"{growth:+,.0%}" if round(growth, 2) else ""
        change = Fact(percent.rjust(9), WARNING if abs(growth) >= _NOTABLE_GROWTH else QUIET)
        first = terminal.fit(terminal.text(Fact(label)), 16, pad=True)
        terminal.print(first, *(Fact(cell[2 - width :].rjust(width), style) for cell in cells), change)

    draw("", names, "bold")
    for label, (old, new), spell in _compared_rows(before, after):
        if old is not None or new is not None:
            cells = [_UNKNOWN if value is None else spell(value) for value in (old, new)]
            draw(label, cells, "", new / old - 1 if old and new is not None else 0)
    for label in ("dearest", "slowest"):
        trace_ids = [getattr(side, f"{label}_trace") or _UNKNOWN for side in (before, after)]
        draw(label, [trace_id[: units.SHORT_ID] for trace_id in trace_ids], QUIET)


def draw_moves(terminal: Terminal, moves: Sequence[Move]) -> None:
    wording: dict[str, tuple[str, Callable[[float], str]]] = {
        "cost": ("cost/turn", units.money),
        "seconds": ("time/turn", _seconds),
        "errors": ("errors", _percent),
        "flagged": ("flags", _percent),
    }
    terminal.heading("Moved most" if moves else "No model, tool or tenant stands out.")
    rows = []
    for move in moves:
        label, spell = wording[move.measure]
        change = Fact(f"{spell(move.before)} → {spell(move.after)}", WARNING)
        rows.append((label, [Fact(f"{move.dimension} {move.name}", ""), change]))
    terminal.table(rows)


def draw_only_in(terminal: Terminal, side: str, used: dict[str, list[str]]) -> None:
    if used:
        terminal.heading(f"Only in {side}")
    for dimension, names in used.items():
        more = [f"{len(names) - _MAX_LISTED:,} more"] if len(names) > _MAX_LISTED else []
        terminal.paragraph(
            [Fact(name, "") for name in names[:_MAX_LISTED] + more], Fact(f"  {dimension:9}"), 1
        )
