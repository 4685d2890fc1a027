"""Gathers messages, documents, tools and texts from OpenInference's keys. See `openinference_lists`."""

from __future__ import annotations

from typing import Any

from openinference.semconv.trace import DocumentAttributes, EmbeddingAttributes, ToolAttributes
from openinference.semconv.trace import MessageAttributes as Msg
from openinference.semconv.trace import MessageContentAttributes as Content
from openinference.semconv.trace import ToolCallAttributes as Call

from spanloom_conventions import messages as build
from spanloom_conventions import provider_shapes
from spanloom_conventions.indexed import sublist, text_at
from spanloom_conventions.messages import Document, Message, Part, ToolDefinition
from spanloom_conventions.openinference_lists import MEDIA_URLS
from spanloom_conventions.rows import Attributes
from spanloom_conventions.values import parsed


def messages(entries: list[Attributes]) -> list[Message]:
    return [_message(members) for members in entries]


def _message(members: Attributes) -> Message:
    role = provider_shapes.role(members.get(Msg.MESSAGE_ROLE))
    content = text_at(members, Msg.MESSAGE_CONTENT)
    if len(members) == 2 and content is not None and role != "tool" and Msg.MESSAGE_ROLE in members:
        return {"role": role, "parts": [build.text(content)]}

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
        parts.append(build.tool_call(None, name, members.get(Msg.MESSAGE_FUNCTION_CALL_ARGUMENTS_JSON)))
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
    return build.tool_call(
        text_at(members, Call.TOOL_CALL_ID),
        text_at(members, Call.TOOL_CALL_FUNCTION_NAME),
        members.get(Call.TOOL_CALL_FUNCTION_ARGUMENTS_JSON),
    )


def documents(entries: list[Attributes]) -> list[Document]:
    return [_document(members) for members in entries]


def _document(members: Attributes) -> Document:
    metadata: Any = parsed(members.get(DocumentAttributes.DOCUMENT_METADATA))
    document = build.document(
        members.get(DocumentAttributes.DOCUMENT_ID), members.get(DocumentAttributes.DOCUMENT_SCORE)
    )
    if (content := text_at(members, DocumentAttributes.DOCUMENT_CONTENT)) is not None:
        document["content"] = content
    if isinstance(metadata, dict):
        document["metadata"] = metadata
    return document


def tools(entries: list[Attributes]) -> list[ToolDefinition] | None:
    found = []
    for members in entries:
        schema = parsed(members.get(ToolAttributes.TOOL_JSON_SCHEMA)) or {
            "name": members.get(ToolAttributes.TOOL_NAME),
            "description": members.get(ToolAttributes.TOOL_DESCRIPTION),
        }
        found += provider_shapes.tool_definitions(schema)
    return found or None


def texts(entries: list[Attributes]) -> list[str] | None:
    found = (text_at(members, EmbeddingAttributes.EMBEDDING_TEXT) for members in entries)
    return [text for text in found if text is not None] or None
