"""OpenAI's Responses format, which the Agents SDK also uses for every other model."""

from __future__ import annotations

from functools import partial
from typing import Any, TypedDict

from spanloom.formats import evidence, members
from spanloom.formats.billing import note_units
from spanloom.formats.members import Assembler, Endpoint, Json, count, obj, objs, string
from spanloom.formats.openai import common, items
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Inference
from spanloom_conventions.model.values import plain

FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_UNFINISHED = ("queued", "in_progress")
# By the type of an event: the member of its item that the pieces make.
_DELTAS = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "content",
    "response.reasoning_text.delta": "content",
    "response.reasoning_summary_text.delta": "summary",
    "response.function_call_arguments.delta": "arguments",
    "response.mcp_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
    "response.code_interpreter_call_code.delta": "code",
}


def _read_request(record: Inference, body: Json, content: bool) -> None:
    common.read_parameters(record, body)
    if reasoning := body.get("reasoning"):
        record.reasoning_level = string(obj(reasoning).get("effort"))
    if text := body.get("text"):
        record.output_type = common.output_type(obj(text).get("format"))
    if conversation := body.get("conversation"):
        record.conversation_id = string(conversation) or string(obj(conversation).get("id"))
    if prompt := body.get("prompt"):
        record.prompt_name = string(obj(prompt).get("id"))
        record.prompt_version = string(obj(prompt).get("version"))
        if content and (variables := obj(obj(prompt).get("variables"))):
            record.prompt_variables = plain(variables)
    if not content:
        return
    record.system_instructions = common.content_parts(body.get("instructions")) or None
    record.tool_definitions = common.tool_definitions(body.get("tools"))
    record.input_messages = items.history(body.get("input"))


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    output, status = objs(reply.get("output")), reply.get("status")
    # Counts in an unfinished reply are placeholders.
    common.read_envelope(record, reply | {"usage": None} if status in _UNFINISHED else reply)
    if reply.get("background") is True:
        record.background = True
    calls = [(item.get("call_id"), items.name_of(item)) for item in output if items.is_client_call(item)]
    members.note_tool_calls(record, calls)
    _read_server_tools(record, output, obj(reply.get("tool_usage")), content)
    if status == "queued" or (not output and (not status or (record.background and status in _UNFINISHED))):
        return
    stated = obj(reply.get("incomplete_details")).get("reason") or (status == "cancelled" and status)
    if status == "completed":
        stated = "tool_call" if calls else "stop"
    reason = members.finish_reason(record, stated)
    members.note_finish_reasons(record, [reason])
    if content and output:
        parts = [part for item in output for part in items.parts(item)]
        record.output_messages = [messages.message("assistant", parts, None, reason)]


def _read_server_tools(record: Inference, output: list[Json], usage: Json, content: bool) -> None:
    """Record the fees of the server's tools, and the documents that they found."""
    evidence.note_sources(record, [source for item in output for source in items.sources(item)], content)
    fees = [unit for item in output if (unit := items.fee_of(item))]
    note_units(record, **{unit: fees.count(unit) for unit in fees})
    if usage:
        note_units(record, web_searches=count(obj(usage.get("web_search")).get("num_requests")))


class _Event(TypedDict, total=False):
    type: Any
    delta: Any
    output_index: Any
    item: Any
    response: Any
    error: Any
    code: Any
    message: Any


class _Assembler(Assembler):
    """The final event holds the whole reply. Fragments matter only if it never comes."""

    event_type = _Event

    _response: Json = {}
    _items: dict[int, Json] = {}
    _pieces: dict[int, dict[str, list[str]]] = {}  # of each unfinished item, by member
    _latest: int = -1

    def add(self, events: list[Any]) -> None:
        for event in events:
            kind, index = event.get("type"), event.get("output_index")
            if type(index) is not int:
                index = self._latest + (kind == "response.output_item.added")
            if "delta" in event:
                if self._content and (member := _DELTAS.get(str(kind))) and type(event["delta"]) is str:
                    self._pieces.setdefault(index, {}).setdefault(member, []).append(event["delta"])
            elif kind in ("response.output_item.added", "response.output_item.done"):
                self._items[index], self._latest = obj(event.get("item")), index
                self._pieces.pop(index, None)
            elif kind == "error":
                self._response = self._response | {"error": event.get("error") or event}
            elif "response" in event:
                self._response = obj(event["response"])
                self.complete = kind in FINAL_EVENTS

    def reply(self) -> Json:
        if self._response.get("output") and self.complete:
            return self._response
        output = dict(self._items)
        for index, pieces in self._pieces.items():
            output[index] = output.get(index, {}) | {name: "".join(texts) for name, texts in pieces.items()}
        return self._response | {"output": [item for _, item in sorted(output.items())]}


def _read_compaction(record: Inference, reply: Json, content: bool) -> None:
    """The reply repeats the user's messages, and adds an encrypted summary."""
    made = [item for item in objs(reply.get("output")) if item.get("role") in (None, "assistant")]
    _read_reply(record, reply | {"output": made, "status": "completed"}, content)


_new_record = partial(Inference, api_type="responses")
RESPONSES = Endpoint(_new_record, _read_request, _read_reply, _Assembler)
RESPONSES_FETCH = Endpoint(_new_record, _read_request, _read_reply, _Assembler, is_fetch=True)
COMPACT = Endpoint(_new_record, _read_request, _read_compaction)
