"""The Converse API, whose shape Amazon's Nova models also have behind InvokeModel."""

from __future__ import annotations

from typing import Any

import msgspec

from spanloom.formats import evidence, members
from spanloom.formats.billing import check_total, note_units
from spanloom.formats.members import Assembler, Endpoint, Json, count, member_table, obj, objs, string, total
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message, Part, ToolDefinition
from spanloom_conventions.model.records import Inference
from spanloom_conventions.model.values import parsed

_PARAMETERS = member_table(
    "temperature", topP="top_p", topK="top_k", maxTokens="max_tokens", max_new_tokens="max_tokens"
)
_MEDIA = ("image", "document", "video", "audio")
_SERVER_TOOL = "server_tool_use"


def model_named(model_id: object) -> str | None:
    """The ARN of a model, or of one of Amazon's own profiles, ends in the name that it is priced by."""
    start, _, name = (string(model_id) or "").rpartition("/")
    return name if start.endswith((":foundation-model", ":inference-profile")) else string(model_id)


def _read_request(record: Inference, body: Json, content: bool) -> None:
    config = obj(body.get("inferenceConfig"))
    members.copy_members(record, config, _PARAMETERS)
    output = obj(body.get("outputConfig"))
    record.output_type = "json" if output.get("textFormat") else None
    record.reasoning_level = string(output.get("effort"))
    record.request_service_tier = string(obj(body.get("serviceTier")).get("type"))
    note_units(record, guardrails=int(bool(body.get("guardrailConfig"))))
    if content:
        record.stop_sequences = members.strings(config.get("stopSequences"))
        record.system_instructions = _parts(body.get("system")) or None
        record.input_messages = messages.history(body.get("messages"), _message)
        tools = objs(obj(body.get("toolConfig")).get("tools"))
        record.tool_definitions = [_definition(tool) for tool in tools if "cachePoint" not in tool] or None


def _definition(tool: Json) -> ToolDefinition:
    spec = obj(tool.get("toolSpec") or tool.get("systemTool"))
    name, schema = string(spec.get("name")) or "", obj(spec.get("inputSchema")).get("json")
    kind = "function" if "toolSpec" in tool else name
    return messages.tool_definition(name, string(spec.get("description")), schema, kind)


def _message(given: Any) -> Message:
    item = obj(given)
    return members.history_message(item.get("role"), _parts(item.get("content")))


def _parts(content: Any) -> list[Part]:
    """A block has one member, whose name is its kind."""
    blocks = objs(content)
    parts = (_part(kind, value) for block in blocks for kind, value in block.items() if kind != "cachePoint")
    return [part for part in parts if part.get("content") != ""] + evidence.citation_parts(_citations(blocks))


def _part(kind: str, value: Any) -> Part:
    block = obj(value)
    if kind == "text":
        return messages.text(string(value) or "")
    if kind == "citationsContent":
        return messages.text(_text_in(block.get("content")))
    if kind == "reasoningContent":
        return messages.reasoning(string(obj(block.get("reasoningText")).get("text")) or "")
    call_id, name = string(block.get("toolUseId")), string(block.get("name"))
    if kind == "toolUse" and block.get("type") == _SERVER_TOOL:
        return messages.server_tool_call(call_id, name or "", {"arguments": block.get("input")})
    if kind == "toolUse":
        return messages.tool_call(call_id, name, block.get("input") or None)
    if kind == "toolResult":
        results = objs(block.get("content"))
        is_data = len(results) == 1 and "json" in results[0]
        result = results[0]["json"] if is_data else members.joined_text(_parts(results))
        return messages.tool_result(call_id, result)
    source = obj(block.get("source")) if kind in _MEDIA else {}
    if uri := string(obj(source.get("s3Location")).get("uri")):
        return messages.media(kind, uri)
    if "bytes" in source:
        subtype = None if kind == "document" else string(block.get("format"))
        return messages.blob(kind, subtype and f"{kind}/{subtype}", source["bytes"])
    return evidence.unknown_part("bedrock", kind, value)


def _text_in(blocks: Any) -> str:
    return "".join(string(block.get("text")) or "" for block in objs(blocks))


def _citations(blocks: list[Json]) -> list[Json]:
    return [each for block in blocks for each in objs(obj(block.get("citationsContent")).get("citations"))]


