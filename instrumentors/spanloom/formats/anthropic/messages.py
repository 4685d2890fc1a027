"""The Messages API, plain and streamed."""

from __future__ import annotations

from typing import Any

from spanloom.formats import evidence, members
from spanloom.formats.anthropic import blocks
from spanloom.formats.anthropic.usage import read_usage
from spanloom.formats.billing import note_units
from spanloom.formats.members import Assembler, Endpoint, Json, member_table, obj, objs, string
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import ToolDefinition
from spanloom_conventions.model.records import Inference
from spanloom_conventions.model.values import parsed

_PARAMETERS = member_table("temperature", "top_p", "top_k", "max_tokens", service_tier="request_service_tier")
_REPLY = member_table(id="response_id", model="response_model")
# By the type of a delta: its member that holds the piece, and the block's member that the pieces make.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("partial_json", "input"),
    "compaction_delta": ("content", "content"),
    "citations_delta": ("citation", "citations"),
}
_Pieces = dict[str, list[Any]]  # of one block, by member


def _read_request(record: Inference, body: Json, content: bool) -> None:
    members.copy_members(record, body, _PARAMETERS)
    if body.get("stream") is True:
        record.stream = True
    if "output_config" in body or "output_format" in body:
        config = obj(body.get("output_config"))
        record.reasoning_level = string(config.get("effort"))
        if obj(config.get("format") or body.get("output_format")).get("type") == "json_schema":
            record.output_type = "json"
    if content:
        record.stop_sequences = members.strings(body.get("stop_sequences"))
        record.system_instructions = blocks.parts(body.get("system")) or None
        record.input_messages = blocks.history(body.get("messages"))
        record.tool_definitions = [_definition(tool) for tool in objs(body.get("tools"))] or None


def _definition(tool: Json) -> ToolDefinition:
    kind = string(tool.get("type")) or "custom"
    name = string(tool.get("name")) or string(tool.get("mcp_server_name")) or kind
    description, schema = string(tool.get("description")), tool.get("input_schema")
    return messages.tool_definition(name, description, schema, "function" if kind == "custom" else kind)


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    members.copy_members(record, reply, _REPLY)
    read_usage(record, reply.get("usage"))
    if reply.get("container"):
        note_units(record, containers=1)  # billed by the hour
    if error := obj(reply.get("error")):
        members.note_error(record, error.get("type"), error.get("message"))
    if "content" not in reply:
        return
    items = objs(reply["content"])
    members.note_tool_calls(
        record, [(b.get("id"), b.get("name")) for b in items if b.get("type") == "tool_use"]
    )
    evidence.note_sources(record, blocks.sources(items), content)
    reason = members.finish_reason(record, reply.get("stop_reason"))
    members.note_finish_reasons(record, [reason])
    if content:
        record.output_messages = [messages.message("assistant", blocks.parts(items), None, reason)]


class _Assembler(Assembler):
    _message: Json = {}
    _usage: Json = {}
    _blocks: list[tuple[Json, _Pieces]] = []
    _pieces_at: dict[str, _Pieces] = {}

    def add(self, events: list[Any]) -> None:
        for event in events:
            kind = event.get("type")
            if kind == "content_block_delta":
                if type(delta := event.get("delta")) is dict and (self._content or "citation" in delta):
                    self._add_delta(str(event.get("index")), delta)
            elif kind == "content_block_start":
                pieces = self._pieces_at[str(event.get("index"))] = {}
                self._blocks.append((obj(event.get("content_block")), pieces))
            elif kind == "message_start":
                self._message = {"content": [], **obj(event.get("message"))}
                # The count of output that comes first is a placeholder.
                self._usage = {**obj(self._message.get("usage")), "output_tokens": None}
            elif kind == "message_delta":
                self._message |= obj(event.get("delta"))
                self._usage |= {name: n for name, n in obj(event.get("usage")).items() if n is not None}
                # Some readers stop here, where the reason and the last counts are.
                self.complete = bool(self._message.get("stop_reason") and self._usage.get("output_tokens"))
            elif kind == "message_stop":
                self.complete = True
            elif kind == "error":
                self._message["error"] = obj(event.get("error")) or {"type": None}

    def _add_delta(self, index: str, delta: Json) -> None:
        source, target = _DELTAS.get(str(delta.get("type")), ("", ""))
        if (piece := delta.get(source)) and (pieces := self._pieces_at.get(index)) is not None:
            pieces.setdefault(target, []).append(piece)

    def reply(self) -> Json:
        reply = self._message | {"usage": self._usage}
        if self._blocks:
            reply["content"] = [
                *objs(reply.get("content")),
                *(_whole_block(*block) for block in self._blocks),
            ]
        return reply


def _whole_block(block: Json, pieces: _Pieces) -> Json:
    whole = dict(block)
    for name, found in pieces.items():
        if name == "citations":
            whole[name] = objs(block.get(name)) + found
        else:
            text = "".join(piece for piece in (block.get(name), *found) if type(piece) is str)
            whole[name] = parsed(text) if name == "input" else text
    return whole


MESSAGES = Endpoint(Inference, _read_request, _read_reply, _Assembler)
