"""Older spellings of the GenAI convention, and OpenLLMetry's. They are written only to restore a span."""

from __future__ import annotations

from typing import Any

from spanloom_conventions.model import messages, records
from spanloom_conventions.model.messages import Message, ToolDefinition
from spanloom_conventions.model.providers import present_name, provider_named
from spanloom_conventions.model.values import dumps, parsed
from spanloom_conventions.tables import provider_json
from spanloom_conventions.tables.indexed import nest, sublist, text_at
from spanloom_conventions.tables.openinference import total_tokens
from spanloom_conventions.tables.rows import (
    JSON,
    SCALAR,
    TEXT_OR_JSON,
    Attributes,
    Codec,
    Derived,
    Flat,
    Key,
    Row,
    Spread,
    Table,
    decode_any,
    keys,
    renamed,
    same,
    text_or_json,
)

SYSTEM = "gen_ai.system"
PROMPT = "gen_ai.prompt"
COMPLETION = "gen_ai.completion"
REQUEST_TYPE = "llm.request.type"
SPAN_KIND = "traceloop.span.kind"

# OpenLLMetry's words, in any of the keys that name an operation.
OPERATIONS = {
    "completion": "text_completion",
    "embedding": "embeddings",
    "llm_request": "chat",
    "vector_db_retrieve": "retrieval",
    "execute_task": "execute_step",
    "task": "execute_step",
    "workflow": "invoke_workflow",
    "agent": "invoke_agent",
    "tool": "execute_tool",
}
_REQUEST_TYPES = {"text_completion": "completion", "embeddings": "embedding"}
_SPAN_KINDS = {OPERATIONS[word]: word for word in ("task", "workflow", "agent", "tool")}


def provider_name(system: str) -> str:
    """OpenLLMetry writes names such as `OpenAI`, and names a cloud where GenAI names its service."""
    name = system.lower()
    return provider_named(name) if name in ("aws", "azure", "google") else present_name(name)


def _spellings(field: str, *names: str, codec: Codec = SCALAR) -> list[Row]:
    return [Key(field, name, codec) for name in names]


def _operation(key: str, words: dict[str, str]) -> Derived:
    return Derived(key, lambda record: renamed(words).encode(record.operation))


def _flatten_message(message: Message) -> list[Attributes]:
    members: Attributes = {"role": message["role"], "finish_reason": message.get("finish_reason")}
    calls: list[Attributes] = []
    for part in message["parts"]:
        if part["type"] == "text":
            members["content"] = part["content"]
        elif part["type"] == "tool_call_response":
            members.update(tool_call_id=part.get("id"), content=text_or_json(part.get("response")))
        elif part["type"] == "tool_call":
            arguments = text_or_json(part.get("arguments"))
            calls.append({"id": part.get("id"), "name": part.get("name"), "arguments": arguments})
    nest(members, "tool_calls", calls)
    return [members]


def _gather_messages(entries: list[Attributes], role: str) -> list[Message]:
    found = []
    for members in entries:
        texts: Attributes = {key: value for key, value in members.items() if isinstance(value, str)}
        body = texts | {"tool_calls": sublist(texts, "tool_calls")}
        body.setdefault("content", texts.get("refusal"))
        found.append(message := provider_json.chat_message(body, role))
        if reason := texts.get("finish_reason"):
            message["finish_reason"] = messages.finish_reason(reason)
    return found


def _whole_messages(value: str, role: str) -> list[Message]:
    """The first GenAI versions gave a conversation as one string: OpenAI's JSON, or bare text."""
    bodies = parsed(value)
    if isinstance(bodies, list) and all(isinstance(body, dict) and "role" in body for body in bodies):
        return [provider_json.chat_message(body, role) for body in bodies]
    return [provider_json.chat_message({"content": value}, role)]


def _whole_text(conversation: list[Message]) -> str:
    return dumps([{"role": item["role"], "content": messages.text_of(item)} for item in conversation])


def _messages(field: str, key: str, role: str) -> list[Row]:
    return [
        Flat(field, key, _flatten_message, lambda entries: _gather_messages(entries, role)),
        Key(field, key, Codec(_whole_text, lambda value: _whole_messages(value, role))),
    ]


