"""Messages, tools and settings in a provider's own JSON, as other instrumentations copy them to spans."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message, Part, ToolDefinition
from spanloom_conventions.model.values import data_uri_summary, parsed
from spanloom_conventions.tables.rows import decode_any

# A request's member: the record field.
_SETTINGS = {
    "model_name": "request_model",
    "model": "request_model",
    "max_output_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "candidate_count": "choice_count",
    "output_dimensionality": "dimensions",
    "stop": "stop_sequences",
    "stop_sequences": "stop_sequences",
    "encoding_format": "encoding_formats",
}
_LISTS = ("stop_sequences", "encoding_formats")
_OUTPUT_TYPES = {"json_object": "json", "json_schema": "json", "text": "text"}
_SCHEMA_MEMBERS = ("parameters", "input_schema", "parameters_json_schema")
_ROLES = {"model": "assistant", "ai": "assistant", "human": "user"}


def settings(request: dict[str, Any], usual: Mapping[str, str]) -> dict[str, Any]:
    """Record fields from a request's members. `usual` names the fields of those that need no conversion."""
    fields = {}
    for name, value in request.items():
        if name in usual:
            if value is not None:
                fields[usual[name]] = value
        elif name == "reasoning" and isinstance(value, dict):
            fields.setdefault("reasoning_level", value.get("effort"))
        elif name == "response_format":
            fields["output_type"] = output_type(value)
        elif name in _SETTINGS and value is not None:
            is_one_of_many = isinstance(value, str) and _SETTINGS[name] in _LISTS
            fields.setdefault(_SETTINGS[name], [value] if is_one_of_many else value)
    return fields


def output_type(response_format: Any) -> str | None:
    name = response_format.get("type") if isinstance(response_format, dict) else response_format
    return _OUTPUT_TYPES.get(name) if isinstance(name, str) else None


def role(name: object, default: str = "user") -> str:
    return _ROLES.get(name, name) if isinstance(name, str) else default


def tool_call(call_id: str | None, name: str | None, arguments: Any) -> Part:
    part = messages.tool_call(call_id, name, None)
    if arguments is not None:
        part["arguments"] = decode_any(arguments)
    return part


def media(modality: str, url: str) -> Part:
    """Unlike `messages.media` this keeps inline bytes, because a translation loses nothing."""
    summary = data_uri_summary(url)
    if summary is None:
        return messages.media(modality, url)
    part = messages.blob(modality, summary[0])
    part["content"] = url.partition(";base64,")[2]
    return part


def tool_definitions(schema: Any) -> list[ToolDefinition]:
    """One schema can declare several functions, as Gemini's does."""
    if not isinstance(schema, dict):
        return []
    if isinstance(declared := schema.get("function_declarations"), list):
        return [tool for function in declared for tool in tool_definitions(function)]
    body = schema["function"] if isinstance(schema.get("function"), dict) else schema
    kind, name, description = schema.get("type", "function"), body.get("name"), body.get("description")
    name = name if isinstance(name, str) else schema.get("type")
    if not (isinstance(kind, str) and isinstance(name, str)):
        return []
    parameters = next((body[member] for member in _SCHEMA_MEMBERS if member in body), None)
    description = description if isinstance(description, str) else None
    return [messages.tool_definition(name, description, parameters, kind)]


def chat_message(body: Mapping[str, Any], default_role: str) -> Message:
    """A message as OpenAI's chat API spells it, which the older GenAI events follow."""
    speaker, content = role(body.get("role"), default_role), body.get("content")
    if speaker == "tool":
        parts = [messages.tool_result(body.get("id") or body.get("tool_call_id"), content)]
    else:
        parts = _content_parts(content)
    for call in parsed(body.get("tool_calls")) or ():
        function = call.get("function") or call
        parts.append(tool_call(call.get("id"), function.get("name"), function.get("arguments")))
    return messages.message(speaker, parts)


def _content_parts(content: Any) -> list[Part]:
    if isinstance(content, str):
        return [messages.text(content)]
    return [_content_part(block) for block in content or ()]


def _content_part(block: Mapping[str, Any]) -> Part:
    if isinstance(block.get("text"), str):
        return messages.text(block["text"])
    if block["type"] == "image_url":
        return media("image", block["image_url"]["url"])
    return {"type": block["type"]}
