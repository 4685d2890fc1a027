"""The headline workloads as an SVG bar chart. Each workload has its own scale."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape

from benchmarks.cases import HEADLINE
from benchmarks.results import IN_ALL, Report, Row
from benchmarks.suites import SUITES

_COLOURS = dict(zip(SUITES, ("#0b6bcb", "#59636e", "#8c959f", "#bcc4cc"), strict=True))
_MARGIN, _LABELS, _BAR, _PANEL, _LINE, _TOP = 16, 110, 210, 370, 17, 64
_WIDTH = _MARGIN + _LABELS + 2 * _PANEL


def svg(report: Report) -> str:
    cases: dict[str, list[Row]] = {}
    for row in report.rows:
        if row.group == HEADLINE:
            cases.setdefault(row.case, []).append(row)
    shapes = [_text(_MARGIN, 24, "Added CPU for each call, in µs. Shorter is better.", 'font-size="15"')]
    for column, heading in enumerate(("Content off", "Content on")):
        shapes.append(_text(_MARGIN + _LABELS + column * _PANEL, 46, heading, 'font-weight="bold"'))
    top = _TOP
    for rows in cases.values():
        shapes += _workload(rows, top)
        top += (len(rows[0].cells) + 2) * _LINE
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {top}" width="{_WIDTH}" role="img" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">\n<title>Added CPU for each call</title>\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _workload(rows: list[Row], top: int) -> Iterator[str]:
    yield _text(_MARGIN, top + 8, rows[0].title, 'font-weight="bold"')
    longest = max(
        [1, *(cell.added[IN_ALL].value for row in rows for cell in row.cells.values() if cell.added)]
    )
    for line, suite in enumerate(rows[0].cells, 1):
        y = top + line * _LINE
        yield _text(_MARGIN, y + 8, SUITES[suite].title)
        for column, row in enumerate(rows):
            x, cell = _MARGIN + _LABELS + column * _PANEL, row.cells[suite]
            width = max(0, cell.added[IN_ALL].value) / longest * _BAR if cell.added else 0
            words = [f"{cell.added[IN_ALL].value:,.0f}" if cell.added else None, cell.shortfall]
            opacity = 0.35 if cell.shortfall else 1
            paint = f'fill="{_COLOURS[suite]}" opacity="{opacity}"'
            yield f'<rect x="{x}" y="{y - 3}" width="{width:.1f}" height="{_LINE - 4}" {paint}/>'
            yield _text(x + width + 5, y + 8, ", ".join(filter(None, words)))


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'
