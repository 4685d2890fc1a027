"""The Interactions API, in which a conversation is a list of steps."""

from __future__ import annotations

from functools import partial
from typing import Any

from spanloom.formats import evidence, members
from spanloom.formats.gemini import contents
from spanloom.formats.gemini.generate import read_generation_config
from spanloom.formats.gemini.usage import read_interaction_usage
from spanloom.formats.members import Assembler, Endpoint, Json, member_table, obj, objs, string
from spanloom.formats.openai.common import tool_definitions
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message, Part
from spanloom_conventions.model.records import Inference
from spanloom_conventions.model.values import parsed

_PARAMETERS = member_table(
    previous_interaction_id="previous_response_id", service_tier="request_service_tier"
)
_REPLY = member_table(id="response_id", model="response_model", service_tier="response_service_tier")
_MEDIA = ("image", "audio", "video", "document")
_ROLES = dict.fromkeys(("user_input", "text", *_MEDIA), "user") | {
    "system_input": "system",
    "function_result": "tool",
}
_REASONS = {
    "completed": "stop",
    "requires_action": "tool_call",
    "incomplete": "length",
    "failed": "error",
    "cancelled": "cancelled",
}


def _read_request(record: Inference, body: Json, content: bool) -> None:
    members.copy_members(record, body, _PARAMETERS)
    read_generation_config(record, contents.camel_cased(body.get("generation_config")), content)
    if body.get("stream") is True:
        record.stream = True
    if content:
        record.system_instructions = _content(body.get("system_instruction")) or None
        record.input_messages = _history(body.get("input")) or None
        record.tool_definitions = tool_definitions(body.get("tools"))


def _items(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [content] if isinstance(content, dict) else objs(content)


def _history(given: Any) -> list[Message]:
    history: list[Message] = []
    for step in _items(given):
        role = "user" if step.get("role") == "user" else _ROLES.get(str(step.get("type")), "assistant")
        if not history or history[-1]["role"] != role:
            history.append(messages.message(role, []))
        history[-1]["parts"].extend(_parts(step))
    return history


def _content(content: Any) -> list[Part]:
    items = _items(content)
    return [part for item in items for part in _parts(item)] + evidence.citation_parts(_citations(items))


def _citations(items: list[Json]) -> list[Json]:
    return [citation for item in items for citation in objs(item.get("annotations"))]


def _parts(step: Json) -> list[Part]:
    """The parts of a step, or of one item of its content."""
    kind = string(step.get("type")) or "unknown"
    if kind == "text":
        return members.text_parts(step.get("text"))
    if kind in _MEDIA:
        return [
            contents.media(string(step.get("mime_type")), string(step.get("uri")), step.get("data"), kind)
        ]
    if kind == "thought":
        return [
            messages.reasoning(p["content"]) for p in _content(step.get("summary")) if p["type"] == "text"
        ]
    if kind == "function_call":
        return [messages.tool_call(string(step.get("id")), string(step.get("name")), step.get("arguments"))]
    if kind == "function_result":
        return [messages.tool_result(string(step.get("call_id")), _result(step.get("result")))]
    if kind.endswith("_call"):
        details = {"arguments": step.get("arguments")}
        return [messages.server_tool_call(string(step.get("id")), kind.removesuffix("_call"), details)]
    if kind.endswith("_result"):
        details = {"output": evidence.readable(_result(step.get("result")))}
        return [
            messages.server_tool_result(string(step.get("call_id")), kind.removesuffix("_result"), details)
        ]
    return _content(step["content"]) if "content" in step else [evidence.unknown_part("google", kind, step)]


def _result(result: Any) -> Any:
    is_content = any(item.get("type") in ("text", *_MEDIA) for item in objs(result))
    return members.joined_text(_content(result)) if is_content else result


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    members.copy_members(record, reply, _REPLY)
    status = string(reply.get("status"))
    if status == "failed":
        error = next(iter(objs(reply.get("errors"))), {})
        members.note_error(record, error.get("code"), error.get("message"))
    steps = [step for step in objs(reply.get("steps")) if str(step.get("type")) not in _ROLES]
    if status in ("queued", "in_progress"):
        record.background = True
    else:
        read_interaction_usage(record, reply.get("usage"))
    if not steps and status in (None, "queued", "in_progress"):
        return
    evidence.note_sources(
        record, [each for step in steps for each in _citations(objs(step.get("content")))], content
    )
    calls = [(step.get("id"), step.get("name")) for step in steps if step.get("type") == "function_call"]
    members.note_tool_calls(record, calls)
    reason = members.finish_reason(record, _REASONS.get(status or ""))
    members.note_finish_reasons(record, [reason])
    if content and steps:
        record.output_messages = [messages.message("assistant", _content(steps), None, reason)]


class _Assembler(Assembler):
    _interaction: Json = {}
    _steps: dict[str, tuple[Json, list[Json]]] = {}

    def add(self, events: list[Any]) -> None:
        for event in events:
            kind = event.get("event_type")
            if kind == "step.delta":
                delta = obj(event.get("delta"))
                if (self._content or "annotations" in delta) and (
                    step := self._steps.get(str(event.get("index")))
                ):
                    step[1].append(delta)
            elif kind == "step.start":
                self._steps[str(event.get("index"))] = obj(event.get("step")), []
            elif kind == "error":
                self._interaction |= {"status": "failed", "errors": [event.get("error")]}
            elif kind == "interaction.status_update":
                self._interaction |= {name: event[name] for name in ("status", "usage") if event.get(name)}
            else:
                self._interaction |= {name: v for name, v in obj(event.get("interaction")).items() if v}
                self.complete = self.complete or kind == "interaction.completed"

    def reply(self) -> Json:
        return {"steps": [_whole_step(*step) for step in self._steps.values()]} | self._interaction


def _whole_step(step: Json, deltas: list[Json]) -> Json:
    if step.get("type") == "model_output":
        return step | {"content": _joined([*objs(step.get("content")), *deltas])}
    if step.get("type") == "thought":
        return step | {
            "summary": _joined([*objs(step.get("summary")), *(obj(d.get("content")) for d in deltas)])
        }
    whole = dict(step)
    for delta in deltas:
        whole |= {name: delta[name] for name in ("arguments", "result") if name in delta}
    if text := "".join(string(delta.get("arguments")) or "" for delta in deltas):
        whole["arguments"] = parsed(text)
    return whole


def _joined(items: list[Json]) -> list[Json]:
    """Citations come in deltas of their own, between the pieces of a text."""
    pieces = [item | {"annotations": None} for item in items if item.get("type") in ("text", *_MEDIA)]
    return [*members.joined_pieces(pieces), {"type": "text", "annotations": _citations(items)}]


_new_record = partial(Inference, operation="generate_content")
INTERACTIONS = Endpoint(_new_record, _read_request, _read_reply, _Assembler)
INTERACTIONS_FETCH = Endpoint(_new_record, _read_request, _read_reply, _Assembler, is_fetch=True)
