"""Gathers messages, documents, tools and texts from OpenInference's keys. See `openinference_lists`."""

from __future__ import annotations

from typing import Any

from openinference.semconv.trace import EmbeddingAttributes, ToolAttributes
from openinference.semconv.trace import MessageAttributes as Msg
from openinference.semconv.trace import MessageContentAttributes as Content
from openinference.semconv.trace import ToolCallAttributes as Call

from spanloom_conventions.model import messages as build
from spanloom_conventions.model.messages import Document, Message, Part, ToolDefinition
from spanloom_conventions.tables.indexed import sublist, text_at
from spanloom_conventions.tables.openinference_lists import DOCUMENT_KEYS, MEDIA_URLS, tool_schema
from spanloom_conventions.tables.rows import Attributes, decode_any
from spanloom_conventions.translation import provider_shapes

_ROLE, _TEXT, _CALL_ID = Msg.MESSAGE_ROLE, Msg.MESSAGE_CONTENT, Msg.MESSAGE_TOOL_CALL_ID
_CALL_MEMBERS = (Call.TOOL_CALL_ID, Call.TOOL_CALL_FUNCTION_NAME, Call.TOOL_CALL_FUNCTION_ARGUMENTS_JSON)
_CALL_KEYS = [[f"{Msg.MESSAGE_TOOL_CALLS}.{index}.{name}" for name in _CALL_MEMBERS] for index in range(16)]
_TOOL_MEMBERS = (("name", ToolAttributes.TOOL_NAME), ("description", ToolAttributes.TOOL_DESCRIPTION))
_SPEAKERS = ("user", "assistant", "system", "developer")


class Exact(list[Any]):
    """A list that flattens into just the keys and values that it was gathered from."""


def messages(entries: list[Attributes]) -> list[Message]:
    found = Exact(map(_usual_message, entries))
    return (
        found
        if all(found)
        else [usual or _message(entry) for usual, entry in zip(found, entries, strict=True)]
    )


def _usual_message(members: Attributes) -> Message | None:
    """Nearly every message is a text, a tool's result or whole tool calls, with nothing else."""
    role, content, left = members.get(_ROLE), members.get(_TEXT), len(members) - 1
    if role == "tool":
        call_id = members.get(_CALL_ID)
        if left == 2 and type(content) is str and type(call_id) is str:
            return {
                "role": role,
                "parts": [{"type": "tool_call_response", "id": call_id, "response": content}],
            }
        return None
    if role not in _SPEAKERS:
        return None
    parts: list[Part] = [{"type": "text", "content": content}] if type(content) is str else []
    left -= len(parts)
    if left:
        for keys in _CALL_KEYS[: left // 3]:
            call_id, name, arguments = map(members.get, keys)
            if not (type(call_id) is str and type(name) is str and type(arguments) is str):
                return None
            parts.append(
                {"type": "tool_call", "id": call_id, "name": name, "arguments": decode_any(arguments)}
            )
            left -= 3
    return None if left else {"role": role, "parts": parts}


def _message(members: Attributes) -> Message:
    role, content = provider_shapes.role(members.get(_ROLE)), text_at(members, _TEXT)
    parts = [] if content is None else [build.text(content)]
    parts += filter(None, map(_content, sublist(members, Msg.MESSAGE_CONTENTS)))
    call_id = text_at(members, Msg.MESSAGE_TOOL_CALL_ID)
    if role == "tool" or call_id is not None:
        result = build.tool_result(call_id, None)
        if parts:
            result["response"] = build.text_of({"role": role, "parts": parts})
        parts = [result, *(part for part in parts if part["type"] != "text")]
    # A call may be given twice: in its place among the contents, and in the list of calls.
    placed = list(parts)
    parts += [call for call in map(_call, sublist(members, Msg.MESSAGE_TOOL_CALLS)) if call not in placed]
    if name := text_at(members, Msg.MESSAGE_FUNCTION_CALL_NAME):
        parts.append(
            provider_shapes.tool_call(None, name, text_at(members, Msg.MESSAGE_FUNCTION_CALL_ARGUMENTS_JSON))
        )
    return build.message(role, parts, text_at(members, Msg.MESSAGE_NAME))


def _content(members: Attributes) -> Part | None:
    kind = text_at(members, Content.MESSAGE_CONTENT_TYPE) or "text"
    text = text_at(members, Content.MESSAGE_CONTENT_TEXT)
    if kind == "tool_use":
        return _call(members)
    if kind in MEDIA_URLS:
        url = text_at(members, MEDIA_URLS[kind])
        return provider_shapes.media(kind, url) if url else build.blob(kind)
    if text is not None:
        return {"type": kind, "content": text}
    return None if kind in ("text", "reasoning") else {"type": kind}


def _call(members: Attributes) -> Part:
    call_id, name, arguments = (text_at(members, member) for member in _CALL_MEMBERS)
    return provider_shapes.tool_call(call_id, name, arguments)


def documents(entries: list[Attributes]) -> list[Document]:
    found, is_exact = Exact(), True
    for members in entries:
        document: Any = {}
        for member, key in DOCUMENT_KEYS.items():
            if (value := members.get(key)) is None:
                continue
            if member == "score":
                if type(value) in (int, float) and -1e300 < value < 1e300:
                    document[member] = value
            elif member == "metadata":
                if type(value) is str and type(metadata := decode_any(value)) is dict:
                    document[member] = metadata
            elif type(value) is str:
                document[member] = value
            elif member == "id" and type(value) is int:
                document[member], is_exact = str(value), False
        is_exact = is_exact and len(document) == len(members)
        found.append(document)
    return found if is_exact else list(found)


def tools(entries: list[Attributes]) -> list[ToolDefinition] | None:
    found, is_exact = Exact(), True
    for members in entries:
        text = text_at(members, ToolAttributes.TOOL_JSON_SCHEMA)
        named = {name: members.get(key) for name, key in _TOOL_MEMBERS} if text is None else None
        schema = named or decode_any(text)
        declared = provider_shapes.tool_definitions(schema)
        is_exact = (
            is_exact
            and len(members) == len(declared) == 1
            and not named
            and tool_schema(declared[0]) == schema
        )
        found += declared
    return found if is_exact else list(found) or None


def texts(entries: list[Attributes]) -> list[str] | None:
    found = (members.get(EmbeddingAttributes.EMBEDDING_TEXT) for members in entries)
    return [text for text in found if isinstance(text, str)] or None
