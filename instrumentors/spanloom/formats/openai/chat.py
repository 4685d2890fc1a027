"""Chat Completions, and the legacy completions API that shares its envelope."""

from __future__ import annotations

from functools import partial
from typing import Any

from spanloom.formats import evidence, members
from spanloom.formats.billing import note_units
from spanloom.formats.members import Endpoint, Json, obj, objs, string, strings
from spanloom.formats.openai import common
from spanloom.formats.openai.chat_stream import SOURCE_LISTS, THOUGHTS, ChatAssembler
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message, Part
from spanloom_conventions.model.records import Inference
from spanloom_conventions.model.values import parsed


def _read_request(record: Inference, body: Json, content: bool) -> None:
    common.read_parameters(record, body)
    if type(choices := body.get("n")) is int and choices != 1:
        record.choice_count = choices
    if "response_format" in body:
        record.output_type = common.output_type(body["response_format"])
    if "web_search_options" in body:
        note_units(record, search_requests=1)  # The fee depends on options that the price list lacks.
    if not content:
        return
    if "stop" in body:
        record.stop_sequences = strings(body["stop"])
    if tools := body.get("tools") or body.get("functions"):
        record.tool_definitions = common.tool_definitions(tools)
    if "prompt" in body and (prompts := strings(body["prompt"])):
        record.input_messages = [messages.said("user", prompt) for prompt in prompts]
    else:
        record.input_messages = messages.history(body.get("messages"), _message)


def _message(given: Any, default_role: str = "user", reason: str | None = None) -> Message:
    item = obj(given)
    role, content = item.get("role"), item.get("content")
    role = string(role) or default_role
    if role in ("tool", "function"):
        parts = [messages.tool_result(string(item.get("tool_call_id")), common.tool_output(content))]
    else:
        parts = _parts(item)
    return messages.message(role, parts, string(item.get("name")), reason)


def _parts(item: Json) -> list[Part]:
    parts = common.content_parts(item.get("content"))
    if thought := _thought(item):
        parts.insert(0, messages.reasoning(thought))
    if refusal := string(item.get("refusal")):
        parts.append(messages.text(refusal))
    if audio := obj(item.get("audio")):
        if audio.get("data") or audio.get("id"):
            parts.append(messages.blob("audio", None, string(audio.get("data"))))
        parts.extend(common.content_parts(audio.get("transcript")))
    if images := item.get("images"):
        parts.extend(common.content_parts(images))
    for tool in objs(item.get("executed_tools")):
        name = string(tool.get("type")) or "unknown"
        parts.append(messages.server_tool_call(None, name, {"arguments": parsed(tool.get("arguments"))}))
        parts.append(messages.server_tool_result(None, name, {"output": tool.get("output")}))
    for call_id, tool_name, arguments in common.tool_calls(item):
        parts.append(messages.tool_call(call_id, tool_name, arguments or None))
    return parts + evidence.citation_parts(_citations(item))


def _thought(item: Json) -> str:
    for name in THOUGHTS:
        if name in item and (thought := string(item[name])):
            return thought
    details = objs(item.get("reasoning_details"))
    return "".join(string(each.get("text")) or string(each.get("summary")) or "" for each in details)


def _citations(item: Json) -> list[Json]:
    """OpenAI's annotations, and the citations of Azure's search over the customer's data."""
    return objs(item.get("annotations")) + objs(obj(item.get("context")).get("citations"))


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    common.read_envelope(record, reply)
    reasons, outputs, calls = [], [], []
    for choice in objs(reply.get("choices")):
        if error := choice.get("error"):
            common.read_error(record, error)
        reason = members.finish_reason(record, choice.get("finish_reason"))
        reasons.append(reason)
        item = obj(choice.get("message")) or {"content": choice.get("text")}
        if item.get("tool_calls") or item.get("function_call"):
            calls += common.tool_calls(item)
        if item.get("annotations") or item.get("context") or item.get("executed_tools"):
            _read_sources(record, item, content)
        if content:
            outputs.append(_message(item, "assistant", reason))
    for name in SOURCE_LISTS:
        if type(listed := reply.get(name)) is list:
            sources = [{"url": each} if isinstance(each, str) else obj(each) for each in listed]
            evidence.note_sources(record, sources, content)
    members.note_finish_reasons(record, reasons)
    if outputs:
        record.output_messages = outputs
    members.note_tool_calls(record, calls)


def _read_sources(record: Inference, item: Json, content: bool) -> None:
    tools = objs(item.get("executed_tools"))
    note_units(record, server_tools=len(tools))
    found = [each for tool in tools for each in objs(obj(tool.get("search_results")).get("results"))]
    cited = [obj(each.get("url_citation")) or each for each in _citations(item)]
    evidence.note_sources(record, found + cited, content)


CHAT = Endpoint(partial(Inference, api_type="chat_completions"), _read_request, _read_reply, ChatAssembler)
COMPLETIONS = Endpoint(
    partial(Inference, operation="text_completion"), _read_request, _read_reply, ChatAssembler
)
