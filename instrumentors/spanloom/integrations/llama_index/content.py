"""Turns LlamaIndex's messages, tools and events into content."""

from __future__ import annotations

from typing import Any

from spanloom.extend import messages, plain
from spanloom.formats.evidence import citation_parts, unknown_part
from spanloom.formats.members import obj, string, text_parts
from spanloom.integrations.llama_index.shared import is_a, lineage

_ROLES = {"chatbot": "assistant", "model": "assistant", "function": "tool"}
_MEDIA = ("image", "audio", "video", "document")
# Models, stores and agents hold credentials, and a stream has said nothing yet.
_NOT_RECORDED = (
    "BaseComponent", "Workflow", "StreamingResponse", "AsyncStreamingResponse", "StreamingAgentChatResponse",
)  # fmt: skip

ToolCall = tuple[str | None, str | None, Any]  # id, name and arguments


def message(item: Any, default_role: str = "user", reason: str | None = None) -> messages.Message:
    """`item` is a ChatMessage or plain text."""
    if not hasattr(item, "role"):
        return messages.message(default_role, text_parts(item), None, reason)
    role = role_of(item)
    if role == "tool":
        parts = [messages.tool_result(string(item.additional_kwargs.get("tool_call_id")), item.content)]
    else:
        parts = _parts(item) + [messages.tool_call(*call) for call in tool_calls(item)]
    return messages.message(role, parts, None, reason)


def role_of(item: Any) -> str:
    role: str = getattr(item.role, "value", item.role)
    return _ROLES.get(role, role)


def _parts(item: Any) -> list[messages.Part]:
    if not hasattr(item, "blocks"):
        return text_parts(item.content)
    return [part for block in item.blocks if (part := _part(vars(block))) is not None]


def _part(block: dict[str, Any]) -> messages.Part | None:
    kind = block.get("block_type")
    if kind == "text":
        return messages.text(block["text"]) if block["text"] else None
    if kind == "thinking":
        return messages.reasoning(block["content"]) if block["content"] else None
    if kind in _MEDIA:
        mime_type = block.get(f"{kind}_mimetype")
        if block.get("url"):
            return messages.media(kind, str(block["url"]), mime_type)
        # Inline data is kept as base64, in bytes. A path or an open file is never read.
        data = block.get(kind, block.get("data"))
        return messages.blob(kind, mime_type, data.decode("latin-1") if isinstance(data, bytes) else None)
    if kind in ("citable", "citation"):  # They quote sources, so the rules for retrieved content hold.
        return citation_parts([block])[0]
    return None if kind in ("tool_call", "cache") else unknown_part("llama_index", kind, block)


def tool_calls(item: Any) -> list[ToolCall]:
    """Newer releases have blocks for tool calls. Older ones keep the provider's own objects."""
    blocks = [block for block in getattr(item, "blocks", ()) if block.block_type == "tool_call"]
    calls = blocks or getattr(item, "additional_kwargs", {}).get("tool_calls")
    return [_tool_call(obj(call)) for call in calls] if isinstance(calls, (list, tuple)) else []


def _tool_call(call: dict[str, Any]) -> ToolCall:
    call = call | obj(call.get("function"))
    return (
        string(call.get("tool_call_id") or call.get("tool_id") or call.get("id")),
        string(call.get("tool_name") or call.get("name")),
        next((call[name] for name in ("tool_kwargs", "arguments", "input", "args") if name in call), None),
    )


def tool_specs(tools: Any) -> list[Any]:
    """LlamaIndex's own tools in a provider's shape. A model class may have given them one already."""
    return [
        vars(tool.metadata) | {"parameters": tool.metadata.get_parameters_dict()}
        if is_a(tool, "BaseTool")
        else tool
        for tool in (tools if isinstance(tools, (list, tuple)) else ())
    ]


def event_fields(event: Any) -> dict[str, Any]:
    """An event's declared fields, and whatever else it was given."""
    return {**vars(event), **getattr(event, "_data", {})}


def snapshot(value: Any) -> Any:
    """An event, a result or a tool's arguments, as plain data."""
    return plain(value, stand_in=_stand_in)


def _stand_in(value: Any) -> Any:
    classes = lineage(type(value))
    if not classes:
        return value
    if "Event" in classes:
        members = event_fields(value)
        if "StopEvent" in classes and value.result is not None:
            members["result"] = value.result
        return members
    # A node's text is retrieved content, which belongs on the span that retrieved it.
    if not classes.isdisjoint(("BaseNode", "NodeWithScore")):
        return messages.document(value.node_id, getattr(value, "score", None))
    if "ChatMessage" in classes:
        return message(value)
    if not classes.isdisjoint(("Response", "PydanticResponse", "AgentChatResponse", "ChatResponse")):
        return getattr(value, "response", None) or getattr(value, "message", None)
    return value if classes.isdisjoint(_NOT_RECORDED) else f"<{type(value).__name__}>"
