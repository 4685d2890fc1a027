"""Ollama's own API. A stream is lines of JSON, each like a plain reply, and the last has the counts."""

from __future__ import annotations

from functools import partial
from typing import Any

import msgspec

from spanloom.formats import members
from spanloom.formats.members import (
    SAMPLING,
    Assembler,
    Endpoint,
    Json,
    count,
    member_table,
    obj,
    objs,
    string,
    strings,
)
from spanloom.formats.openai.common import tool_calls, tool_definitions
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message
from spanloom_conventions.model.records import Inference

_OPTIONS = member_table(*SAMPLING)


def _read_request(record: Inference, body: Json, content: bool) -> None:
    options = obj(body.get("options"))
    members.copy_members(record, options, _OPTIONS)
    record.max_tokens = count(options.get("num_predict"))  # A negative one means no limit.
    record.stream = body.get("stream") is not False or None
    record.output_type = "json" if body.get("format") else None
    record.reasoning_level = string(body.get("think"))
    if content:
        record.stop_sequences = strings(options.get("stop"))
        record.tool_definitions = tool_definitions(body.get("tools"))
        record.system_instructions = members.text_parts(body.get("system")) or None
        prompt = {"content": body.get("prompt"), "images": body.get("images")}
        record.input_messages = messages.history(body.get("messages", [prompt]), _message)


def _message(given: Any, default_role: str = "user", reason: str | None = None) -> Message:
    item = obj(given)
    role = string(item.get("role")) or default_role
    if role == "tool":
        result = messages.tool_result(string(item.get("tool_call_id")), item.get("content"))
        return messages.message(role, [result], string(item.get("tool_name")))
    parts = [messages.reasoning(thought)] if (thought := string(item.get("thinking"))) else []
    parts += members.text_parts(item.get("content"))
    parts += [messages.blob("image", None, image) for image in strings(item.get("images")) or ()]
    parts += [messages.tool_call(*call) for call in tool_calls(item)]
    return messages.message(role, parts, None, reason)


def _message_in(reply: Json) -> Json:
    return obj(reply.get("message")) or {"content": reply.get("response"), "thinking": reply.get("thinking")}


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    record.response_model = string(reply.get("model"))
    record.input_tokens = count(reply.get("prompt_eval_count"))
    record.output_tokens = count(reply.get("eval_count"))
    if record.output_tokens and not record.input_tokens:
        record.cost_partial = True  # A prompt that is wholly cached may not be counted.
    if error := reply.get("error"):
        members.note_error(record, None, error)
    item, reason = _message_in(reply), members.finish_reason(record, reply.get("done_reason"))
    calls = tool_calls(item)
    members.note_tool_calls(record, calls)
    reason = "tool_call" if calls and reason == "stop" else reason
    members.note_finish_reasons(record, [reason])
    if content:
        record.output_messages = [_message(item, "assistant", reason)]


class _Assembler(Assembler):
    _envelope: Json = {}
    _texts: dict[str, list[str]] = {}
    _calls: list[Json] = []

    def add(self, events: list[Any]) -> None:
        for event in events:
            self._envelope |= event
            item = _message_in(event)
            self._calls += objs(item.get("tool_calls"))
            for name in ("content", "thinking") if self._content else ():
                self._texts.setdefault(name, []).append(string(item.get(name)) or "")
        self.complete = self._envelope.get("done") is True

    def reply(self) -> Json:
        texts = {name: "".join(pieces) for name, pieces in self._texts.items()}
        return self._envelope | {"message": {**texts, "tool_calls": self._calls}}


CHAT = Endpoint(Inference, _read_request, _read_reply, _Assembler, streams_lines=True)
GENERATE = msgspec.structs.replace(CHAT, new_record=partial(Inference, operation="text_completion"))
