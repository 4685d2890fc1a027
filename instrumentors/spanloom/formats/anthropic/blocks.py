"""Anthropic's content blocks, as parts of messages."""

from __future__ import annotations

from typing import Any

from spanloom.formats.members import Json, joined_text, obj, objs, string
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message, Part

_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
# What is read of a server tool's result. The rest is encrypted, or can be a whole file in base64.
_RESULT_MEMBERS = ("url", "title", "text", "stdout", "stderr", "return_code", "error_code")


def history(items: Any) -> list[Message] | None:
    return messages.history(items, _message)


def _message(given: Any) -> Message:
    item = obj(given)
    content = parts(item.get("content"))
    role = string(item.get("role")) or "user"
    if content and all(part["type"] == "tool_call_response" for part in content):
        role = "tool"
    return messages.message(role, content)


def parts(content: Any) -> list[Part]:
    if isinstance(content, str):
        return [messages.text(content)] if content else []
    return [part for block in objs(content) if (part := _part(block)) is not None]


def _part(block: Json) -> Part | None:
    kind = string(block.get("type")) or "unknown"
    if kind == "text":
        return messages.text(text) if (text := string(block.get("text"))) else None
    if kind == "thinking":
        return messages.reasoning(text) if (text := string(block.get("thinking"))) else None
    if kind == "tool_use":
        return messages.tool_call(string(block.get("id")), string(block.get("name")), block.get("input"))
    if kind == "tool_result":
        return messages.tool_result(string(block.get("tool_use_id")), tool_output(block.get("content")))
    if kind in ("image", "document"):
        return _media(kind, obj(block.get("source")))
    if kind in _SERVER_CALLS:
        name = string(block.get("name")) or kind
        return messages.server_tool_call(string(block.get("id")), name, {"arguments": block.get("input")})
    if kind.endswith("_tool_result"):
        details = {"output": _server_output(block.get("content"))}
        name = kind.removesuffix("_tool_result")
        return messages.server_tool_result(string(block.get("tool_use_id")), name, details)
    if kind == "compaction" and (summary := string(block.get("content"))):
        return messages.text(summary)
    return messages.other("anthropic", kind)


def _media(modality: str, source: Json) -> Part:
    mime_type = string(source.get("media_type"))
    if url := string(source.get("url")):
        return messages.media(modality, url, mime_type)
    if file_id := string(source.get("file_id")):
        return messages.file(modality, file_id)
    data = string(source.get("data"))
    if data and source.get("type") == "text":
        return messages.blob(modality, mime_type, data.encode(errors="replace"))
    return messages.blob(modality, mime_type, data)


def _server_output(content: Any) -> Any:
    if isinstance(content, str):
        return content
    results = objs(content) or [obj(content)]
    return [
        {name: result[name] for name in _RESULT_MEMBERS if name in result} for result in results if result
    ]


def tool_output(content: Any) -> Any:
    """Text as one string; anything else as parts, which leave media out."""
    if isinstance(content, str):
        return content
    found = [_search_result(block) or _part(block) for block in objs(content)]
    return joined_text([part for part in found if part is not None])


def _search_result(block: Json) -> Part | None:
    if block.get("type") != "search_result":
        return None
    lines = (block.get("title"), block.get("source"), *(b.get("text") for b in objs(block.get("content"))))
    return messages.text("".join(f"{line}\n" for line in lines if string(line)))
