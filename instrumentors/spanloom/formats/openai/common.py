"""What the Chat Completions and Responses APIs have in common."""

from __future__ import annotations

from typing import Any

from spanloom.formats.evidence import unknown_part
from spanloom.formats.members import (
    SAMPLING,
    Json,
    copy_members,
    joined_text,
    member_table,
    note_error,
    obj,
    objs,
    string,
)
from spanloom.formats.openai.usage import read_usage
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Part, ToolDefinition
from spanloom_conventions.model.records import Inference

_PARAMETERS = member_table(
    *SAMPLING,
    "max_tokens",
    "previous_response_id",
    max_completion_tokens="max_tokens",
    max_output_tokens="max_tokens",
    reasoning_effort="reasoning_level",
    service_tier="request_service_tier",
)
_REPLY = member_table(
    "system_fingerprint", id="response_id", model="response_model", service_tier="response_service_tier"
)
_MEDIA_URLS = {"video_url": "video", "audio_url": "audio", "document_url": "document"}
_OUTPUT_TYPES = {"text": "text", "json_object": "json", "json_schema": "json"}


def read_parameters(record: Inference, body: Json) -> None:
    copy_members(record, body, _PARAMETERS)
    if body.get("stream") is True:
        record.stream = True


def output_type(response_format: Any) -> str | None:
    return _OUTPUT_TYPES.get(string(obj(response_format).get("type")) or "")


def read_envelope(record: Any, reply: Json) -> None:
    copy_members(record, reply, _REPLY)
    if usage := reply.get("usage") or obj(reply.get("x_groq")).get("usage"):
        read_usage(record, usage)
    if error := reply.get("error"):
        read_error(record, error)


def read_error(record: Inference, error: Any) -> None:
    details = obj(error)
    note_error(record, details.get("code") or details.get("type"), details.get("message") or error)


def content_parts(content: Any, provider: str = "openai") -> list[Part]:
    if isinstance(content, str):
        return [messages.text(content)] if content else []
    return [part for block in blocks(content) if (part := _part(block, provider)).get("content") != ""]


def blocks(content: Any) -> list[Json]:
    """Content as a list of objects. The text of a thought is in `text`, wherever the server put it."""
    found = []
    for item in content if isinstance(content, (list, tuple)) else [content] if content else ():
        block = {"type": "text", "text": item} if isinstance(item, str) else obj(item)
        if block.get("type") in ("thinking", "reasoning"):
            thought = block.get("thinking") or block.get("summary") or block.get("text")
            text = string(thought) or "".join(string(each.get("text")) or "" for each in objs(thought))
            block = {"type": "thinking", "text": text}
        found.append(block)
    return found


def _part(part: Json, provider: str) -> Part:
    kind = string(part.get("type")) or "unknown"
    if isinstance(text := part.get("text", part.get("refusal")), str):
        return messages.reasoning(text) if kind == "thinking" else messages.text(text)
    if kind in _MEDIA_URLS and (url := string(part.get(kind)) or string(obj(part.get(kind)).get("url"))):
        return messages.media(_MEDIA_URLS[kind], url)
    if kind in ("image_url", "input_image", "computer_screenshot"):
        image = part.get("image_url")
        if url := string(image) or string(obj(image).get("url")):
            return messages.media("image", url)
        return messages.file("image", string(part.get("file_id")) or "")
    if kind == "input_audio":
        audio = obj(part.get("input_audio"))
        return messages.blob("audio", f"audio/{audio.get('format')}", audio.get("data"))
    if kind in ("file", "input_file"):
        file = obj(part.get("file")) or part
        if file_id := string(file.get("file_id")):
            return messages.file("document", file_id)
        data = string(file.get("file_data")) or ""
        if url := string(file.get("file_url")) or (data if data.startswith("data:") else None):
            return messages.media("document", url)
        return messages.blob("document", None, data)
    return unknown_part(provider, kind, part)


def tool_output(content: Any) -> Any:
    return content if isinstance(content, str) else joined_text(content_parts(content))


def tool_definitions(tools: Any) -> list[ToolDefinition] | None:
    """Only these members are read: a remote MCP server's definition carries its credentials."""
    definitions = []
    for tool in objs(tools):
        kind = string(tool.get("type")) or "function"
        details = obj(tool.get(kind)) or tool
        name = string(details.get("name")) or string(details.get("server_label")) or kind
        description = string(details.get("description"))
        definitions.append(messages.tool_definition(name, description, details.get("parameters"), kind))
    return definitions or None


def tool_calls(message: Json) -> list[tuple[str | None, str | None, Any]]:
    """The id, name and arguments of each call in a chat message. Cohere and Ollama use this shape too."""
    calls = [
        (call.get("id"), obj(call.get("function") or call.get("custom")))
        for call in objs(message.get("tool_calls"))
    ]
    calls.append((None, obj(message.get("function_call"))))
    return [
        (string(call_id), string(call.get("name")), call.get("arguments", call.get("input")))
        for call_id, call in calls
        if call_id or any(call.values())  # Some servers send empty members where OpenAI sends null.
    ]
