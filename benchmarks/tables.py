"""A report as Markdown, with columns padded so that it also reads in a terminal."""

from __future__ import annotations

from benchmarks.cases import FLOOR, GROUPS
from benchmarks.results import Cell, Check, Estimate, Report, Row
from benchmarks.suites import SUITES

_LEGEND = (
    "Figures are added CPU for each call in µs, unless a unit is given, ± two standard errors, with added "
    "spans for each call in brackets. Ratio is Spanloom over the leanest peer. Control is one untraced "
    "process minus another, so its true value is zero. † records less than the operation, and is left out "
    "of the ratio."
)


def markdown(report: Report) -> str:
    context = report.context
    parts = [
        f"Measured on {context['date']} with `{context['command']}`: {context['processor']}, "
        f"{context['cores']} cores, {context['system']}, Python {context['python']}.",
        _LEGEND,
    ]
    for group, title in GROUPS.items():
        if rows := [row for row in report.rows if row.group == group]:
            parts += [f"### {title}", _rows(rows), _notes(rows)]
    if report.checks:
        header = ["Target", "Found", "Limit", "Verdict"]
        parts += ["### Further targets", _table([header, *map(_check, report.checks)])]
    return "\n\n".join(filter(None, parts)) + "\n"


def _rows(rows: list[Row]) -> str:
    suites = [suite for suite in SUITES if any(suite in row.cells for row in rows)]
    titles = ["One span" if rows[0].group == FLOOR else SUITES[suite].title for suite in suites]
    lines = [["Workload", "Content", "Untraced", *titles, "Ratio", "Target", "Control"]]
    for row in rows:
        ratio, unit = row.ratio, "" if row.unit == "µs" else f" {row.unit}"
        verdict = f", {ratio.against(row.target)}" if ratio and row.target else ""
        lines.append(
            [
                row.title,
                row.variant,
                "" if row.untraced is None else f"{row.untraced:,.0f}{unit}",
                *(_cell(row.cells.get(suite), unit) for suite in suites),
                _estimate(ratio, 3 if row.target and row.target < 0.1 else 2),
                f"≤ {row.target}{verdict}" if row.target else "",
                _estimate(row.control, 0),
            ]
        )
    return _table(lines)


def _cell(cell: Cell | None, unit: str) -> str:
    if cell is None or cell.added is None:
        return "fails" if cell and str(cell.shortfall).startswith("fails") else "-"
    spans = "" if cell.spans is None else f" ({round(cell.spans, 1):g})"
    digits = 1 if abs(cell.added.value) < 100 else 0
    return f"{_estimate(cell.added, digits)}{unit}{spans}{' †' if cell.shortfall else ''}"


def _notes(rows: list[Row]) -> str:
    notes = {}
    for row in rows:
        for suite, cell in row.cells.items():
            warning = cell.details.get("warning")
            for note in (cell.shortfall, warning and f"logs: {warning}", _hidden_by_trimming(row, cell)):
                if note and note != "no instrumentor":
                    notes[f"- {row.title}, {SUITES[suite].title}: `{note.replace('`', '')}`"] = None
    return "\n".join(notes)


def _hidden_by_trimming(row: Row, cell: Cell) -> str | None:
    """A cost that falls on few calls, such as emptying a cache, is trimmed away with the noise."""
    if cell.added is None or "untrimmed" not in cell.details:
        return None
    mean = Estimate(*cell.details["untrimmed"])
    if mean.value - mean.noise <= 1.1 * (cell.added.value + cell.added.noise):
        return None
    return f"untrimmed mean with content {row.variant}: {_estimate(mean, 0)}"


def _check(check: Check) -> list[str]:
    verdict = check.found.against(check.limit) if check.found else "undecided"
    found = f"{_estimate(check.found, 2)} {check.unit}".strip()
    return [check.title, found, f"≤ {check.limit} {check.unit}".strip(), verdict]


def _estimate(estimate: Estimate | None, digits: int) -> str:
    if estimate is None:
        return "-"
    return f"{estimate.value:z,.{digits}f}" + (f" ±{estimate.noise:,.{digits}f}" if estimate.noise else "")


def _table(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = [[text.ljust(width) for text, width in zip(line, widths, strict=True)] for line in lines]
    padded.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)
