"""`generateContent`, plain and streamed."""

from __future__ import annotations

from functools import partial

from spanloom.formats import evidence, members
from spanloom.formats.billing import note_units
from spanloom.formats.gemini import contents
from spanloom.formats.gemini.contents import camel_cased, enum_name
from spanloom.formats.gemini.generate_stream import GenerateAssembler
from spanloom.formats.gemini.usage import read_usage
from spanloom.formats.members import Endpoint, Json, member_table, obj, objs, string, strings, total
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Part
from spanloom_conventions.model.records import Inference

_PARAMETERS = member_table(
    "temperature",
    "seed",
    topP="top_p",
    frequencyPenalty="frequency_penalty",
    presencePenalty="presence_penalty",
    maxOutputTokens="max_tokens",
)
_REPLY = member_table(responseId="response_id", modelVersion="response_model")
_OUTPUT_TYPES = {"application/json": "json", "text/plain": "text"}
_FILTERED = ("image_safety", "image_prohibited_content", "image_recitation", "model_armor")
_QUERIES = ("webSearchQueries", "imageSearchQueries", "retrievalQueries")


def read_generation_config(record: Inference, config: Json, content: bool) -> None:
    members.copy_members(record, config, _PARAMETERS)
    if "topK" in config:
        record.top_k = total(config["topK"])  # The SDK sends it as a float.
    if "thinkingConfig" in config or "thinkingLevel" in config:
        record.reasoning_level = enum_name(
            (camel_cased(config.get("thinkingConfig")) or config).get("thinkingLevel")
        )
    if "responseMimeType" in config:
        record.output_type = _OUTPUT_TYPES.get(string(config["responseMimeType"]) or "")
    if type(choices := config.get("candidateCount")) is int and choices != 1:
        record.choice_count = choices
    if content:
        record.stop_sequences = strings(config.get("stopSequences"))


def _read_request(record: Inference, body: Json, content: bool) -> None:
    if config := body.get("generationConfig"):
        read_generation_config(record, camel_cased(config), content)
    if tier := body.get("serviceTier"):
        record.request_service_tier = enum_name(tier)
    if content:
        record.system_instructions = contents.parts(body.get("systemInstruction")) or None
        record.input_messages = contents.history(body.get("contents"))
        record.tool_definitions = contents.tool_definitions(body.get("tools"))


def _read_reply(record: Inference, reply: Json, content: bool) -> None:
    members.copy_members(record, reply, _REPLY)
    read_usage(record, reply.get("usageMetadata"))
    reasons, outputs, calls = [], [], []
    for candidate in objs(reply.get("candidates")):
        items = objs(obj(candidate.get("content")).get("parts"))
        asked = [
            (call.get("id"), call.get("name"))
            for item in items
            if "functionCall" in item and (call := obj(item["functionCall"]))
        ]
        calls += asked
        reason = members.finish_reason(record, candidate.get("finishReason"))
        reason = (
            "tool_call" if asked and reason == "stop" else "content_filter" if reason in _FILTERED else reason
        )
        reasons.append(reason)
        if "groundingMetadata" in candidate or "urlContextMetadata" in candidate:
            _read_grounding(record, candidate, content)
        if content:
            parts = contents.parts({"parts": items}) + _evidence(candidate, reason)
            outputs.append(messages.message("assistant", parts, None, reason))
    if not reasons and obj(reply.get("promptFeedback")).get("blockReason"):
        reasons = ["content_filter"]
    record.output_messages = outputs or None
    members.note_finish_reasons(record, reasons)
    members.note_tool_calls(record, calls)


def _read_grounding(record: Inference, candidate: Json, content: bool) -> None:
    grounding = obj(candidate.get("groundingMetadata"))
    chunks = objs(grounding.get("groundingChunks"))
    # Whether a search is billed depends on a free allowance, of which the reply says nothing.
    if any(map(grounding.get, _QUERIES)) or any("web" in chunk or "maps" in chunk for chunk in chunks):
        note_units(record, grounded_prompts=1)
    found = [obj(source) for chunk in chunks for source in chunk.values()]
    sources = [_source(chunk, position) for position, chunk in enumerate(found)]
    pages = objs(obj(candidate.get("urlContextMetadata")).get("urlMetadata"))
    evidence.note_sources(record, sources + [{"url": page.get("retrievedUrl")} for page in pages], content)


def _source(chunk: Json, position: int) -> Json:
    """A chunk from a file search has no id, so it is known by its store and its place in the reply."""
    if store := string(chunk.get("fileSearchStore")):
        return {"id": f"{store}#{position}", "filename": chunk.get("title"), **chunk}
    return {"id": chunk.get("sourceUri") or f"#{position}", **chunk}


def _evidence(candidate: Json, reason: str) -> list[Part]:
    """What a candidate says beside its content: its searches, its citations, and why it failed."""
    parts = []
    grounding = obj(candidate.get("groundingMetadata"))
    if queries := [query for name in _QUERIES for query in strings(grounding.get(name)) or ()]:
        parts.append(messages.server_tool_call(None, "grounding", {"queries": queries}))
    cited = {
        name: grounding[name] for name in ("groundingChunks", "groundingSupports") if grounding.get(name)
    }
    parts += evidence.citation_parts(cited | obj(candidate.get("citationMetadata")))
    if reason not in ("stop", "tool_call") and (explanation := string(candidate.get("finishMessage"))):
        parts.append(evidence.unknown_part("google", "finishMessage", explanation))
    return parts


GENERATE = Endpoint(partial(Inference, operation="generate_content"), _read_request, _read_reply)
GENERATE_STREAM = Endpoint(
    partial(Inference, operation="generate_content", stream=True),
    _read_request,
    _read_reply,
    GenerateAssembler,
)