def read_usage(record: Inference, usage: Json) -> None:
    """The input leaves out cached tokens. InvokeModel's names for the counts end in `TokenCount`."""
    uncached, output, read, written = (
        usage.get(f"{name}Tokens", usage.get(f"{name}TokenCount"))
        for name in ("input", "output", "cacheReadInput", "cacheWriteInput")
    )
    if total(uncached, output):
        record.input_tokens, record.output_tokens = total(uncached, read, written), total(output)
        record.cache_read_tokens, record.cache_write_tokens = count(read), count(written)
        hour_long = [
            each.get("inputTokens") for each in objs(usage.get("cacheDetails")) if each.get("ttl") == "1h"
        ]
        note_units(record, cache_write_1h_tokens=total(*hour_long))
        if usage.get("totalTokens") != total(uncached, output):
            check_total(record, usage.get("totalTokens"))


def read_terms(record: Inference, tier: Any, latency: Any) -> None:
    record.response_service_tier = string(tier) or record.response_service_tier
    if string(latency) not in (None, "standard"):
        record.price_terms = {"speed": latency}


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    read_usage(record, obj(reply.get("usage")))
    read_terms(
        record, obj(reply.get("serviceTier")).get("type"), obj(reply.get("performanceConfig")).get("latency")
    )
    record.response_model = model_named(
        obj(obj(reply.get("trace")).get("promptRouter")).get("invokedModelId")
    )
    if error := obj(reply.get("error")):
        members.note_error(record, error.get("type"), error.get("message"))
    blocks = objs(obj(obj(reply.get("output")).get("message")).get("content"))
    uses = [use for block in blocks if (use := obj(block.get("toolUse")))]
    calls = [(use.get("toolUseId"), use.get("name")) for use in uses if use.get("type") != _SERVER_TOOL]
    members.note_tool_calls(record, calls)
    note_units(record, server_tools=len(uses) - len(calls))
    sources = (
        each | obj(obj(each.get("location")).get("web")) | {"text": _text_in(each.get("sourceContent"))}
        for each in _citations(blocks)
    )
    evidence.note_sources(record, sources, content)
    reason = members.finish_reason(record, reply.get("stopReason"))
    members.note_finish_reasons(record, [reason])
    if content:
        record.output_messages = [messages.message("assistant", _parts(blocks), None, reason)]


class _Assembler(Assembler):
    _envelope: Json = {}
    _blocks: dict[str, tuple[Json, list[Json]]] = {}  # by index: its start, and its deltas

    def add(self, events: list[Any]) -> None:
        for event in events:
            if piece := obj(event.get("contentBlockDelta") or event.get("contentBlockStart")):
                start, deltas = self._blocks.setdefault(str(piece.get("contentBlockIndex")), ({}, []))
                start |= obj(piece.get("start"))
                if (delta := obj(piece.get("delta"))) and (self._content or "citation" in delta):
                    deltas.append(delta)
            else:
                self._envelope |= obj(event.get("messageStop")) | obj(event.get("metadata"))
                self._envelope["error"] = event.get("error") or self._envelope.get("error")
                self.complete = self.complete or "metadata" in event

    def reply(self) -> Json:
        blocks = [_whole_block(*block) for block in self._blocks.values()]
        return self._envelope | {"output": {"message": {"content": blocks}}}


def _whole_block(start: Json, deltas: list[Json]) -> Json:
    def pieces(kind: str) -> list[Json]:
        return [obj(delta[kind]) for delta in deltas if kind in delta]

    if "toolUse" in start:
        arguments = "".join(string(piece.get("input")) or "" for piece in pieces("toolUse"))
        return {"toolUse": obj(start["toolUse"]) | {"input": parsed(arguments)}}
    if "toolResult" in start:
        results = [each for delta in deltas for each in objs(delta.get("toolResult"))]
        return {"toolResult": obj(start["toolResult"]) | {"content": results}}
    if thoughts := pieces("reasoningContent"):
        return {"reasoningContent": {"reasoningText": {"text": _text_in(thoughts)}}}
    if citations := pieces("citation"):
        return {"citationsContent": {"content": [{"text": _text_in(deltas)}], "citations": citations}}
    return start or {"text": _text_in(deltas)}


CONVERSE = Endpoint(Inference, _read_request, _read_reply, _Assembler)
CONVERSE_STREAM = msgspec.structs.replace(
    CONVERSE, new_record=lambda **fields: Inference(stream=True, **fields)
)
