"""Reads usage, finish reasons and tools that a framework passes on in an unknown provider's format."""

from __future__ import annotations

from typing import Any

from spanloom.formats.anthropic import usage as anthropic
from spanloom.formats.billing import read_billed_units
from spanloom.formats.gemini import usage as gemini
from spanloom.formats.members import Json, members_of, obj, objs, string
from spanloom.formats.openai import usage as openai
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import ToolDefinition
from spanloom_conventions.model.records import Inference

# Members that hold the counts, or hold another of these.
_HOLDERS = (
    "usage", "token_usage", "usage_metadata", "usageMetadata", "token_count",
    "amazon-bedrock-invocationMetrics", "x_groq", "metadata", "meta",
)  # fmt: skip
_MAX_DEPTH = 3
_FINISH_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
# Each reader, with members that only its format has. The first that fits is used.
_READERS = (
    (openai.read_usage, {"prompt_tokens", "completion_tokens", "input_tokens_details"}),
    (gemini.read_usage, {"promptTokenCount", "prompt_token_count", "candidates_token_count"}),
    (read_billed_units, {"billed_units"}),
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


def read_usage(record: Inference, *replies: Any) -> None:
    """Each of `replies` is a reply, a chunk or its usage. A later count wins, unless it is zero."""
    for reply in replies:
        if fields := _find_usage(members_of(reply), 0):
            units = (record.billed_units or {}) | fields.get("billed_units", {})
            vars(record).update(fields, billed_units=units or None)


def _find_usage(members: Json, depth: int) -> Json:
    for name in _HOLDERS if depth < _MAX_DEPTH else ():
        if name in members and (fields := _find_usage(members_of(members[name]), depth + 1)):
            return fields
    usage = {_ANTHROPIC_NAMES.get(name, name): value for name, value in members.items()}
    found = Inference(operation=None)
    for reader, marks in _READERS:
        if not marks.isdisjoint(usage):
            reader(found, usage)
            break
    return {name: value for name, value in found.present().items() if value or name == "billed_usd"}


def stated_reason(reply: Any) -> str | None:
    """The finish reason of a reply or of its first choice."""
    members = obj(reply)
    choice = next(iter(objs(members.get("choices") or members.get("candidates"))), members)
    reasons = (getattr(reason, "value", reason) for reason in map(choice.get, _FINISH_REASONS))
    return next(filter(string, reasons), None)


def tool_definitions(tools: Any) -> list[ToolDefinition] | None:
    definitions = []
    for tool in objs(tools):
        for spec in objs(tool.get("function_declarations")) or [obj(tool.get("function")) or tool]:
            if name := string(spec.get("name")):
                schema = spec.get("parameters") or spec.get("input_schema")
                definitions.append(messages.tool_definition(name, string(spec.get("description")), schema))
    return definitions or None
