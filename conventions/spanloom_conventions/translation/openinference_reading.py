"""Reads the facts that OpenInference spreads over several keys, or leaves in a provider's raw payload."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

import msgspec
from openinference.semconv.trace import ChoiceAttributes, PromptAttributes, ToolCallAttributes
from openinference.semconv.trace import SpanAttributes as Span

from spanloom_conventions.model import messages, records
from spanloom_conventions.model.messages import Message
from spanloom_conventions.model.providers import PROVIDERS
from spanloom_conventions.model.records import Record
from spanloom_conventions.tables import legacy, neutral, provider_json
from spanloom_conventions.tables.indexed import text_at
from spanloom_conventions.tables.openinference_lists import gather_messages
from spanloom_conventions.tables.rows import MALFORMED, Attributes, Flat, Lists, Row, decode_any

_BY_HOST_AND_API = {names.openinference: name for name, names in PROVIDERS.items() if names.openinference}
# Of the providers that share a host, the table has the most general one last.
_BY_HOST = {host: name for (host, _), name in _BY_HOST_AND_API.items()}
# GenAI 1.41 requires a reason on each output message, and `error` would claim a failure.
_NO_REASON = "unknown"


class _Payload(msgspec.Struct):
    id: str | None = None
    response_id: str | None = None
    model: str | None = None


_decode_payload = msgspec.json.Decoder(_Payload).decode
_NO_PAYLOAD = _Payload()


def complete(record: Record, attributes: Attributes, lists: Lists, origins: Mapping[str, Row]) -> None:
    """`origins` has the row from which each field was read."""
    if isinstance(record, records.Inference):
        _dialogue(record, attributes, lists, origins)
        _add_members(record.documents or [], attributes)
        _models(record, attributes, text_at(attributes, Span.LLM_MODEL_NAME))
        if "provider" not in origins or origins["provider"].key == Span.LLM_SYSTEM:
            record.provider = _provider(attributes)
    elif isinstance(record, records.Embeddings):
        _models(record, attributes, text_at(attributes, Span.EMBEDDING_MODEL_NAME))
        if record.provider is None and (provider := _provider(attributes)):
            record.provider = provider
    elif isinstance(record, records.Retrieval):
        # An empty list flattens into no keys.
        is_empty = attributes.get(neutral.RETURNED) == 0 or record.output in ([], {"documents": []})
        if record.documents is None and is_empty:
            record.documents = []
        _add_members(record.documents or [], attributes)
    elif isinstance(record, records.Tool) and (
        call_id := text_at(attributes, ToolCallAttributes.TOOL_CALL_ID)
    ):
        record.call_id = record.call_id or call_id


def _provider(attributes: Attributes) -> str | None:
    host, api = text_at(attributes, Span.LLM_PROVIDER), text_at(attributes, Span.LLM_SYSTEM)
    if host is None:
        return api and legacy.provider_name(api)
    return _BY_HOST_AND_API.get((host, api or "")) or _BY_HOST.get(host) or legacy.provider_name(host)


def _payload(attributes: Attributes, key: str) -> _Payload:
    try:
        text = attributes.get(key)
        return _decode_payload(text) if isinstance(text, str) and text.startswith("{") else _NO_PAYLOAD
    except (*MALFORMED, msgspec.DecodeError):
        return _NO_PAYLOAD


def _models(record: records.ModelCall, attributes: Attributes, served: str | None) -> None:
    """The plain model name is the one that answered if that is known, and otherwise the one asked for."""
    has_reply = isinstance(record, records.Inference) and record.output is None
    reply = _payload(attributes, Span.OUTPUT_VALUE) if has_reply else _NO_PAYLOAD
    if record.response_id is None and (found := reply.id or reply.response_id):
        record.response_id = found
    if record.request_model is None and served is not None:
        asked = _payload(attributes, Span.INPUT_VALUE).model
        record.request_model = asked or (served if record.response_model is None else None)
    if record.response_model is None:
        record.response_model = reply.model if served == record.request_model else served


def _dialogue(
    record: records.Inference, attributes: Attributes, lists: Lists, origins: Mapping[str, Row]
) -> None:
    sent = lists.get(Span.LLM_INPUT_MESSAGES)
    if sent and record.system_instructions is None and not isinstance(origins.get("input_messages"), Flat):
        _instructions(record, sent)
    if record.input_messages is None and (prompts := _texts(attributes, lists, Span.LLM_PROMPTS)):
        record.input_messages = [messages.said("user", text) for text in prompts]
        if record.operation == records.Inference.operation:
            record.operation = "text_completion"
    if record.output_messages is None and (choices := _texts(attributes, lists, Span.LLM_CHOICES)):
        record.output_messages = [messages.said("assistant", text) for text in choices]
    if record.finish_reasons is None and (reason := text_at(attributes, Span.LLM_FINISH_REASON)):
        record.finish_reasons = [messages.finish_reason(reason)]
    origin = origins.get("output_messages")
    if record.output_messages and (origin is None or origin.key == Span.LLM_OUTPUT_MESSAGES):
        _replies(record, record.output_messages, attributes.get(Span.LLM_FUNCTION_CALL))


def _instructions(record: records.Inference, entries: list[Attributes]) -> None:
    """Finds instructions that were sent separately: the flattened list has one more system message."""
    history = record.input_messages or []
    in_history = len(list(takewhile(lambda message: message["role"] == "system", history)))
    leading = gather_messages(entries[: in_history + 1])
    if len(leading) > in_history and all(message["role"] == "system" for message in leading):
        record.system_instructions = leading[0]["parts"]


def _texts(attributes: Attributes, lists: Lists, key: str) -> list[str]:
    if key in lists:
        member = PromptAttributes.PROMPT_TEXT if key == Span.LLM_PROMPTS else ChoiceAttributes.COMPLETION_TEXT
        given = [members.get(member) for members in lists[key]]
    else:
        given = attributes.get(key, [])
    return [text for text in given if isinstance(text, str)] if isinstance(given, (list, tuple)) else []


def _replies(record: records.Inference, replies: list[Message], function_call: Any) -> None:
    reasons = record.finish_reasons or ()
    for position, reply in enumerate(replies):
        reply["finish_reason"] = reasons[position] if position < len(reasons) else _NO_REASON
    parts, function_call = replies[0]["parts"], function_call and decode_any(function_call)
    if isinstance(function_call, dict) and not any(part["type"] == "tool_call" for part in parts):
        name = text_at(function_call, "name")
        parts.append(provider_json.tool_call(None, name, function_call.get("arguments")))


def _add_members(documents: list[Any], attributes: Attributes) -> None:
    for member, key in neutral.DOCUMENT_MEMBERS.items():
        if isinstance(values := attributes.get(key), (list, tuple)) and len(values) == len(documents):
            for document, value in zip(documents, values, strict=True):
                if value and isinstance(value, str):
                    document.setdefault(member, value)
