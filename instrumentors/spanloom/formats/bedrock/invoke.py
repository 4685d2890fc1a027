"""InvokeModel, whose body is in the format of the model's vendor. Bedrock adds token counts for them all."""

from __future__ import annotations

from functools import partial
from typing import Any

from spanloom.formats import members
from spanloom.formats.anthropic.messages import MESSAGES
from spanloom.formats.bedrock.converse import CONVERSE
from spanloom.formats.embeddings import EMBEDDINGS
from spanloom.formats.members import (
    UNMETERED,
    Assembler,
    Endpoint,
    Json,
    first_string,
    member_table,
    obj,
    objs,
)
from spanloom.formats.openai.chat import CHAT
from spanloom.formats.rerank import RERANK
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Inference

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
        return EMBEDDINGS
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
    _pieces: list[str] = []
    _reply: Json = {}

    def add(self, events: list[Any]) -> None:
        for event in events:
            choice = _choices(event)[0]
            self._pieces += [first_string(choice, _TEXTS) or ""] if self._content else []
            found = {"stop_reason": first_string(choice, _REASONS), "error": event.get("error")}
            self._reply |= {name: value for name, value in found.items() if value}

    def reply(self) -> Json:
        return self._reply | {"text": "".join(self._pieces)}


TEXT = Endpoint(partial(Inference, operation="text_completion"), _read_request, _read_reply, _Assembler)
