"""Shows a replay's results, to people and to programs."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from spanloom.cli import CommandError, units
from spanloom.cli.replay.session import Result, Side, redacted
from spanloom.cli.terminal import BAD, GOOD, WARNING, Fact, Terminal

_MAX_LINES = 8
_CHANGES = {"answer": "with another answer", "documents": "with other documents", "tools": "with other tools"}


def _error(result: Result) -> str | None:
    if (error := result.error) is None:
        return None
    return str(error) if isinstance(error, CommandError) else redacted(f"{type(error).__name__}: {error}")


def print_json(results: list[Result]) -> None:
    for result in results:
        sides = {"before": asdict(result.before), "after": asdict(result.after)}
        print(json.dumps(vars(result) | sides | {"error": _error(result)}, default=repr))


def _call(call: dict[str, Any]) -> str:
    return str(call["name"]) + ("" if call["arguments"] is None else f" {units.as_text(call['arguments'])}")


_CONTENT: dict[str, Callable[[Side], list[str]]] = {
    "answer": lambda side: [side.answer] if side.answer else [],
    "documents": lambda side: side.document_ids,
    "tools": lambda side: [_call(call) for call in side.tool_calls],
}
_FIGURES: dict[str, Callable[[Side], str | None]] = {
    "tokens": lambda side: units.tokens(side.input_tokens, side.output_tokens),
    "cost": units.cost,
    "time": lambda side: None if side.seconds is None else units.duration(side.seconds * 1e9),
}


def _rows(result: Result) -> Iterator[tuple[str, list[Fact]]]:
    sides = {"before": result.before, "after": result.after}
    for name, texts in _CONTENT.items():
        if texts(result.before) != texts(result.after):
            for (label, side), style in zip(sides.items(), (BAD, GOOD), strict=True):
                yield f"{name} {label}", [Fact(text, style) for text in texts(side)] or [Fact("none")]
        elif texts(result.after):
            yield f"same {name}", [Fact(text, "") for text in texts(result.after)]
    for label, side in sides.items():
        yield label, [Fact(text, "") for figure in _FIGURES.values() if (text := figure(side))]


def _notes(result: Result) -> Iterator[tuple[str, list[Fact]]]:
    for (name, why), count in Counter((call["name"], call.get("why")) for call in result.not_run).items():
        what = f"was refused: {why}" if why else "gave its recorded result"
        yield "not run", [Fact(f"{name} {what}" + f" (×{count})" * (count > 1), WARNING if why else "")]
    yield "unfaithful", [Fact(f"{key} {why}", WARNING) for key, why in result.unfaithful.items()]
    yield "error", [Fact(text, BAD) for text in filter(None, [_error(result)])]


def draw(results: list[Result]) -> None:
    terminal = Terminal()
    for number, result in enumerate(results, 1):
        _draw_case(terminal, number, result)
    _summarise(terminal, results)


def _draw_case(terminal: Terminal, number: int, result: Result) -> None:
    name = (result.trace_id or "")[: units.SHORT_ID] or f"case {number}"
    terminal.paragraph([Fact(result.question or "(no question)", "bold")], Fact(f"● {name}  "), _MAX_LINES)
    for label, facts in (*(_rows(result) if result.question else ()), *_notes(result)):
        if facts:
            terminal.paragraph(facts, Fact(f"  {label:18}"), _MAX_LINES)
    terminal.print()


def _summarise(terminal: Terminal, results: list[Result]) -> None:
    counts = Counter(_CHANGES[name] for each in results if not each.error for name in each.changed)
    counts["with a refused tool"] = sum(bool(each.refused) for each in results)
    counts["unfaithful"] = sum(bool(each.unfaithful) for each in results)
    counts["failed"] = sum(each.error is not None for each in results)
    found = [f"{count:,} {label}" for label, count in counts.items() if count] or ["nothing changed"]
    terminal.lines([f"Replayed {units.counted(len(results), 'case')}: {', '.join(found)}."])
    if names := sorted({call["name"] for each in results for call in each.not_run}):
        terminal.lines(
            [
                f"Not run: {', '.join(names)}. A tool that does not run adds no documents, tokens or time. "
                "If one has no side effect, let it run with --read-only NAME."
            ]
        )
