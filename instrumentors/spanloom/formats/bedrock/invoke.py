"""InvokeModel, whose body is in the format of the model's vendor. Bedrock adds token counts for them all."""

from __future__ import annotations

from functools import partial
from typing import Any

import msgspec

from spanloom.formats import members
from spanloom.formats.anthropic.messages import MESSAGES
from spanloom.formats.bedrock.converse import CONVERSE
from spanloom.formats.members import (
    UNMETERED,
    Assembler,
    Endpoint,
    Json,
    count,
    first_string,
    member_table,
    obj,
    objs,
)
from spanloom.formats.openai.chat import CHAT
from spanloom.formats.rerank import RERANK
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Embeddings, Inference

_PARAMETERS = member_table(
    "temperature",
    "top_p",
    "max_tokens",
    topP="top_p",
    p="top_p",
    **dict.fromkeys(("max_gen_len", "maxTokenCount", "max_tokens_to_sample"), "max_tokens"),
)
# Member names in the formats of Meta, Amazon's Titan, Mistral, Cohere, DeepSeek and Anthropic's first API.
_PROMPTS = ("prompt", "inputText", "message")
_CHOICES = ("results", "outputs", "generations", "choices")
_TEXTS = ("generation", "outputText", "text", "completion")
_REASONS = ("stop_reason", "completionReason", "finish_reason")


def endpoint_for(model: str, body: Json) -> Endpoint:
    if "embed" in model or "texts" in body or body.keys() & {"dimensions", "normalize"}:
        return EMBED
    if "query" in body and "documents" in body:
        return RERANK
    if "anthropic_version" in body and "prompt" not in body:
        return MESSAGES
    if history := objs(body.get("messages")):
        blocks = objs(history[0].get("content"))
        return CONVERSE if blocks and "type" not in blocks[0] else CHAT
    return TEXT if first_string(body, _PROMPTS) and "stability" not in model else UNMETERED


def _choices(reply: Json) -> list[Json]:
    return next((choices for name in _CHOICES if (choices := objs(reply.get(name)))), [reply])


def _read_request(record: Inference, body: Json, content: bool) -> None:
    members.copy_members(record, body | obj(body.get("textGenerationConfig")), _PARAMETERS)
    if content:
        record.input_messages = [messages.said("user", first_string(body, _PROMPTS) or "")]


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    if error := obj(reply.get("error")):
        members.note_error(record, error.get("type"), error.get("message"))
    choices = _choices(reply)
    reasons = [members.finish_reason(record, first_string(choice, _REASONS)) for choice in choices]
    members.note_finish_reasons(record, reasons)
    if content:
        record.output_messages = [
            messages.message("assistant", [messages.text(first_string(choice, _TEXTS) or "")], None, reason)
            for choice, reason in zip(choices, reasons, strict=True)
        ]


class _Assembler(Assembler):
    def __init__(self, content: bool) -> None:
        super().__init__(content)
        self._pieces: list[str] = []
        self._reply: Json = {}

    def add(self, events: list[Any]) -> None:
        for event in events:
            choice = _choices(event)[0]
            self._pieces += [first_string(choice, _TEXTS) or ""] if self._content else []
            found = {"stop_reason": first_string(choice, _REASONS), "error": event.get("error")}
            self._reply |= {name: value for name, value in found.items() if value}

    def reply(self) -> Json:
        return self._reply | {"text": "".join(self._pieces)}


class _Vectors(msgspec.Struct, rename="camel"):
    input_text_token_count: Any = None
    embedding: msgspec.Raw = msgspec.Raw()
    embeddings: list[msgspec.Raw] | dict[str, list[msgspec.Raw]] | None = None


def _decode_vectors(body: bytes) -> Json:
    reply = msgspec.json.decode(body, type=_Vectors)
    vectors = reply.embeddings.get("float") if isinstance(reply.embeddings, dict) else reply.embeddings
    length = members.dimensions(bytes(vectors[0] if vectors else reply.embedding))
    return {"tokens": reply.input_text_token_count, "dimensions": length}


def _read_embed_request(record: Embeddings, body: Json, content: bool) -> None:
    texts = members.strings(body.get("texts", body.get("inputText")))
    record.input_count = len(texts or ()) or None
    record.texts = texts if content else None


def _read_embed_reply(record: Embeddings, reply: Json, content: bool) -> None:
    record.input_tokens = record.input_tokens or count(reply["tokens"])
    record.dimensions = reply["dimensions"]


TEXT = Endpoint(partial(Inference, operation="text_completion"), _read_request, _read_reply, _Assembler)
EMBED = Endpoint(Embeddings, _read_embed_request, _read_embed_reply, decode=_decode_vectors)
