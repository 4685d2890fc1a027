"""Finds the usage in a reply that a framework passes on in the words of an unknown provider."""

from __future__ import annotations

from typing import Any

from spanloom.formats.anthropic import usage as anthropic
from spanloom.formats.cohere import search as cohere
from spanloom.formats.gemini import usage as gemini
from spanloom.formats.members import Json, members_of
from spanloom.formats.openai import usage as openai
from spanloom_conventions.model.records import Inference

# Members that hold the counts, or hold another of these.
_HOLDERS = (
    "usage", "token_usage", "usage_metadata", "usageMetadata", "token_count",
    "amazon-bedrock-invocationMetrics", "x_groq", "metadata", "meta",
)  # fmt: skip
_MAX_DEPTH = 3
# Each reader, with members that only its format has. The first that fits is used.
_READERS = (
    (openai.read_usage, {"prompt_tokens", "completion_tokens", "input_tokens_details"}),
    (gemini.read_usage, {"promptTokenCount", "prompt_token_count", "candidates_token_count"}),
    (cohere.read_usage, {"billed_units"}),
    (anthropic.read_usage, {"input_tokens", "output_tokens"}),
)
# Bedrock, Ollama and watsonx count as Anthropic does, under other names.
_ANTHROPIC_NAMES = {
    **dict.fromkeys(
        ("inputTokens", "inputTokenCount", "input_token_count", "prompt_eval_count"), "input_tokens"
    ),
    **dict.fromkeys(
        ("outputTokens", "outputTokenCount", "generated_token_count", "eval_count"), "output_tokens"
    ),
    **dict.fromkeys(("cacheReadInputTokens", "cacheReadInputTokenCount"), "cache_read_input_tokens"),
    **dict.fromkeys(("cacheWriteInputTokens", "cacheWriteInputTokenCount"), "cache_creation_input_tokens"),
}


def read(record: Inference, reply: Any) -> None:
    """Add what a reply, a chunk or its usage says. A count that is zero or absent changes nothing."""
    if fields := _find(members_of(reply), 0):
        units = (record.billed_units or {}) | fields.get("billed_units", {})
        vars(record).update(fields, billed_units=units or None)


def _find(members: Json, depth: int) -> Json:
    for name in _HOLDERS if depth < _MAX_DEPTH else ():
        if name in members and (fields := _find(members_of(members[name]), depth + 1)):
            return fields
    usage = {_ANTHROPIC_NAMES.get(name, name): value for name, value in members.items()}
    found = Inference(operation=None)
    for reader, marks in _READERS:
        if not marks.isdisjoint(usage):
            reader(found, usage)
            break
    return {name: value for name, value in found.present().items() if value or name == "billed_usd"}
