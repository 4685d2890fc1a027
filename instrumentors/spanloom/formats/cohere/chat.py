"""Cohere's chat. Version 1 is converted to the shape of version 2, so one reader serves both."""

from __future__ import annotations

from typing import Any

from spanloom.formats import evidence, members
from spanloom.formats.billing import read_billed_units
from spanloom.formats.members import Assembler, Endpoint, Json, member_table, obj, objs, string, total
from spanloom.formats.openai.common import content_parts, output_type, tool_calls
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Document, Message, ToolDefinition
from spanloom_conventions.model.records import Inference

_PARAMETERS = member_table(
    "temperature",
    "frequency_penalty",
    "presence_penalty",
    "max_tokens",
    "seed",
    "conversation_id",
    p="top_p",
    k="top_k",
)
_REASONS = {"error_toxic": "content_filter", "error_limit": "length", "timeout": "error"}
_V1_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_V1_ROLES = {"USER": "user", "CHATBOT": "assistant", "SYSTEM": "system", "TOOL": "tool"}


def _read_request(record: Inference, body: Json, content: bool) -> None:
    members.copy_members(record, body, _PARAMETERS)
    if response_format := body.get("response_format"):
        record.output_type = output_type(response_format)
    if body.get("stream") is True:
        record.stream = True
    if isinstance(given := body.get("documents"), list):
        prefix = "doc:" if "messages" in body else "doc_"  # Cohere numbers the documents that have no id.
        record.documents = [
            _document(f"{prefix}{at}", each, content) for at, each in enumerate(given)
        ] or None
    if content:
        record.stop_sequences = members.strings(body.get("stop_sequences"))
        record.system_instructions = members.text_parts(body.get("preamble")) or None
        record.tool_definitions = [_definition(tool) for tool in objs(body.get("tools"))] or None
        items = body["messages"] if "messages" in body else _history_from_v1(body)
        record.input_messages = messages.history(items, _message)


def _document(default_id: str, given: Any, content: bool) -> Document:
    known_as = string(obj(given).get("id")) or default_id
    if not content:
        return messages.document(known_as)
    data = obj(given).get("data", given)
    fields = {"text": data} if isinstance(data, str) else obj(data)
    body = next((name for name in ("text", "snippet", "content") if string(fields.get(name))), "")
    rest = {name: value for name, value in fields.items() if name not in ("id", body)}
    return messages.document(known_as, content=string(fields.get(body)), metadata=rest)


def _definition(tool: Json) -> ToolDefinition:
    tool = obj(tool.get("function")) or tool
    schema = tool.get("parameters") or _schema_from_v1(obj(tool.get("parameter_definitions")))
    return messages.tool_definition(string(tool.get("name")) or "", string(tool.get("description")), schema)


def _schema_from_v1(parameters: Json) -> Json | None:
    """Version 1 lists parameters with Python's names for their types."""
    properties = {}
    for name, given in parameters.items():
        kind = _V1_TYPES.get(str(obj(given).get("type")).partition("[")[0].lower())
        described = {"type": kind, "description": string(obj(given).get("description"))}
        properties[name] = {member: value for member, value in described.items() if value}
    required = [name for name, given in parameters.items() if obj(given).get("required")]
    return {"type": "object", "properties": properties, "required": required} if properties else None


def _message(given: Any, default_role: str = "user", reason: str | None = None) -> Message:
    item = obj(given)
    role = string(item.get("role")) or default_role
    if role == "tool":
        result = item["outputs"] if "outputs" in item else _tool_output(item.get("content"))
        return messages.message(role, [messages.tool_result(string(item.get("tool_call_id")), result)])
    parts = content_parts(item.get("content"), "cohere")
    if plan := string(item.get("tool_plan")):
        parts.insert(0, messages.reasoning(plan))
    parts += [messages.tool_call(*call) for call in tool_calls(item)]
    return messages.message(role, parts + evidence.citation_parts(item.get("citations")), None, reason)


def _tool_output(content: Any) -> Any:
    documents = [block["document"] for block in objs(content) if "document" in block]
    return documents or members.joined_text(content_parts(content, "cohere"))


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    record.response_id = string(reply.get("id"))
    read_billed_units(record, reply.get("usage"))
    # Cached tokens can be those of the template, which are not among the billed ones.
    cached = total(obj(reply.get("usage")).get("cached_tokens"))
    record.cache_read_tokens = cached if cached and cached <= (record.input_tokens or 0) else None
    stated = string(reply.get("finish_reason"))
    if stated in ("ERROR", "TIMEOUT"):
        members.note_error(record, stated, reply.get("error"))
    item = obj(reply.get("message"))
    if not (item or stated):
        return
    if item.get("tool_calls"):
        members.note_tool_calls(record, tool_calls(item))
    reason = members.finish_reason(record, stated)
    reason = "tool_call" if record.tool_call_ids and reason == "stop" else _REASONS.get(reason, reason)
    members.note_finish_reasons(record, [reason])
    if content:
        record.output_messages = [_message(item, "assistant", reason)]


