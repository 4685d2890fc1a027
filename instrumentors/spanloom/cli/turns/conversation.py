"""What was said: a turn's question, history and answer, and the content of one span as labelled text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from spanloom.cli.turns.trace import Node, Trace
from spanloom.cli.units import as_text
from spanloom_conventions.model.messages import Message, text_of
from spanloom_conventions.model.records import Dialogue, Inference, Record, Retrieval, Run, Tool

Passage = tuple[str, str]  # a label and a text

_MESSAGE_FIELDS = ("system_instructions", "input_messages", "output_messages")
# Where a run's input or output holds its text, if that is a dict.
_QUESTION_KEYS = ("question", "query", "input", "message", "prompt", "text")
_ANSWER_KEYS = ("answer", "response", "output", "result", "text")


class Said(NamedTuple):
    text: str
    node: Node  # the span that holds it
    has_media: bool = False


def model_calls(trace: Trace) -> list[Node]:
    """The model calls that talk to the user. One inside a tool or a retrieval has another purpose."""
    return [node for node in trace.calls(Inference) if not node.is_beneath(Tool, Retrieval)]


def speaking_nodes(trace: Trace) -> list[Node]:
    """The spans in which the question, history and answer are looked for."""
    calls = model_calls(trace)
    return [trace.main, *outermost_runs(trace), *calls[:1], *calls[-1:]]


def outermost_runs(trace: Trace) -> list[Node]:
    """There are several if one request ran, say, a router and then an agent."""
    return [node for node in trace.calls(Run) if not node.is_beneath(Run)]


def question(trace: Trace) -> Said | None:
    nodes = [trace.main, *model_calls(trace)[:1]]
    return next(filter(None, (_said(node, "input", "user", _QUESTION_KEYS) for node in nodes)), None)


def answer(trace: Trace) -> Said | None:
    nodes = [trace.main]
    if len(runs := outermost_runs(trace)) > 1:
        # A run with another question may be another turn on the same connection.
        asked = [(said := _said(run, "input", "user", _QUESTION_KEYS)) and said.text for run in runs]
        nodes = [run for run, text in zip(runs, asked, strict=True) if text == asked[0]][::-1]
    elif trace.outcome in ("success", None):  # Otherwise the user never got what the model last said.
        nodes += model_calls(trace)[-1:]
    return next(filter(None, (_said(node, "output", "assistant", _ANSWER_KEYS) for node in nodes)), None)


def _said(node: Node, side: str, role: str, keys: Sequence[str]) -> Said | None:
    messages: list[Message] = getattr(node.record, f"{side}_messages", None) or []
    if spoken := [each for each in messages if each["role"] == role and _is_speech(each)]:
        has_media = any(part["type"] in ("blob", "uri", "file") for part in spoken[-1]["parts"])
        return Said(text_of(spoken[-1]), node, has_media)
    value = getattr(node.record, side)
    if isinstance(value, dict):
        candidates = [value[key] for key in keys if key in value] or list(value.values())
        value = candidates[0] if len(value) == 1 or value.keys() & keys else None
    return Said(value, node) if isinstance(value, str) and value else None


def _is_speech(message: Message) -> bool:
    """Whether it holds text or media, and not only the tool calls or results that share these roles."""
    return any(part["type"] in ("text", "blob", "uri", "file") for part in message["parts"])


def history(trace: Trace) -> tuple[list[dict[str, str]], Node] | None:
    """What the user and the assistant said before the question, and the span that holds it."""
    found = None
    for node in (trace.main, *model_calls(trace)[:1]):
        messages: list[Message] = getattr(node.record, "input_messages", None) or []
        spoken = [each for each in messages if each["role"] in ("user", "assistant") and _is_speech(each)]
        if asked_at := [position for position, each in enumerate(spoken) if each["role"] == "user"]:
            earlier = [{"role": each["role"], "content": text_of(each)} for each in spoken[: asked_at[-1]]]
            found = earlier, node
            if earlier:
                break
    return found


def instructions(record: Record) -> str:
    """A model call's system instructions, whether they were sent apart or as messages."""
    parts = list(getattr(record, "system_instructions", None) or ())
    for message in getattr(record, "input_messages", None) or ():
        parts += message["parts"] if message["role"] in ("system", "developer") else ()
    return "\n".join(dict.fromkeys(map(_part_text, parts)))  # Some spans have them in both places.


def all_passages(record: Record) -> list[Passage]:
    passages: list[Passage] = []
    if isinstance(record, Dialogue):
        passages += [("system", _part_text(part)) for part in record.system_instructions or ()]
        passages += _from_messages([*(record.input_messages or ()), *(record.output_messages or ())])
    for field in record.annotations:
        if field in record.content_fields and field not in _MESSAGE_FIELDS:
            passages += _from_field(record, field, indent=2)
    return passages


def latest_passages(record: Record) -> list[Passage]:
    """What went in last, and what came out."""
    passages = [passage for field in ("query", "input", "output") for passage in _from_field(record, field)]
    if isinstance(record, Dialogue):
        # A tool's result is already shown at the tool.
        asked = [message for message in (record.input_messages or [])[-1:] if message["role"] != "tool"]
        return _from_messages([*asked, *(record.output_messages or ())]) or passages
    return passages


def _from_field(record: Record, field: str, indent: int | None = None) -> list[Passage]:
    if (value := getattr(record, field, None)) is None:
        return []
    labels = {"input": "arguments", "output": "result"} if isinstance(record, Tool) else {}
    return [(labels.get(field, field.replace("prompt_", "").partition("_")[0]), as_text(value, indent))]


def _from_messages(messages: Iterable[Mapping[str, Any]]) -> list[Passage]:
    return [
        ("" if number else str(message.get("role")), _part_text(part))
        for message in messages
        for number, part in enumerate(message.get("parts") or ())
    ]


def _part_text(part: Mapping[str, Any]) -> str:
    kind = part.get("type")
    if kind == "text":
        return as_text(part.get("content", ""))
    if kind == "tool_call":
        return f"→ {part.get('name')}({as_text(part.get('arguments', ''))})"
    if kind == "tool_call_response":
        return as_text(part.get("response"))
    return " ".join([f"({kind})", *(as_text(value) for name, value in part.items() if name != "type")])
