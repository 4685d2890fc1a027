"""Prompts, replies, arguments and documents, as labelled text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich.text import Text

from spanloom.cli.show import units
from spanloom.cli.terminal import Fact, Terminal
from spanloom_conventions.model.records import Dialogue, Record, Tool

Passage = tuple[str, str]  # label, text

_LABEL_WIDTH = 10
_MESSAGE_FIELDS = ("system_instructions", "input_messages", "output_messages")


def everything(record: Record) -> list[Passage]:
    passages: list[Passage] = []
    if isinstance(record, Dialogue):
        passages += [("system", _part(part)) for part in record.system_instructions or ()]
        passages += _messages([*(record.input_messages or ()), *(record.output_messages or ())])
    for field in record.annotations:
        if field in record.content_fields and field not in _MESSAGE_FIELDS:
            passages += _field(record, field, indent=2)
    return passages


def gist(record: Record) -> list[Passage]:
    """What went in last, and what came out."""
    passages = [passage for field in ("query", "input", "output") for passage in _field(record, field)]
    if isinstance(record, Dialogue):
        # A tool's result is already shown at the tool.
        asked = [message for message in (record.input_messages or [])[-1:] if message["role"] != "tool"]
        return _messages([*asked, *(record.output_messages or ())]) or passages
    return passages


def _field(record: Record, field: str, indent: int | None = None) -> list[Passage]:
    value = getattr(record, field, None)
    labels = {"input": "arguments", "output": "result"} if isinstance(record, Tool) else {}
    label = labels.get(field, field.replace("prompt_", "").partition("_")[0])
    return [] if value is None else [(label, units.as_text(value, indent))]


def _messages(messages: Iterable[Mapping[str, Any]]) -> list[Passage]:
    return [
        ("" if number else str(message.get("role")), _part(part))
        for message in messages
        for number, part in enumerate(message.get("parts") or ())
    ]


def _part(part: Mapping[str, Any]) -> str:
    kind = part.get("type")
    if kind == "text":
        return units.as_text(part.get("content", ""))
    if kind == "tool_call":
        return f"→ {part.get('name')}({units.as_text(part.get('arguments', ''))})"
    if kind == "tool_call_response":
        return units.as_text(part.get("response"))
    details = (units.as_text(value) for name, value in part.items() if name != "type")
    return " ".join([f"({kind})", *details])


def lines(terminal: Terminal, passages: list[Passage], width: int, max_lines: int | None) -> Iterator[Text]:
    for label, text in passages:
        if max_lines is not None:
            text = " ".join(text[:10_000].split())
        for number, line in enumerate(terminal.wrap(Fact(text, "italic"), width - _LABEL_WIDTH, max_lines)):
            lead = terminal.fit(terminal.text(Fact("" if number else label)), _LABEL_WIDTH - 1, pad=True)
            yield lead + " " + line


def documents(
    terminal: Terminal, record: Record, width: int, limit: int | None, text_lines: int | None
) -> Iterator[Text]:
    """Score and id of each. A document that a reranker moved also has its place before."""
    listed = getattr(record, "documents", None) or []
    given = getattr(record, "input_documents", None) or ()
    places = {document["id"]: place for place, document in enumerate(given, 1) if "id" in document}
    shown = listed if limit is None or len(listed) <= limit + 1 else listed[:limit]
    for place, document in enumerate(shown, 1):
        score = document.get("score")
        figure = "" if score is None else f"{score:.3f}" if abs(score) < 10 else units.number(score)
        line = terminal.text(Fact(f"{figure or '·':>5} ", "cyan"), str(document.get("id", "(no id)"))[:500])
        if "version" in document:
            line += terminal.text(Fact(f"  version {document['version']}"))
        if places.get(document.get("id"), place) != place:
            line += terminal.text(Fact(f"  was #{places[document['id']]}"))
        yield terminal.fit(line, width)
        if text_lines != 0 and (text := document.get("content")):
            text = text if text_lines is None else " ".join(text[:10_000].split())
            for excerpt in terminal.wrap(Fact(text, "dim italic"), width - 6, text_lines):
                yield Text(" " * 6) + excerpt
    if len(shown) < len(listed):
        yield terminal.text(Fact(f"{'…':>5} {len(listed) - len(shown):,} more"))
