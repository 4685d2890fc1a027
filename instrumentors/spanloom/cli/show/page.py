"""One trace as a web page that needs no other file, runs no script and fetches nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from html import escape
from typing import Any

from spanloom.cli import units
from spanloom.cli.show import facts
from spanloom.cli.terminal import BAD, WARNING, Fact, visible
from spanloom.cli.turns import conversation
from spanloom.cli.turns.flags import Flag, flags_of
from spanloom.cli.turns.trace import Node, Trace

Redact = Callable[[Any], Any]

_DEEPEST_INDENT = 12
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.3rem; margin: 0 } h2 { font-size: 1rem; margin: 1.6rem 0 .4rem } p { margin: .25rem 0 }
h1, p, summary, dt, dd { overflow-wrap: anywhere }
details.span { border-top: 1px solid #8883 }
details.span > summary { display: grid; grid-template-columns: 1fr 5rem 28%; gap: .8rem; padding: .35rem 0 }
summary { cursor: pointer } summary:hover { background: #8881 } details.span > div { padding: 0 0 .8rem 2rem }
.time { text-align: right } .bar { height: .6rem; margin-top: .45rem; min-width: 2px; border-radius: 2px;
  background: currentColor }
dl { display: grid; grid-template-columns: fit-content(40%) 1fr; gap: .25rem 1rem; margin: .4rem 0 }
dt, .dim { color: #777 } dd { margin: 0; white-space: pre-wrap }
.bold { font-weight: 600 } .red { color: #d33 } .yellow { color: #b70 } .green { color: #2a7 }
.blue { color: #47d } .cyan { color: #19a } .magenta { color: #a5c }
"""


def html_page(trace: Trace, redact: Redact) -> str:
    flags = flags_of(trace)
    said = (("question", conversation.question(trace)), ("answer", conversation.answer(trace)))
    notes = [[Fact(f"▲ {flag.node.name}: {flag.text}", WARNING)] for flag in flags]
    notes += map(facts.about_score, trace.scores)
    title = f"{_text(redact(trace.main.name))} · {trace.id}"
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        *(
            f"<p>{_facts(line, redact)}</p>"
            for line in (facts.results(trace), facts.circumstances(trace), *notes)
        ),
        _pairs([(label, each.text) for label, each in said if each], redact),
        '<h2>Spans <span class="dim">· click one to open it</span></h2>',
        *(_span(trace, node, flags, redact) for node in trace.nodes),
    ]
    return "\n".join(parts) + "\n</html>\n"


def _text(text: str) -> str:
    """All text from a trace goes through here."""
    return escape("\n".join(map(visible, text.replace("\r\n", "\n").expandtabs(4).split("\n"))))


def _facts(listed: Iterable[Fact], redact: Redact, separator: str = " · ") -> str:
    return separator.join(f'<span class="{fact.style}">{_text(redact(fact.text))}</span>' for fact in listed)


def _pairs(pairs: Iterable[tuple[str, str]], redact: Redact) -> str:
    rows = "".join(f"<dt>{_text(redact(label))}</dt><dd>{_text(redact(text))}</dd>" for label, text in pairs)
    return rows and f"<dl>{rows}</dl>"


def _span(trace: Trace, node: Node, flags: list[Flag], redact: Redact) -> str:
    about = facts.about_span(node) + ([Fact(f"✗ {node.error}", BAD)] if node.failed else [])
    about += [Fact(f"▲ {flag.text}", WARNING) for flag in flags if flag.node is node]
    scale = 100 / max(trace.end - trace.start, 1)
    offset, length = max(node.start - trace.start, 0) * scale, (node.end - node.start) * scale
    bar = f"margin-left: {offset:.1f}%; width: {length:.1f}%"
    documents = _pairs(_documents(trace, node), redact)
    # The attributes are redacted as a whole, because a key can show that its value is a secret.
    attributes = sorted(redact({"span id": node.id} | node.attributes).items())
    return (
        f'<details class="span"{" open" if documents else ""}><summary>'
        f'<span style="padding-left: {1.2 * min(node.depth, _DEEPEST_INDENT):.1f}rem">'
        f"{_facts(facts.title(node), redact, '')} &ensp;{_facts(about, redact)}</span>"
        f'<span class="time">{units.duration(node.end - node.start)}</span>'
        f'<span><div class="bar {facts.colour(node) or "dim"}" style="{bar}"></div></span></summary><div>'
        f"{_pairs(conversation.all_passages(node.record), redact)}{documents}"
        f'<details><summary class="dim">Attributes</summary>'
        f"{_pairs(((key, units.as_text(value)) for key, value in attributes), str)}</details></div></details>"
    )


def _documents(trace: Trace, node: Node) -> Iterator[tuple[str, str]]:
    for document, score, about in facts.about_documents(trace, node):
        lines = (" · ".join(fact.text for fact in about), document.get("content"))
        yield f"{score} {document.get('id', '(no id)')}", "\n".join(filter(None, lines))
