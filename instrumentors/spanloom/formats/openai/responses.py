"""OpenAI's Responses format, which the Agents SDK also uses for every other model."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar, TypedDict

from spanloom.formats.members import Endpoint, Json, note_tool_calls, obj, objs, string
from spanloom.formats.openai import common as shared
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message, Part
from spanloom_conventions.model.records import Inference

_CLIENT_CALLS = ("function_call", "custom_tool_call")
_CLIENT_RESULTS = ("function_call_output", "custom_tool_call_output")
# What is read of a built-in tool's call. The rest can be an image or a credential.
_SERVER_CALL_MEMBERS = ("action", "queries", "code", "name", "server_label", "status")
_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")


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
    if not content:
        return
    record.system_instructions = shared.content_parts(body.get("instructions")) or None
    record.tool_definitions = shared.tool_definitions(body.get("tools"))
    given = body.get("input")
    record.input_messages = _history([{"content": given}] if isinstance(given, str) else given)


def _history(items: Any) -> list[Message] | None:
    history: list[Message] = []
    for message in messages.history(items, _message) or ():
        # The model's reasoning, text and calls are separate items of one reply.
        if message["role"] == "assistant" and history and history[-1]["role"] == "assistant":
            history[-1]["parts"].extend(message["parts"])
        else:
            history.append(message)
    return history or None


def _message(given: Any) -> Message:
    item = obj(given)
    kind = string(item.get("type")) or "message"
    role = string(item.get("role")) or ("user" if kind == "message" else "assistant")
    return messages.message("tool" if kind.endswith("_output") else role, _parts(item))


def _parts(item: Json) -> list[Part]:
    kind = string(item.get("type")) or "message"
    call_id = string(item.get("call_id"))
    if kind == "message":
        return shared.content_parts(item.get("content"))
    if kind == "reasoning":
        texts = (string(part.get("text")) for part in objs(item.get("summary")) + objs(item.get("content")))
        return [messages.reasoning(text) for text in texts if text]
    if kind in _CLIENT_CALLS:
        return [
            messages.tool_call(call_id, string(item.get("name")), item.get("arguments", item.get("input")))
        ]
    if kind in _CLIENT_RESULTS:
        return [messages.tool_result(call_id, shared.tool_output(item.get("output")))]
    if kind == "image_generation_call":
        return [messages.blob("image", None, item.get("result"))]
    if kind.endswith("_call"):
        name, call_id = kind.removesuffix("_call"), call_id or string(item.get("id"))
        details = {member: item[member] for member in _SERVER_CALL_MEMBERS if item.get(member)}
        parts = [messages.server_tool_call(call_id, name, details)]
        if result := item.get("output") or item.get("results"):
            parts.append(messages.server_tool_result(call_id, name, {"output": result}))
        return parts
    return [messages.other("openai", kind)]


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    shared.read_envelope(record, reply)
    items = objs(reply.get("output"))
    calls = [(item.get("call_id"), item.get("name")) for item in items if item.get("type") in _CLIENT_CALLS]
    note_tool_calls(record, calls)
    status = reply.get("status")
    if status == "queued" or not (items or status):
        return
    if status == "completed":
        reason = "tool_call" if calls else "stop"
    else:
        reason = messages.finish_reason(obj(reply.get("incomplete_details")).get("reason"))
    record.finish_reasons = [reason]
    if content and items:
        parts = [part for item in items for part in _parts(item)]
        record.output_messages = [messages.message("assistant", parts, None, reason)]


class _Event(TypedDict, total=False):
    type: Any
    delta: Any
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
        self._items: list[Json] = []
        self._fragments: list[str] = []

    def add(self, events: list[Any]) -> None:
        for event in events:
            kind = event.get("type")
            if kind in ("response.output_text.delta", "response.function_call_arguments.delta"):
                if self._content and type(delta := event.get("delta")) is str:
                    self._fragments.append(delta)
            elif kind == "response.output_item.added":
                self._items.append(obj(event.get("item")))
                self._fragments = []
            elif kind == "response.output_item.done":
                self._items[-1:] = [obj(event.get("item"))]
                self._fragments = []
            elif kind == "error":
                self._response = self._response | {"error": event.get("error") or event}
            elif "response" in event:
                self._response = obj(event["response"])
                self.complete = kind in _FINAL_EVENTS

    def reply(self) -> Json:
        if self._response.get("output") and self.complete:
            return self._response
        if self._fragments:
            text = "".join(self._fragments)
            self._items[-1:] = [
                {**(self._items[-1] if self._items else {}), "content": text, "arguments": text}
            ]
        return self._response | {"output": self._items}


RESPONSES = Endpoint(partial(Inference, api_type="responses"), _read_request, _read_reply, _Assembler)
