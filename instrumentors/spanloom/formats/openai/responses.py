"""OpenAI's Responses format, which the Agents SDK also uses for every other model."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar, TypedDict

from spanloom.formats import evidence
from spanloom.formats.billing import note_units
from spanloom.formats.members import (
    Endpoint,
    Json,
    count,
    finish_reason,
    note_finish_reasons,
    note_tool_calls,
    obj,
    objs,
    string,
)
from spanloom.formats.openai import common as shared
from spanloom.formats.openai import items as output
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
    shared.read_parameters(record, body)
    if reasoning := body.get("reasoning"):
        record.reasoning_level = string(obj(reasoning).get("effort"))
    if text := body.get("text"):
        record.output_type = shared.output_type(obj(text).get("format"))
    if conversation := body.get("conversation"):
        record.conversation_id = string(conversation) or string(obj(conversation).get("id"))
    if prompt := body.get("prompt"):
        record.prompt_name = string(obj(prompt).get("id"))
        record.prompt_version = string(obj(prompt).get("version"))
        if content and (variables := obj(obj(prompt).get("variables"))):
            record.prompt_variables = plain(variables)
    if not content:
        return
    record.system_instructions = shared.content_parts(body.get("instructions")) or None
    record.tool_definitions = shared.tool_definitions(body.get("tools"))
    record.input_messages = output.history(body.get("input"))


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    items, status = objs(reply.get("output")), reply.get("status")
    # Counts in an unfinished reply are placeholders.
    shared.read_envelope(record, reply | {"usage": None} if status in _UNFINISHED else reply)
    if reply.get("background") is True:
        record.background = True
    calls = [(item.get("call_id"), output.name_of(item)) for item in items if output.is_client_call(item)]
    note_tool_calls(record, calls)
    _read_server_tools(record, items, obj(reply.get("tool_usage")), content)
    if status == "queued" or (not items and (not status or (record.background and status in _UNFINISHED))):
        return
    stated = obj(reply.get("incomplete_details")).get("reason") or (status == "cancelled" and status)
    reason = finish_reason(record, ("tool_call" if calls else "stop") if status == "completed" else stated)
    note_finish_reasons(record, [reason])
    if content and items:
        parts = [part for item in items for part in output.parts(item)]
        record.output_messages = [messages.message("assistant", parts, None, reason)]


def _read_server_tools(record: Inference, items: list[Json], usage: Json, content: bool) -> None:
    """Their fees, and the documents that they found."""
    evidence.note_sources(record, [source for item in items for source in output.sources(item)], content)
    fees = [unit for item in items if (unit := output.fee_of(item))]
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


class _Assembler:
    """The final event holds the whole reply. Fragments matter only if it never comes."""

    event_type: ClassVar[Any] = _Event

    def __init__(self, content: bool) -> None:
        self.complete = False
        self._content = content
        self._response: Json = {}
        self._items: dict[int, Json] = {}
        self._pieces: dict[int, dict[str, list[str]]] = {}  # of each unfinished item, by member
        self._latest = -1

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
        items = dict(self._items)
        for index, members in self._pieces.items():
            items[index] = items.get(index, {}) | {name: "".join(texts) for name, texts in members.items()}
        return self._response | {"output": [item for _, item in sorted(items.items())]}


def _read_compaction(record: Inference, reply: Json, content: bool) -> None:
    """The reply repeats the user's messages, and adds an encrypted summary."""
    made = [item for item in objs(reply.get("output")) if item.get("role") in (None, "assistant")]
    _read_reply(record, reply | {"output": made, "status": "completed"}, content)


_new_record = partial(Inference, api_type="responses")
RESPONSES = Endpoint(_new_record, _read_request, _read_reply, _Assembler)
RESPONSES_FETCH = Endpoint(_new_record, _read_request, _read_reply, _Assembler, is_fetch=True)
COMPACT = Endpoint(_new_record, _read_request, _read_compaction)
