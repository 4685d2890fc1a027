"""How OpenInference spreads messages, documents, tools and texts over keys, and how to gather them again."""

from __future__ import annotations

from typing import Any

from openinference.semconv.trace import (
    AudioAttributes,
    DocumentAttributes,
    EmbeddingAttributes,
    ImageAttributes,
    ToolAttributes,
    VideoAttributes,
)
from openinference.semconv.trace import MessageAttributes as Msg
from openinference.semconv.trace import MessageContentAttributes as Content
from openinference.semconv.trace import ToolCallAttributes as Call

from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Document, Message, Part, ToolDefinition
from spanloom_conventions.model.values import dumps
from spanloom_conventions.tables import provider_json
from spanloom_conventions.tables.indexed import nest, sublist, text_at
from spanloom_conventions.tables.rows import Attributes, decode_any, double, text_or_json

_MEDIA_URLS = {
    "image": f"{Content.MESSAGE_CONTENT_IMAGE}.{ImageAttributes.IMAGE_URL}",
    "audio": f"{Content.MESSAGE_CONTENT_AUDIO}.{AudioAttributes.AUDIO_URL}",
    "video": f"{Content.MESSAGE_CONTENT_VIDEO}.{VideoAttributes.VIDEO_URL}",
    "document": f"{Content.MESSAGE_CONTENT_DOCUMENT}.{DocumentAttributes.DOCUMENT_URL}",
}
_CALL_MEMBERS = (Call.TOOL_CALL_ID, Call.TOOL_CALL_FUNCTION_NAME, Call.TOOL_CALL_FUNCTION_ARGUMENTS_JSON)


def flatten_message(message: Message) -> list[Attributes]:
    """A tool result is a message of its own in OpenInference, so one message can become several."""
    parts = message["parts"]
    if len(parts) == 1 and parts[0]["type"] == "text" and "name" not in message:
        return [{Msg.MESSAGE_ROLE: message["role"], Msg.MESSAGE_CONTENT: parts[0].get("content")}]
    results: list[Attributes] = []
    calls: list[Part] = []
    contents: list[Part] = []
    for part in parts:
        if part["type"] in ("tool_call_response", "server_tool_call_response"):
            results.append(_tool_result(part, message))
        elif part["type"] in ("tool_call", "server_tool_call"):
            calls.append(part)
        else:
            contents.append(part)
    if results and not calls and not contents:
        return results

    flat: Attributes = {Msg.MESSAGE_ROLE: message["role"], Msg.MESSAGE_NAME: message.get("name")}
    if len(contents) == 1 and contents[0]["type"] == "text":
        flat[Msg.MESSAGE_CONTENT] = contents[0].get("content")
    else:
        nest(flat, Msg.MESSAGE_CONTENTS, [_content(part) for part in contents])
    if calls:
        nest(flat, Msg.MESSAGE_TOOL_CALLS, [_tool_call(part) for part in calls])
    return [*results, flat]


def flatten_instructions(parts: list[Part]) -> list[Attributes]:
    return flatten_message({"role": "system", "parts": parts})


def _content(part: Part) -> Attributes:
    modality = part.get("modality")
    flat: Attributes = {Content.MESSAGE_CONTENT_TYPE: modality or part["type"]}
    if modality is None:
        flat[Content.MESSAGE_CONTENT_TEXT] = text_or_json(part.get("content"))
    elif modality in _MEDIA_URLS:
        flat[_MEDIA_URLS[modality]] = part.get("uri") or _data_uri(part)
    return flat


def _data_uri(part: Part) -> str | None:
    """Only a translated part has its bytes. Spanloom's own records keep just their number."""
    return f"data:{part.get('mime_type') or ''};base64,{part['content']}" if part.get("content") else None


def _tool_call(part: Part) -> Attributes:
    arguments = part.get("arguments", part.get("server_tool_call"))
    return {
        Call.TOOL_CALL_ID: part.get("id"),
        Call.TOOL_CALL_FUNCTION_NAME: part.get("name"),
        Call.TOOL_CALL_FUNCTION_ARGUMENTS_JSON: text_or_json(arguments),
    }


def _tool_result(part: Part, message: Message) -> Attributes:
    return {
        Msg.MESSAGE_ROLE: "tool",
        Msg.MESSAGE_NAME: message.get("name") if message["role"] == "tool" else None,
        Msg.MESSAGE_TOOL_CALL_ID: part.get("id"),
        Msg.MESSAGE_CONTENT: text_or_json(part.get("response", part.get("server_tool_call_response"))),
    }


def gather_messages(entries: list[Attributes]) -> list[Message]:
    return [_gather_message(members) for members in entries]