def _history_from_v1(body: Json) -> list[Json]:
    latest = {"role": "USER", "message": body.get("message")}
    results = {"role": "TOOL", "tool_results": body.get("tool_results")}
    items = []
    for turn in (*objs(body.get("chat_history")), latest, results):
        role = _V1_ROLES.get(str(turn.get("role")).upper(), "user")
        if role == "tool":
            items += [{"role": role, "outputs": r.get("outputs")} for r in objs(turn.get("tool_results"))]
        elif turn.get("message") or turn.get("tool_calls"):
            items.append(_message_from_v1(role, turn.get("message"), turn.get("tool_calls")))
    return items


def _message_from_v1(role: str, text: Any, calls: Any) -> Json:
    functions = [{"name": call.get("name"), "arguments": call.get("parameters")} for call in objs(calls)]
    return {"role": role, "content": text, "tool_calls": [{"function": function} for function in functions]}


def _read_reply_v1(record: Inference, reply: Json, content: bool) -> None:
    shaped = reply | {
        "id": reply.get("response_id") or reply.get("generation_id"),
        "usage": reply.get("meta"),
    }
    if reply.get("text") or reply.get("tool_calls"):
        message = _message_from_v1("assistant", reply.get("text"), reply.get("tool_calls"))
        shaped["message"] = message | {"citations": reply.get("citations")}
    # Documents from connectors are known by id, as in the citations, and not by URL.
    evidence.note_sources(record, [each | {"url": None} for each in objs(reply.get("documents"))], content)
    _read_reply(record, shaped, content)


class _AssemblerV1(Assembler):
    """The last event holds the whole reply. Fragments matter only if it never comes."""

    _reply: Json = {}
    _texts: list[str] = []

    def add(self, events: list[Any]) -> None:
        for event in events:
            kind = event.get("event_type")
            if kind == "text-generation":
                if self._content or not self._texts:
                    self._texts.append(string(event.get("text")) or "")
            elif kind in ("stream-start", "tool-calls-generation", "stream-end"):
                self._reply |= obj(event.get("response")) | event
                self.complete = self.complete or kind == "stream-end"

    def reply(self) -> Json:
        return {"text": "".join(self._texts)} | self._reply


class _AssemblerV2(Assembler):
    _reply: Json = {}
    _calls: dict[str, Json] = {}
    _citations: list[Json] = []
    _pieces: dict[tuple[str, str], list[str]] = {}  # by member and index

    def add(self, events: list[Any]) -> None:
        for event in events:
            kind = event.get("type")
            if kind == "message-start":
                self._reply["id"] = event.get("id")
            elif kind == "message-end":
                self._reply |= obj(event.get("delta"))
                self.complete = True
            elif self._content or kind == "tool-call-start":
                self._add_delta(str(event.get("index")), obj(obj(event.get("delta")).get("message")))

    def _add_delta(self, index: str, delta: Json) -> None:
        if call := obj(delta.get("tool_calls")):
            self._calls.setdefault(index, call)
        if citation := obj(delta.get("citations")):
            self._citations.append(citation)
        found = delta | obj(delta.get("content")) | obj(call.get("function"))
        for member in ("text", "thinking", "tool_plan", "arguments"):
            if piece := string(found.get(member)):
                self._pieces.setdefault((member, index), []).append(piece)

    def reply(self) -> Json:
        if not (self._reply or self._pieces):
            return {}
        whole = {key: "".join(pieces) for key, pieces in self._pieces.items()}
        message = {
            "citations": self._citations,
            "tool_plan": "".join(text for (member, _), text in whole.items() if member == "tool_plan"),
            "content": [
                {"type": member, member: text}
                for (member, _), text in whole.items()
                if member in ("text", "thinking")
            ],
            "tool_calls": [
                call
                | {"function": obj(call.get("function")) | {"arguments": whole.get(("arguments", index))}}
                for index, call in self._calls.items()
            ],
        }
        return self._reply | {"message": message}


CHAT_V1 = Endpoint(Inference, _read_request, _read_reply_v1, _AssemblerV1, streams_lines=True)
CHAT_V2 = Endpoint(Inference, _read_request, _read_reply, _AssemblerV2)
