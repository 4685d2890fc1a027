"""Anthropic's content blocks, as parts of messages."""

from __future__ import annotations

from typing import Any

from spanloom.formats import evidence
from spanloom.formats.members import Json, history_message, joined_text, obj, objs, string
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message, Part

_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def history(items: Any) -> list[Message] | None:
    return messages.history(items, _message)


def _message(given: Any) -> Message:
    item = obj(given)
    return history_message(item.get("role"), parts(item.get("content")))


def parts(content: Any) -> list[Part]:
    if isinstance(content, str):
        return [messages.text(content)] if content else []
    items = objs(content)
    found = [part for block in items for part in _parts(block)]
    return found + evidence.citation_parts([each for block in items for each in objs(block.get("citations"))])


def sources(items: list[Json]) -> list[Json]:
    """The pages that the server's tools found, and what the answer cites."""
    found = []
    for block in items:
        if block.get("type") in ("web_search_tool_result", "web_fetch_tool_result"):
            found += objs(block.get("content")) or [obj(block.get("content"))]
        elif citations := block.get("citations"):
            found += objs(citations)
    return found


def _parts(block: Json) -> list[Part]:
    kind = block.get("type")
    if kind not in ("document", "search_result"):
        return [part] if (part := _part(block)) else []
    # A source that the application supplies counts as a result, so the rules for retrieved content hold.
    text, media = _supplied(block)
    return [messages.server_tool_result(None, kind, {"output": text}), *media] if text else media


def _supplied(block: Json) -> tuple[str, list[Part]]:
    """The text of a document or a search result, and its media."""
    source = obj(block.get("source"))
    if source and source.get("type") not in ("text", "content"):
        inner = [evidence.media_part("document", source)]
    else:
        inner = parts(source.get("data") or source.get("content") or block.get("content"))
    lines = [*map(block.get, ("title", "source", "context")), *(part.get("content") for part in inner)]
    return "".join(f"{line}\n" for line in lines if string(line)), [p for p in inner if "content" not in p]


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
    if kind == "image":
        return evidence.media_part(kind, obj(block.get("source")))
    if kind in _SERVER_CALLS:
        name = string(block.get("name")) or kind
        return messages.server_tool_call(string(block.get("id")), name, {"arguments": block.get("input")})
    if kind.endswith("_tool_result"):
        details = {"output": evidence.readable(block.get("content"))}
        name = kind.removesuffix("_tool_result")
        return messages.server_tool_result(string(block.get("tool_use_id")), name, details)
    if kind == "compaction" and (summary := string(block.get("content"))):
        return messages.text(summary)
    return evidence.unknown_part("anthropic", kind, block)


def tool_output(content: Any) -> Any:
    """Text as one string; anything else as parts, which leave media out."""
    if isinstance(content, str):
        return content
    found: list[Part] = []
    for block in objs(content):
        if block.get("type") in ("document", "search_result"):
            text, media = _supplied(block)
            found += parts(text) + media
        else:
            found += _parts(block)
    return joined_text(found)
