"""Messages, documents and tool definitions, as plain dicts in the shape of the GenAI schemas.

Build them with the functions here, so that no other module spells a member's name.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Required, TypedDict

from spanloom_conventions.model.values import data_uri_summary, parsed, plain


class Part(TypedDict, total=False):
    type: Required[str]
    content: str
    id: str
    name: str
    arguments: Any
    response: Any
    modality: str
    mime_type: str
    size: int
    uri: str
    file_id: str
    server_tool_call: dict[str, Any]
    server_tool_call_response: dict[str, Any]


class Message(TypedDict, total=False):
    role: Required[str]
    parts: Required[list[Part]]
    name: str
    finish_reason: str


class Document(TypedDict, total=False):
    """`content` and `metadata` are retrieved content. The other members leave with content off."""

    id: str
    score: float
    version: str
    source: str  # a path or URL
    date: str  # ISO 8601
    content: str
    metadata: dict[str, Any]


class ToolDefinition(TypedDict, total=False):
    type: Required[str]
    name: Required[str]
    description: str
    parameters: dict[str, Any]


_SPEAKERS = ("user", "assistant", "system", "developer")
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "complete": "stop",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_calls": "tool_call",
    "function_call": "tool_call",
    "tool_use": "tool_call",
    "finish": "stop",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
    "refusal": "content_filter",
    "safety": "content_filter",
    "recitation": "content_filter",
    "blocklist": "content_filter",
    "prohibited_content": "content_filter",
    "spii": "content_filter",
}


def finish_reason(reason: object) -> str:
    """A provider's reason in GenAI's words. One that never arrived is `error`."""
    if not isinstance(reason, str) or not reason:
        return "error"
    reason = reason.lower()
    return _FINISH_REASONS.get(reason, reason)


def _present(**members: Any) -> Any:
    return {name: value for name, value in members.items() if value is not None}


def message(role: str, parts: list[Part], name: str | None = None, reason: str | None = None) -> Message:
    result: Message = {"role": role, "parts": parts}
    if name:
        result["name"] = name
    if reason:
        result["finish_reason"] = reason
    return result


def said(role: str, content: str) -> Message:
    return {"role": role, "parts": [{"type": "text", "content": content}]}


def history(items: Any, convert: Callable[[Any], Message]) -> list[Message] | None:
    """Reads messages of only a role and a text, which most APIs spell alike. `convert` reads the rest."""
    if not isinstance(items, (list, tuple)):
        return None  # Reading an iterator would use it up.
    return [
        {"role": role, "parts": [{"type": "text", "content": content}]}
        if type(item) is dict
        and len(item) == 2
        and type(content := item.get("content")) is str
        and content
        and (role := item.get("role")) in _SPEAKERS
        else convert(item)
        for item in items
    ] or None


def sole_texts(items: list[Message]) -> list[str]:
    """The text of each message that holds nothing but one text. Any other message gives an empty one."""
    return [
        content
        if len(parts := item["parts"]) == 1
        and len(part := parts[0]) == 2
        and type(content := part.get("content")) is str
        and part["type"] == "text"
        and item["role"] in _SPEAKERS
        and len(item) == 2 + ("finish_reason" in item)
        else ""
        for item in items
    ]


def text(content: str) -> Part:
    return {"type": "text", "content": content}


def reasoning(content: str) -> Part:
    return {"type": "reasoning", "content": content}


def tool_call(call_id: str | None, name: str | None, arguments: Any) -> Part:
    """`arguments` is JSON text, or an object, which is copied."""
    data = parsed(arguments) if isinstance(arguments, str) else plain(arguments)
    part: Part = _present(type="tool_call", id=call_id, name=name or "", arguments=data)
    return part


def tool_result(call_id: str | None, response: Any) -> Part:
    part: Part = _present(type="tool_call_response", id=call_id)
    part["response"] = plain(response)
    return part


def server_tool_call(call_id: str | None, name: str, details: dict[str, Any]) -> Part:
    body = {**plain(details), "type": name}
    part: Part = _present(type="server_tool_call", id=call_id, name=name, server_tool_call=body)
    return part


def server_tool_result(call_id: str | None, name: str, details: dict[str, Any]) -> Part:
    body = {**plain(details), "type": name}
    part: Part = _present(type="server_tool_call_response", id=call_id, server_tool_call_response=body)
    return part


def blob(modality: str, mime_type: str | None = None, data: str | bytes | None = None) -> Part:
    """Inline media, given as bytes or base64. Only its type and size in bytes are kept."""
    size = len(data) * 3 // 4 if isinstance(data, str) else len(data) if isinstance(data, bytes) else None
    part: Part = _present(type="blob", modality=modality, mime_type=mime_type, size=size)
    return part


def media(modality: str, url: str, mime_type: str | None = None) -> Part:
    """Media at a URL, which may be a data URI."""
    if inline := data_uri_summary(url):
        members = _present(type="blob", modality=modality, mime_type=inline[0] or mime_type, size=inline[1])
    else:
        members = _present(type="uri", modality=modality, mime_type=mime_type, uri=url)
    part: Part = members
    return part


def file(modality: str, file_id: str, mime_type: str | None = None) -> Part:
    part: Part = _present(type="file", modality=modality, file_id=file_id, mime_type=mime_type)
    return part


def other(provider: str, kind: object) -> Part:
    """A part of unknown shape. Its members are left out, since they may be binary or credentials."""
    return {"type": f"{provider}.{kind}"}


def document(
    document_id: object = None,
    score: Any = None,
    *,
    version: object = None,
    source: str | None = None,
    date: str | None = None,
    content: str | None = None,
    metadata: Any = None,
) -> Document:
    result: Document = {}
    if document_id is not None:
        result["id"] = str(document_id)
    if hasattr(score, "__float__") and math.isfinite(score):
        result["score"] = float(score)
    if version is not None:
        result["version"] = str(version)
    if source:
        result["source"] = source
    if date:
        result["date"] = date
    if content:
        result["content"] = content
    if metadata:
        result["metadata"] = plain(metadata)
    return result


def tool_definition(
    name: str, description: str | None = None, parameters: Any = None, kind: str = "function"
) -> ToolDefinition:
    """`parameters` is a JSON schema. It is shared with the caller, so it must never be changed in place."""
    result: ToolDefinition = {"type": kind, "name": name}
    if description:
        result["description"] = description
    if isinstance(parameters, dict):
        result["parameters"] = parameters
    return result


def text_of(item: Message) -> str:
    return "".join(part.get("content", "") for part in item["parts"] if part["type"] == "text")
