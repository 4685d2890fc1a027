"""`generateContent`, plain and streamed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from spanloom.formats import members as wire
from spanloom.formats.gemini import contents
from spanloom.formats.gemini.contents import members, word
from spanloom.formats.gemini.generate_stream import Assembler
from spanloom.formats.members import NUMBER, Endpoint, Json, Members, count, obj, objs, string, total
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Inference

_PARAMETERS: Members = {
    "temperature": ("temperature", NUMBER),
    "topP": ("top_p", NUMBER),
    "frequencyPenalty": ("frequency_penalty", NUMBER),
    "presencePenalty": ("presence_penalty", NUMBER),
    "maxOutputTokens": ("max_tokens", (int,)),
    "seed": ("seed", (int,)),
}
_REPLY: Members = {"responseId": ("response_id", (str,)), "modelVersion": ("response_model", (str,))}
_OUTPUT_TYPES = {"application/json": "json", "text/plain": "text"}
_REASONS = {"other": "error", "finish_reason_unspecified": "error", "image_safety": "content_filter"}


def read_generation_config(record: Inference, config: Json, content: bool) -> None:
    wire.copy_members(record, config, _PARAMETERS)
    if "topK" in config:
        record.top_k = total(config["topK"])  # The SDK sends it as a float.
    if "thinkingConfig" in config or "thinkingLevel" in config:
        record.reasoning_level = word((members(config.get("thinkingConfig")) or config).get("thinkingLevel"))
    if "responseMimeType" in config:
        record.output_type = _OUTPUT_TYPES.get(string(config["responseMimeType"]) or "")
    if type(choices := config.get("candidateCount")) is int and choices != 1:
        record.choice_count = choices
    if content:
        record.stop_sequences = wire.strings(config.get("stopSequences"))


def _read_request(record: Inference, body: Json, content: bool) -> None:
    if config := body.get("generationConfig"):
        read_generation_config(record, members(config), content)
    if tier := body.get("serviceTier"):
        record.request_service_tier = word(tier)
    if content:
        record.system_instructions = contents.parts(body.get("systemInstruction")) or None
        record.input_messages = contents.history(body.get("contents"))
        record.tool_definitions = contents.tool_definitions(body.get("tools"))


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    wire.copy_members(record, reply, _REPLY)
    _read_usage(record, obj(reply.get("usageMetadata")))
    reasons, outputs, calls = [], [], []
    for candidate in objs(reply.get("candidates")):
        items = objs(obj(candidate.get("content")).get("parts"))
        asked = [
            (call.get("id"), call.get("name"))
            for item in items
            if "functionCall" in item and (call := obj(item["functionCall"]))
        ]
        calls += asked
        reason = messages.finish_reason(candidate.get("finishReason"))
        reason = "tool_call" if asked and reason == "stop" else _REASONS.get(reason, reason)
        reasons.append(reason)
        if content:
            outputs.append(messages.message("assistant", contents.parts({"parts": items}), None, reason))
    if not reasons and obj(reply.get("promptFeedback")).get("blockReason"):
        reasons = ["content_filter"]
    record.finish_reasons, record.output_messages = reasons or None, outputs or None
    wire.note_tool_calls(record, calls)


def _read_usage(record: Inference, usage: Json) -> None:
    # Tool results and thoughts are billed, and are counted apart from the prompt and the answer.
    record.input_tokens = total(usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount"))
    record.output_tokens = total(usage.get("candidatesTokenCount"), usage.get("thoughtsTokenCount"))
    for member, value in usage.items():
        if member in _DETAILS:
            field, read = _DETAILS[member]
            setattr(record, field, read(value))


def _audio_tokens(details: Any) -> int | None:
    for detail in objs(details):
        if detail.get("modality") == "AUDIO":
            return count(detail.get("tokenCount"))
    return None


_DETAILS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "cachedContentTokenCount": ("cache_read_tokens", count),
    "thoughtsTokenCount": ("reasoning_tokens", count),
    "promptTokensDetails": ("audio_input_tokens", _audio_tokens),
    "candidatesTokensDetails": ("audio_output_tokens", _audio_tokens),
    "serviceTier": ("response_service_tier", word),
}


GENERATE = Endpoint(partial(Inference, operation="generate_content"), _read_request, _read_reply)
GENERATE_STREAM = Endpoint(
    partial(Inference, operation="generate_content", stream=True), _read_request, _read_reply, Assembler
)
