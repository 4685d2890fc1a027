"""Turns LangChain's messages, tools and state into content."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spanloom.extend import Record, Run, items_cut, messages, plain
from spanloom.formats.evidence import citation_parts, media_part, readable, unknown_part
from spanloom.formats.members import Json, obj, string, text_parts
from spanloom.integrations.langchain.objects import is_a, lineage

_ROLES = {
    "HumanMessage": "user",
    "AIMessage": "assistant",
    "SystemMessage": "system",
    "ToolMessage": "tool",
    "FunctionMessage": "tool",
}
# A message lists these again in `tool_calls`.
_TOOL_CALL_BLOCKS = frozenset(
    ("tool_call", "tool_call_chunk", "tool_use", "function_call", "input_json_delta", "invalid_tool_call")
)
_MODALITIES = {
    "image": "image",
    "audio": "audio",
    "video": "video",
    "file": "document",
    "document": "document",
}
_RECENT_MESSAGES = 4


def _role(message: Any) -> str:
    for name in lineage(type(message)).intersection(_ROLES):
        return _ROLES[name]
    return string(vars(message).get("role")) or "user"


def convert(message: Any, reason: str | None = None) -> messages.Message:
    role, fields = _role(message), vars(message)
    if role == "tool":
        parts = [messages.tool_result(fields.get("tool_call_id"), tool_output(message.content))]
    else:
        parts = content_parts(message)
        parts += [messages.tool_call(call["id"], call["name"], call["args"]) for call in tool_calls(message)]
    return messages.message(role, parts, fields.get("name"), reason)


def tool_calls(message: Any) -> list[Json]:
    fields = vars(message)
    calls = [*fields.get("tool_calls", ()), *fields.get("invalid_tool_calls", ())]
    return [{"id": None, "name": None, "args": None} | call for call in calls]


def tool_output(content: Any) -> Any:
    return content if isinstance(content, str) else _blocks(content)


def content_parts(message: Any) -> list[messages.Part]:
    parts = _blocks(message.content)
    if thought := string(message.additional_kwargs.get("reasoning_content")):
        parts.insert(0, messages.reasoning(thought))
    parts += text_parts(message.additional_kwargs.get("refusal"))
    return parts + citation_parts(message.additional_kwargs.get("citations"))


def _blocks(content: Any) -> list[messages.Part]:
    parts = []
    for block in [content] if isinstance(content, str) else content:
        members = {"type": "text", "text": block} if isinstance(block, str) else obj(block)
        if (part := _block(members)) is not None:
            parts.append(part)
        parts += citation_parts(members.get("annotations") or members.get("citations"))
    return parts


def _block(block: Json) -> messages.Part | None:
    kind = string(block.get("type")) or "block"
    if kind == "non_standard":
        return _block(obj(block.get("value")))
    if text := string(block.get("text")) or string(block.get("refusal")):
        return messages.text(text)
    if kind == "text" or kind in _TOOL_CALL_BLOCKS:
        return None
    if kind in ("reasoning", "thinking", "reasoning_content"):
        thought = unknown_part("langchain", kind, block.get(kind) or block.get("summary")).get("content")
        return messages.reasoning(thought) if thought else None
    if kind == "image_url":
        image = block.get(kind)
        return messages.media("image", string(image) or string(obj(image).get("url")) or "")
    if kind in _MODALITIES and obj(block.get("source")).get("type") not in ("text", "content"):
        return media_part(_MODALITIES[kind], block | obj(block.get("source")) | obj(block.get("file")))
    if kind.endswith("_result"):  # As a result, it comes under the privacy rules for results.
        call_id = string(block.get("tool_call_id") or block.get("tool_use_id"))
        return messages.server_tool_result(call_id, kind, readable(block))
    if kind in ("server_tool_call", "server_tool_use"):
        return messages.server_tool_call(
            string(block.get("id")), string(block.get("name")) or kind, readable(block)
        )
    return unknown_part("langchain", kind, block)


def snapshot(value: Any) -> Any:
    return plain(value, stand_in=_stand_in)


def _stand_in(value: Any) -> Any:
    """Documents and tool results have their own spans and tiers, and a model may hold a key."""
    kind: type = type(value)
    if kind is list and len(value) > _RECENT_MESSAGES + 1 and is_a(value[0], "BaseMessage"):
        return [items_cut(len(value) - _RECENT_MESSAGES), *value[-_RECENT_MESSAGES:]]
    names = lineage(kind)
    if not names:
        return value
    if "Document" in names:
        return {"document": value.id}
    if "BaseMessage" in names:
        role = _role(value)
        return {"role": role} if role == "tool" else convert(value)
    if "PromptValue" in names:
        return value.to_messages()
    return f"<{kind.__name__}>" if names & {"Runnable", "Embeddings", "VectorStore"} else value


def messages_in(state: Any) -> Any:
    """The messages of a graph's state or a chain's value, if it has any."""
    if isinstance(state, list) and state and is_a(state[0], "BaseMessage"):
        return state
    return [state] if is_a(state, "BaseMessage") else obj(state).get("messages")


def last_reply(state: Any) -> Any:
    """The last message, if it is the model's."""
    given = messages_in(state)
    return given[-1] if isinstance(given, list) and given and is_a(given[-1], "AIMessage") else None


def history(items: Sequence[Any]) -> list[messages.Message] | None:
    """`items` are messages, or any of LangChain's shorthands for them."""
    from langchain_core.messages import convert_to_messages

    try:
        converted = convert_to_messages(items)
    except (ValueError, TypeError, KeyError, NotImplementedError):
        return None  # The application's own kind of message.
    return [convert(message) for message in converted] or None


def read_input(record: Record, value: Any) -> None:
    if isinstance(record, Run) and (given := messages_in(value)) is not None:
        record.input_messages = history(given if isinstance(given, list) else [given])
        if record.input_messages is not None:
            return
    record.input = snapshot(value)


def read_output(record: Record, value: Any) -> None:
    if isinstance(record, Run) and (last := last_reply(value)) is not None:
        record.output_messages = [convert(last, "tool_call" if last.tool_calls else "stop")]
    else:
        record.output = snapshot(value)
