"""Gemini's contents, as messages."""

from __future__ import annotations

import re
from enum import Enum
from functools import lru_cache
from typing import Any

from spanloom.formats import evidence
from spanloom.formats.members import Json, history_message, obj, objs, string
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message, Part, ToolDefinition

_SCHEMA_NAMES = {"ref": "$ref", "defs": "$defs"}
_SCHEMA_COUNTS = re.compile("(?:min|max)(?:Items|Length|Properties)")
_JSON_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")


@lru_cache(maxsize=512)
def _camel_case(name: str) -> str:
    return re.sub("_([a-z])", lambda match: match[1].upper(), name)


def camel_cased(value: Any) -> Json:
    """An object's members. The API takes both `mimeType` and `mime_type`, and the SDK sends either."""
    return {_camel_case(name): item for name, item in obj(value).items() if item is not None}


def enum_name(value: Any) -> str | None:
    """An enum's value in lower case. The SDK gives either the member or its string."""
    text = string(value.value if isinstance(value, Enum) else value)
    return text and text.lower()


def history(contents: Any) -> list[Message] | None:
    return [
        history_message("assistant" if each.get("role") == "model" else each.get("role"), parts(each))
        for each in objs(contents)
    ] or None


def parts(content: Any) -> list[Part]:
    return [part for item in objs(obj(content).get("parts")) if (part := _part(item)) is not None]


def _part(part: Json) -> Part | None:
    if isinstance(text := part.get("text"), str):
        return (messages.reasoning if part.get("thought") else messages.text)(text) if text else None
    part = camel_cased(part)
    if call := obj(part.get("functionCall")):
        return messages.tool_call(string(call.get("id")), string(call.get("name")), call.get("args"))
    if result := obj(part.get("functionResponse")):
        return messages.tool_result(string(result.get("id")), result.get("response"))
    if source := camel_cased(part.get("inlineData") or part.get("fileData")):
        return media(string(source.get("mimeType")), string(source.get("fileUri")), source.get("data"))
    if code := obj(part.get("executableCode")):
        return messages.server_tool_call(string(code.get("id")), "code_execution", {"code": code.get("code")})
    if ran := obj(part.get("codeExecutionResult")):
        details = {"outcome": ran.get("outcome"), "output": ran.get("output")}
        return messages.server_tool_result(string(ran.get("id")), "code_execution", details)
    if call := camel_cased(part.get("toolCall")):
        details = {"arguments": call["args"]} if "args" in call else {}
        return messages.server_tool_call(
            string(call.get("id")), enum_name(call.get("toolType")) or "tool", details
        )
    if ran := camel_cased(part.get("toolResponse")):
        details = {"output": evidence.readable(ran["response"])} if "response" in ran else {}
        return messages.server_tool_result(
            string(ran.get("id")), enum_name(ran.get("toolType")) or "tool", details
        )
    kind = next((name for name in part if not name.startswith("thought")), None)
    return None if kind is None else evidence.unknown_part("google", kind, part)


def media(mime_type: str | None, uri: str | None, data: Any, modality: str | None = None) -> Part:
    modality = modality or (mime_type or "").partition("/")[0]
    modality = modality if modality in ("image", "audio", "video") else "document"
    return messages.media(modality, uri, mime_type) if uri else messages.blob(modality, mime_type, data)


def tool_definitions(tools: Any) -> list[ToolDefinition] | None:
    """Of a built-in tool only the kind is read: its settings can hold credentials."""
    definitions = []
    for tool in objs(tools):
        for kind, settings in camel_cased(tool).items():
            if kind != "functionDeclarations":
                definitions.append(messages.tool_definition(kind, kind=kind))
                continue
            for function in map(camel_cased, objs(settings)):
                name, description = string(function.get("name")) or "", string(function.get("description"))
                schema = function.get("parametersJsonSchema") or _json_schema(function.get("parameters"))
                definitions.append(messages.tool_definition(name, description, schema))
    return definitions or None


def _json_schema(given: Any) -> Json | None:
    """Gemini's own schemas have upper-case types, `nullable`, and counts as strings."""
    schema: Json = {}
    for name, value in camel_cased(given).items():
        if name in ("properties", "defs"):
            value = {key: _json_schema(each) or {} for key, each in obj(value).items()}
        elif name == "anyOf":
            value = [_json_schema(each) or {} for each in objs(value)]
        elif name in ("items", "additionalProperties") and not isinstance(value, bool):
            value = _json_schema(value) or {}
        elif name == "ref" and isinstance(value, str):
            value = value.replace("#/defs/", "#/$defs/")
        elif _SCHEMA_COUNTS.fullmatch(name) and isinstance(value, str) and value.isdecimal():
            value = int(value)
        schema[_SCHEMA_NAMES.get(name, name)] = value
    if (
        not isinstance(schema.get("type"), list)
        and (kind := enum_name(schema.pop("type", None))) in _JSON_TYPES
    ):
        schema = {"type": [kind, "null"] if schema.pop("nullable", False) else kind, **schema}
    return schema or None