def _gather_message(members: Attributes) -> Message:
    role, content = provider_json.role(members.get(Msg.MESSAGE_ROLE)), text_at(members, Msg.MESSAGE_CONTENT)
    parts = [] if content is None else [messages.text(content)]
    if parts and role != "tool" and len(members) == 2 and Msg.MESSAGE_ROLE in members:
        return messages.message(role, parts)  # A quick path for plain text, which is most of a long chat.
    parts += filter(None, map(_gather_content, sublist(members, Msg.MESSAGE_CONTENTS)))
    call_id = text_at(members, Msg.MESSAGE_TOOL_CALL_ID)
    if role == "tool" or call_id is not None:
        result = messages.tool_result(call_id, None)
        if parts:
            result["response"] = messages.text_of({"role": role, "parts": parts})
        parts = [result, *(part for part in parts if part["type"] != "text")]
    # A call may be given twice: in its place among the contents, and in the list of calls.
    placed = list(parts)
    parts += [
        call for call in map(_gather_call, sublist(members, Msg.MESSAGE_TOOL_CALLS)) if call not in placed
    ]
    if name := text_at(members, Msg.MESSAGE_FUNCTION_CALL_NAME):
        parts.append(
            provider_json.tool_call(None, name, text_at(members, Msg.MESSAGE_FUNCTION_CALL_ARGUMENTS_JSON))
        )
    return messages.message(role, parts, text_at(members, Msg.MESSAGE_NAME))


def _gather_content(members: Attributes) -> Part | None:
    kind = text_at(members, Content.MESSAGE_CONTENT_TYPE) or "text"
    text = text_at(members, Content.MESSAGE_CONTENT_TEXT)
    if kind == "tool_use":
        return _gather_call(members)
    if kind in _MEDIA_URLS:
        url = text_at(members, _MEDIA_URLS[kind])
        return provider_json.media(kind, url) if url else messages.blob(kind)
    if text is not None:
        return {"type": kind, "content": text}
    return None if kind in ("text", "reasoning") else {"type": kind}


def _gather_call(members: Attributes) -> Part:
    call_id, name, arguments = (text_at(members, member) for member in _CALL_MEMBERS)
    return provider_json.tool_call(call_id, name, arguments)


def flatten_document(document: Document) -> list[Attributes]:
    return [
        {
            DocumentAttributes.DOCUMENT_ID: document.get("id"),
            DocumentAttributes.DOCUMENT_SCORE: double(document.get("score")),
            DocumentAttributes.DOCUMENT_CONTENT: document.get("content"),
            DocumentAttributes.DOCUMENT_METADATA: text_or_json(document.get("metadata")),
        }
    ]


def gather_documents(entries: list[Attributes]) -> list[Document]:
    return [_gather_document(members) for members in entries]


def _gather_document(members: Attributes) -> Document:
    document: Document = {}
    if type(given_id := members.get(DocumentAttributes.DOCUMENT_ID)) in (str, int):
        document["id"] = str(given_id)
    score: Any = members.get(DocumentAttributes.DOCUMENT_SCORE)
    if type(score) in (int, float) and abs(score) < 1e300:
        document["score"] = float(score)
    if (content := text_at(members, DocumentAttributes.DOCUMENT_CONTENT)) is not None:
        document["content"] = content
    if type(metadata := decode_any(text_at(members, DocumentAttributes.DOCUMENT_METADATA))) is dict:
        document["metadata"] = metadata
    return document


def documents_as_output(documents: list[Document]) -> str | None:
    """MLflow finds documents only in a span's output, in this shape. Without text there is no output."""
    if not any("content" in document for document in documents):
        return None
    return dumps([_page(document) for document in documents])


def _page(document: Document) -> dict[str, object]:
    labels = {member: value for member, value in document.items() if member not in ("content", "metadata")}
    return {"page_content": document.get("content", ""), "metadata": labels}


def flatten_tool(tool: ToolDefinition) -> list[Attributes]:
    """Functions are given in OpenAI's shape, which OpenInference backends can replay."""
    function = {name: value for name, value in tool.items() if name != "type"}
    schema = {"type": "function", "function": function} if tool["type"] == "function" else tool
    return [{ToolAttributes.TOOL_JSON_SCHEMA: dumps(schema)}]


def gather_tools(entries: list[Attributes]) -> list[ToolDefinition] | None:
    found = []
    for members in entries:
        text = text_at(members, ToolAttributes.TOOL_JSON_SCHEMA)
        name, description = (
            members.get(ToolAttributes.TOOL_NAME),
            members.get(ToolAttributes.TOOL_DESCRIPTION),
        )
        schema = {"name": name, "description": description} if text is None else decode_any(text)
        found += provider_json.tool_definitions(schema)
    return found or None


def flatten_text(text: str) -> list[Attributes]:
    return [{EmbeddingAttributes.EMBEDDING_TEXT: text}]


def gather_texts(entries: list[Attributes]) -> list[str] | None:
    found = (text_at(members, EmbeddingAttributes.EMBEDDING_TEXT) for members in entries)
    return [text for text in found if text is not None] or None
