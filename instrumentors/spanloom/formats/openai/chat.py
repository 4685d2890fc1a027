"""Chat Completions, and the legacy completions API that shares its envelope."""

from __future__ import annotations

from functools import partial
from typing import Any

from spanloom.formats.members import Endpoint, Json, note_tool_calls, obj, objs, string, strings
from spanloom.formats.openai import common as shared
from spanloom.formats.openai.chat_stream import ChatAssembler
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message, Part
from spanloom_conventions.model.records import Inference


def _read_request(record: Inference, body: Json, content: bool) -> None:
    shared.read_parameters(record, body)
    if type(choices := body.get("n")) is int and choices != 1:
        record.choice_count = choices
    if "response_format" in body:
        record.output_type = shared.output_type(body["response_format"])
    if not content:
        return
    if "stop" in body:
        record.stop_sequences = strings(body["stop"])
    if tools := body.get("tools") or body.get("functions"):
        record.tool_definitions = shared.tool_definitions(tools)
    if "prompt" in body and (prompts := strings(body["prompt"])):
        record.input_messages = [messages.said("user", prompt) for prompt in prompts]
    else:
        record.input_messages = messages.history(body.get("messages"), _message)


def _message(given: Any, default_role: str = "user", reason: str | None = None) -> Message:
    item = obj(given)
    role, content = item.get("role"), item.get("content")
    role = string(role) or default_role
    if role in ("tool", "function"):
        parts = [messages.tool_result(string(item.get("tool_call_id")), shared.tool_output(content))]
    else:
        parts = _parts(item)
    return messages.message(role, parts, string(item.get("name")), reason)


def _parts(item: Json) -> list[Part]:
    parts = shared.content_parts(item.get("content"))
    if thought := string(item.get("reasoning_content")) or string(item.get("reasoning")):
        parts.insert(0, messages.reasoning(thought))
    if refusal := string(item.get("refusal")):
        parts.append(messages.text(refusal))
    if audio := obj(item.get("audio")):
        parts.append(messages.blob("audio", None, audio.get("data")))
        parts.extend(shared.content_parts(audio.get("transcript")))
    for call_id, call in _tool_calls(item):
        arguments = call.get("arguments", call.get("input"))
        parts.append(messages.tool_call(string(call_id), string(call.get("name")), arguments))
    return parts


def _tool_calls(item: Json) -> list[tuple[Any, Json]]:
    calls = [
        (call.get("id"), obj(call.get("function") or call.get("custom")))
        for call in objs(item.get("tool_calls"))
    ]
    if legacy := obj(item.get("function_call")):
        calls.append((None, legacy))
    return calls


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    shared.read_envelope(record, reply)
    reasons, outputs, calls = [], [], []
    for choice in objs(reply.get("choices")):
        reason = messages.finish_reason(choice.get("finish_reason"))
        reasons.append(reason)
        item = obj(choice.get("message")) or {"content": choice.get("text")}
        if item.get("tool_calls") or item.get("function_call"):
            calls += [(call_id, call.get("name")) for call_id, call in _tool_calls(item)]
        if content:
            outputs.append(_message(item, "assistant", reason))
    if reasons:
        record.finish_reasons = reasons
    if outputs:
        record.output_messages = outputs
    note_tool_calls(record, calls)


CHAT = Endpoint(partial(Inference, api_type="chat_completions"), _read_request, _read_reply, ChatAssembler)
COMPLETIONS = Endpoint(
    partial(Inference, operation="text_completion"), _read_request, _read_reply, ChatAssembler
)
