"""The Messages API, plain and streamed."""

from __future__ import annotations

from typing import Any, ClassVar

from spanloom.formats import members as wire
from spanloom.formats.anthropic import blocks
from spanloom.formats.members import NUMBER, Endpoint, Json, Members, count, obj, objs, string, total
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import ToolDefinition
from spanloom_conventions.model.records import Inference
from spanloom_conventions.model.values import parsed

# An allow-list, because a request can also carry the credentials of an MCP server.
_PARAMETERS: Members = {
    "temperature": ("temperature", NUMBER),
    "top_p": ("top_p", NUMBER),
    "top_k": ("top_k", (int,)),
    "max_tokens": ("max_tokens", (int,)),
    "service_tier": ("request_service_tier", (str,)),
}
_REPLY: Members = {"id": ("response_id", (str,)), "model": ("response_model", (str,))}
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# By the type of a delta: its member that holds the piece, and the block's member that the pieces make.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("partial_json", "input"),
    "compaction_delta": ("content", "content"),
}


def _read_request(record: Inference, body: Json, content: bool) -> None:
    wire.copy_members(record, body, _PARAMETERS)
    if body.get("stream") is True:
        record.stream = True
    if "output_config" in body or "output_format" in body:
        config = obj(body.get("output_config"))
        record.reasoning_level = string(config.get("effort"))
        if obj(config.get("format") or body.get("output_format")).get("type") == "json_schema":
            record.output_type = "json"
    if content:
        record.stop_sequences = wire.strings(body.get("stop_sequences"))
        record.system_instructions = blocks.parts(body.get("system")) or None
        record.input_messages = blocks.history(body.get("messages"))
        record.tool_definitions = [_definition(tool) for tool in objs(body.get("tools"))] or None


def _definition(tool: Json) -> ToolDefinition:
    kind = string(tool.get("type")) or "custom"
    name = string(tool.get("name")) or string(tool.get("mcp_server_name")) or kind
    description, schema = string(tool.get("description")), tool.get("input_schema")
    return messages.tool_definition(name, description, schema, "function" if kind == "custom" else kind)


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    wire.copy_members(record, reply, _REPLY)
    _read_usage(record, obj(reply.get("usage")))
    if error := obj(reply.get("error")):
        wire.note_error(record, error.get("type"), error.get("message"))
    if "content" not in reply:
        return
    items = objs(reply["content"])
    wire.note_tool_calls(record, [(b.get("id"), b.get("name")) for b in items if b.get("type") == "tool_use"])
    reason = messages.finish_reason(reply.get("stop_reason"))
    record.finish_reasons = [reason]
    if content:
        record.output_messages = [messages.message("assistant", blocks.parts(items), None, reason)]


def _read_usage(record: Inference, usage: Json) -> None:
    if tier := string(usage.get("service_tier")):
        record.response_service_tier = tier
    if iterations := usage.get("iterations"):
        # Compaction and fallback are billed, and are not in the outer figures. An advisor is another model.
        passes = [item for item in objs(iterations) if item.get("type") != "advisor_message"] or [usage]
        usage = usage | {name: total(*[item.get(name) for item in passes]) for name in _COUNTS}
    fresh, output, read, written = map(usage.get, _COUNTS)
    if read := read and total(read):
        record.cache_read_tokens = read
    if written := written and total(written):
        record.cache_write_tokens = written
    record.input_tokens, record.output_tokens = total(fresh, read or None, written or None), total(output)
    if details := usage.get("output_tokens_details"):
        record.reasoning_tokens = count(obj(details).get("thinking_tokens"))


class _Assembler:
    event_type: ClassVar[Any] = dict

    def __init__(self, content: bool) -> None:
        self.complete = False
        self._content = content
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: list[tuple[Json, dict[str, list[str]]]] = []
        self._pieces_at: dict[str, dict[str, list[str]]] = {}

    def add(self, events: list[Any]) -> None:
        for event in events:
            kind = event.get("type")
            if kind == "content_block_delta":
                if self._content and type(delta := event.get("delta")) is dict:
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
            elif kind == "message_stop":
                self.complete = True
            elif kind == "error":
                self._message["error"] = obj(event.get("error")) or {"type": None}

    def _add_delta(self, index: str, delta: Json) -> None:
        members, pieces = _DELTAS.get(str(delta.get("type"))), self._pieces_at.get(index)
        if (
            members is not None
            and pieces is not None
            and type(piece := delta.get(members[0])) is str
            and piece
        ):
            pieces.setdefault(members[1], []).append(piece)

    def reply(self) -> Json:
        reply = self._message | {"usage": self._usage}
        if self._blocks:
            reply["content"] = [*objs(reply.get("content")), *(_whole(*block) for block in self._blocks)]
        return reply


def _whole(block: Json, pieces: dict[str, list[str]]) -> Json:
    whole = block | {name: (string(block.get(name)) or "") + "".join(texts) for name, texts in pieces.items()}
    if "input" in pieces:
        whole["input"] = parsed(whole["input"])
    return whole


MESSAGES = Endpoint(Inference, _read_request, _read_reply, _Assembler)
