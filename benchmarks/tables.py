"""A report as Markdown, with columns padded so that it also reads in a terminal."""

from __future__ import annotations

from typing import Any

from benchmarks.case import GROUPS, HEADLINE
from benchmarks.results import FIGURES, IN_ALL, Cell, Check, Estimate, Report, Row
from benchmarks.suites import SPANLOOM, SUITES

_LEGEND = (
    "Each suite has two figures of added CPU for each call, in µs unless a unit is given: on the calling "
    "thread / in all. The spans that it adds are in brackets. A ratio is Spanloom over the leanest peer on "
    "that figure, ± two standard errors. Control is one untraced process minus another, so its true value is "
    "zero. † records less than the operation, and is left out of the ratios."
)


def measured_on(context: dict[str, Any]) -> str:
    return (
        f"Measured on {context['date']} with `{context['command']}`: {context['processor']}, "
        f"{context['cores']} cores, {context['system']}, Python {context['python']}."
    )


def headline(report: Report) -> list[list[Row]]:
    """The rows of each headline workload: content off, then on."""
    cases: dict[str, list[Row]] = {}
    for row in report.rows:
        if row.group == HEADLINE:
            cases.setdefault(row.case, []).append(row)
    return list(cases.values())


def short(report: Report) -> str:
    """The manual's table."""
    header = [f"{title}: {what}" for title in FIGURES.values() for what in ("µs", "share")]
    lines = [["Workload, content off / on", *header, "Note"]]
    for rows in headline(report):
        texts = [
            " / ".join(show(row, figure) for row in rows) for figure in FIGURES for show in (_ours, _share)
        ]
        lines.append([rows[0].title, *texts, rows[0].note or ""])
    legend = (
        "Spanloom's added CPU for each call, and its share of the leanest peer's. Bold is above the target."
    )
    return f"{legend}\n\n{table(lines)}\n"


def _ours(row: Row, figure: str) -> str:
    added = row.counted(SPANLOOM, figure)
    return f"{added.value:z,.0f}" if added else "-"


def _share(row: Row, figure: str) -> str:
    if (ratio := row.ratio(figure)) is None:
        return "-"
    return f"**{ratio.value:.2f}**" if ratio.value > row.targets[figure] else f"{ratio.value:.2f}"


def markdown(report: Report) -> str:
    parts = [measured_on(report.context), _LEGEND]
    for group, title in GROUPS.items():
        if rows := [row for row in report.rows if row.group == group]:
            parts += [f"## {title}", _rows(rows), _notes(rows)]
    if report.checks:
        header = ["Target", "Found", "Limit", "Verdict"]
        parts += ["## Further targets", table([header, *map(_check, report.checks)])]
    return "\n\n".join(filter(None, parts)) + "\n"


def _rows(rows: list[Row]) -> str:
    suites = [suite for suite in SUITES if any(suite in row.cells for row in rows)]
    figures = [name for name in FIGURES if any(name in c.added for row in rows for c in row.cells.values())]
    titles = [*(SUITES[suite].title for suite in suites), *(FIGURES[figure] for figure in figures)]
    lines = [["Workload", "Content", "Untraced", *titles, "Control"]]
    for row in rows:
        unit = "" if row.unit == "µs" else f" {row.unit}"
        lines.append(
            [
                row.title,
                row.variant,
                "" if row.untraced is None else f"{row.untraced:,.0f}{unit}",
                *(_cell(row.cells.get(suite), unit) for suite in suites),
                *(_ratio(row, figure) for figure in figures),
                _estimate(row.control, 0),
            ]
        )
    return table(lines)


def _ratio(row: Row, figure: str) -> str:
    ratio, target = row.ratio(figure), row.targets.get(figure)
    verdict = f", {ratio.against(target)}" if ratio and target else ""
    return _estimate(ratio, 3 if target and target < 0.1 else 2) + verdict


def _cell(cell: Cell | None, unit: str) -> str:
    if cell is None or not cell.added:
        return "fails" if cell and str(cell.shortfall).startswith("fails") else "-"
    spans = "" if cell.spans is None else f" ({round(cell.spans, 1):zg})"
    figures = " / ".join(_estimate(each, 1 if abs(each.value) < 20 else 0) for each in cell.added.values())
    return f"{figures}{unit}{spans}{' †' if cell.shortfall else ''}"


def _notes(rows: list[Row]) -> str:
    notes = {}
    for row in rows:
        if row.note:
            notes[f"- {row.title}: {row.note}"] = None
        for suite, cell in row.cells.items():
            warning = cell.details.get("warning")
            for note in (cell.shortfall, warning and f"logs: {warning}", _hidden_by_trimming(row, cell)):
                if note and note != "no instrumentor":
                    notes[f"- {row.title}, {SUITES[suite].title}: `{note.replace('`', '')}`"] = None
    return "\n".join(notes)


def _hidden_by_trimming(row: Row, cell: Cell) -> str | None:
    """A cost that falls on few calls, such as emptying a cache, is trimmed away with the noise."""
    if "untrimmed" not in cell.details:
        return None
    mean = Estimate(*cell.details["untrimmed"])
    if mean.value - mean.noise <= 1.1 * sum(cell.added[IN_ALL]):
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


def table(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = [[text.ljust(width) for text, width in zip(line, widths, strict=True)] for line in lines]
    padded.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)
