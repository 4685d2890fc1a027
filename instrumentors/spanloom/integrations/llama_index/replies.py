"""Reads the reply of a model that has no traced SDK. Its `raw` member is in the provider's own words."""

from __future__ import annotations

from typing import Any

from spanloom.formats.members import Json, count, obj, objs, string
from spanloom.integrations.llama_index import content
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Inference

_INPUT = ("prompt_tokens", "input_tokens", "inputTokens", "prompt_token_count", "prompt_eval_count")
_OUTPUT = ("completion_tokens", "output_tokens", "outputTokens", "candidates_token_count", "eval_count")
_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason")


def _first(source: Json, *names: str) -> Any:
    return next((source[name] for name in names if source.get(name) is not None), None)


def read_metadata(record: Inference, reply: Any) -> None:
    """Also for each chunk of a stream, where the last value given wins."""
    raw = obj(getattr(reply, "raw", None))
    usage = obj(_first(raw, "usage", "usage_metadata") or obj(raw.get("metadata")).get("usage"))
    choice = next(iter(objs(raw.get("choices"))), raw)
    reason = string(_first(choice, *_REASONS))
    found = _usage(raw | obj(getattr(reply, "additional_kwargs", None)) | usage) | {
        "response_id": string(raw.get("id")),
        "response_model": string(raw.get("model")),
        "finish_reasons": reason and [messages.finish_reason(reason)],
    }
    vars(record).update({name: value for name, value in found.items() if value})


def _usage(usage: Json) -> dict[str, Any]:
    def tokens(*names: str) -> int:
        return count(_first(usage, *names)) or 0

    # Anthropic and Bedrock count cached tokens apart from the input, and Google thoughts apart from output.
    read = tokens("cache_read_input_tokens", "cacheReadInputTokens")
    written = tokens("cache_creation_input_tokens", "cacheWriteInputTokens")
    thoughts = tokens("thoughts_token_count")
    prompt_details = obj(usage.get("prompt_tokens_details"))
    # A gateway may add those counts to OpenAI's, whose prompt tokens already include them.
    apart = 0 if "prompt_tokens" in usage else read + written
    return {
        "input_tokens": tokens(*_INPUT) + apart,
        "output_tokens": tokens(*_OUTPUT) + thoughts,
        "cache_read_tokens": read or count(prompt_details.get("cached_tokens")),
        "cache_write_tokens": written,
        "reasoning_tokens": thoughts,
    }


def read(record: Inference, reply: Any, streamed_text: str, wants_content: bool) -> None:
    """`reply` is the whole reply, or a stream's last chunk, which should repeat all before it."""
    read_metadata(record, reply)
    item = getattr(reply, "message", None) or getattr(reply, "text", None)
    if calls := content.tool_calls(item):
        record.tool_call_ids = [call_id for call_id, _, _ in calls]
        record.tool_calls_requested = [name or "" for _, name, _ in calls]
    if not wants_content:
        return
    is_whole = not (record.ended_early or record.error_type)
    reason = ("tool_call" if calls else "stop") if is_whole else messages.finish_reason(None)
    output = content.message(item, "assistant", record.finish_reasons[0] if record.finish_reasons else reason)
    if len(streamed_text) > len(messages.text_of(output)):
        others = [part for part in output["parts"] if part["type"] != "text"]
        output["parts"] = [messages.text(streamed_text), *others]
    record.output_messages = [output]