def _flatten_function(tool: ToolDefinition) -> list[Attributes]:
    parameters = text_or_json(tool.get("parameters"))
    return [{"name": tool["name"], "description": tool.get("description"), "parameters": parameters}]


def _gather_functions(entries: list[Attributes]) -> list[ToolDefinition]:
    schemas = ({key: parsed(value) for key, value in members.items()} for members in entries)
    return [tool for schema in schemas for tool in provider_json.tool_definitions(schema)]


def _untyped_tools(value: Any) -> list[ToolDefinition] | None:
    """OpenLLMetry leaves out the `type` that the schema requires."""
    return [tool for schema in decode_any(value) for tool in provider_json.tool_definitions(schema)] or None


def _gather_texts(entries: list[Attributes]) -> list[str]:
    return [text for members in entries if (text := text_at(members, "content")) is not None]


def _first(values: Any) -> Any:
    return values[0] if values else None


_ONE_REASON = Codec(_first, lambda reason: [messages.finish_reason(str.lower(reason))])

TABLE: Table = {
    records.Record: [
        _operation(REQUEST_TYPE, _REQUEST_TYPES),
        _operation(SPAN_KIND, _SPAN_KINDS),
        *_spellings("name", "traceloop.entity.name", "gen_ai.task.name"),
        *_spellings("input", "traceloop.entity.input", "gen_ai.task.input", codec=TEXT_OR_JSON),
        *_spellings("output", "traceloop.entity.output", "gen_ai.task.output", codec=TEXT_OR_JSON),
        Spread("metadata", "traceloop.association.properties"),
    ],
    records.Metered: [
        *keys(input_tokens="gen_ai.usage.prompt_tokens", output_tokens="gen_ai.usage.completion_tokens"),
        Derived("gen_ai.usage.total_tokens", total_tokens),
        Derived("llm.usage.total_tokens", total_tokens),
    ],
    records.ModelCall: [Key("provider", SYSTEM, Codec(same, provider_name))],
    records.Dialogue: [
        *_messages("input_messages", PROMPT, "user"),
        *_messages("output_messages", COMPLETION, "assistant"),
        Flat("tool_definitions", "llm.request.functions", _flatten_function, _gather_functions),
        Key("tool_definitions", "gen_ai.tool.definitions", Codec(dumps, _untyped_tools)),
    ],
    records.Templated: [
        *keys(
            prompt_name="traceloop.prompt.key",
            prompt_version="traceloop.prompt.version",
            prompt_template="traceloop.prompt.template",
        ),
        Key("prompt_variables", "traceloop.prompt.template_variables", JSON),
        Spread("prompt_variables", "traceloop.prompt.template_variables"),
        Spread("prompt_variables", "gen_ai.prompt.variable"),
    ],
    records.Inference: [
        *keys(
            seed="gen_ai.openai.request.seed",
            request_service_tier="gen_ai.openai.request.service_tier",
            response_service_tier="gen_ai.openai.response.service_tier",
            system_fingerprint="gen_ai.openai.response.system_fingerprint",
            cache_read_tokens="gen_ai.usage.cache_read_input_tokens",
            cache_write_tokens="gen_ai.usage.cache_creation_input_tokens",
            top_k="llm.top_k",
            frequency_penalty="llm.frequency_penalty",
            presence_penalty="llm.presence_penalty",
            stop_sequences="llm.chat.stop_sequences",
        ),
        Key("output_type", "gen_ai.openai.request.response_format", Codec(same, provider_json.output_type)),
        *_spellings("stream", "gen_ai.is_streaming", "llm.is_streaming"),
        *_spellings("reasoning_tokens", "gen_ai.usage.reasoning_tokens", "llm.usage.reasoning_tokens"),
        *_spellings(
            "finish_reasons",
            "gen_ai.response.finish_reason",
            "gen_ai.response.stop_reason",
            "llm.response.finish_reason",
            "llm.response.stop_reason",
            codec=_ONE_REASON,
        ),
    ],
    records.Embeddings: [Flat("texts", PROMPT, lambda text: [{"content": text}], _gather_texts)],
}
