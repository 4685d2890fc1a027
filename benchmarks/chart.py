"""The headline workloads as an SVG bar chart: Spanloom's share of the leanest peer, for both figures."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape

from benchmarks import tables
from benchmarks.results import FIGURES, Report, Row

_COLOURS = {"off": "#0b6bcb", "on": "#8ab8e8"}
_MARGIN, _LABELS, _PANEL, _BAR, _LINE, _TOP = 16, 240, 300, 12, 34, 98
_LONGEST = 250
_WIDTH = _MARGIN + _LABELS + len(FIGURES) * _PANEL
_TITLE = "Spanloom's added CPU as a share of the leanest peer's. Shorter is better."


def svg(report: Report) -> str:
    workloads = tables.headline(report)
    ratios = [row.ratio(figure) for rows in workloads for row in rows for figure in FIGURES]
    scale = _LONGEST / max([1, *(ratio.value for ratio in ratios if ratio)])
    height = _TOP + len(workloads) * _LINE + _MARGIN
    shapes = [_text(_MARGIN, 24, _TITLE, 'font-size="15"')]
    for place, (content, colour) in enumerate(_COLOURS.items()):
        x = _MARGIN + 105 * place
        shapes += [_bar(x, 48, _BAR, colour), _text(x + _BAR + 5, 58, f"Content {content}")]
    shapes += (_text(_MARGIN, _TOP + n * _LINE + 16, rows[0].title) for n, rows in enumerate(workloads))
    for column, figure in enumerate(FIGURES):
        shapes += _panel(workloads, figure, _MARGIN + _LABELS + column * _PANEL, scale)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" '
        f'role="img" font-family="sans-serif" font-size="12" fill="#1f2328">\n<title>{_TITLE}</title>\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _panel(workloads: list[list[Row]], figure: str, x: int, scale: float) -> Iterator[str]:
    yield _text(x, 58, FIGURES[figure], 'font-weight="bold"')
    for target in {rows[0].targets[figure] for rows in workloads}:
        at, bottom = x + target * scale, _TOP + len(workloads) * _LINE
        yield f'<path d="M{at:.1f} {_TOP - 10}V{bottom}" stroke="#8c959f" stroke-dasharray="3"/>'
        yield _text(at, _TOP - 16, f"Target {target}", 'text-anchor="middle" fill="#59636e"')
    for line, rows in enumerate(workloads):
        for place, row in enumerate(rows):
            y, ratio = _TOP + line * _LINE + place * (_BAR + 1), row.ratio(figure)
            width = max(0, ratio.value) * scale if ratio else 0
            yield _bar(x, y, width, _COLOURS[row.variant])
            yield _text(
                x + width + 5, y + 10, f"{ratio.value:.2f}" if ratio else "no ratio", 'font-size="11"'
            )


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{_BAR}" fill="{colour}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'
