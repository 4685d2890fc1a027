"""How OpenInference spreads one message, document, tool or text over keys."""

from __future__ import annotations

from openinference.semconv.trace import (
    AudioAttributes,
    DocumentAttributes,
    EmbeddingAttributes,
    ImageAttributes,
    ToolAttributes,
    ToolCallAttributes,
    VideoAttributes,
)
from openinference.semconv.trace import MessageAttributes as Msg
from openinference.semconv.trace import MessageContentAttributes as Content

from spanloom_conventions.model.messages import Document, Message, Part, ToolDefinition
from spanloom_conventions.model.values import dumps
from spanloom_conventions.tables.indexed import nest
from spanloom_conventions.tables.rows import TEXT_OR_JSON, Attributes

MEDIA_URLS = {
    "image": f"{Content.MESSAGE_CONTENT_IMAGE}.{ImageAttributes.IMAGE_URL}",
    "audio": f"{Content.MESSAGE_CONTENT_AUDIO}.{AudioAttributes.AUDIO_URL}",
    "video": f"{Content.MESSAGE_CONTENT_VIDEO}.{VideoAttributes.VIDEO_URL}",
    "document": f"{Content.MESSAGE_CONTENT_DOCUMENT}.{DocumentAttributes.DOCUMENT_URL}",
}
DOCUMENT_KEYS = {
    "id": DocumentAttributes.DOCUMENT_ID,
    "score": DocumentAttributes.DOCUMENT_SCORE,
    "content": DocumentAttributes.DOCUMENT_CONTENT,
    "metadata": DocumentAttributes.DOCUMENT_METADATA,
}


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
        flat[Content.MESSAGE_CONTENT_TEXT] = as_text(part.get("content"))
    elif modality in MEDIA_URLS:
        flat[MEDIA_URLS[modality]] = part.get("uri") or _data_uri(part)
    return flat


def _data_uri(part: Part) -> str | None:
    """Only a translated part has its bytes. Spanloom's own records keep just their number."""
    return f"data:{part.get('mime_type') or ''};base64,{part['content']}" if part.get("content") else None


def _tool_call(part: Part) -> Attributes:
    arguments = part.get("arguments", part.get("server_tool_call"))
    return {
        ToolCallAttributes.TOOL_CALL_ID: part.get("id"),
        ToolCallAttributes.TOOL_CALL_FUNCTION_NAME: part.get("name"),
        ToolCallAttributes.TOOL_CALL_FUNCTION_ARGUMENTS_JSON: as_text(arguments),
    }


def _tool_result(part: Part, message: Message) -> Attributes:
    return {
        Msg.MESSAGE_ROLE: "tool",
        Msg.MESSAGE_NAME: message.get("name") if message["role"] == "tool" else None,
        Msg.MESSAGE_TOOL_CALL_ID: part.get("id"),
        Msg.MESSAGE_CONTENT: as_text(part.get("response", part.get("server_tool_call_response"))),
    }


def as_text(value: object) -> str | None:
    return None if value is None else str(TEXT_OR_JSON.encode(value))


def flatten_document(document: Document) -> list[Attributes]:
    flat = {key: document.get(member) for member, key in DOCUMENT_KEYS.items()}
    flat[DocumentAttributes.DOCUMENT_METADATA] = as_text(document.get("metadata"))
    return [flat]


def documents_as_output(documents: list[Document]) -> str | None:
    """MLflow finds documents only in a span's output, in this shape. Without text there is no output."""
    if not any("content" in document for document in documents):
        return None
    return dumps([_page(document) for document in documents])


def _page(document: Document) -> dict[str, object]:
    labels = {member: value for member, value in document.items() if member not in ("content", "metadata")}
    return {"page_content": document.get("content", ""), "metadata": labels}


def tool_schema(tool: ToolDefinition) -> object:
    """Functions are given in OpenAI's shape, which OpenInference backends can replay."""
    function = {name: value for name, value in tool.items() if name != "type"}
    return {"type": "function", "function": function} if tool["type"] == "function" else tool


def flatten_tool(tool: ToolDefinition) -> list[Attributes]:
    return [{ToolAttributes.TOOL_JSON_SCHEMA: dumps(tool_schema(tool))}]


def flatten_text(text: str) -> list[Attributes]:
    return [{EmbeddingAttributes.EMBEDDING_TEXT: text}]
