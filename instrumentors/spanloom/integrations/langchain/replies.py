"""LangChain's account of a model's reply, for models whose own client is not traced."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from spanloom.extend import messages, model_call, parsed
from spanloom.formats import any_provider
from spanloom.formats.members import Json, count, first_string, note_tool_calls, obj
from spanloom.integrations.langchain import content
from spanloom.integrations.langchain.objects import is_a

# OpenAI's names by the ending of LangChain's, since a tier may come first, as in `priority_cache_read`.
_OPENAI_NAMES = {
    "cache_read": "cached_tokens",
    "cache_creation": "cache_write_tokens",
    "audio": "audio_tokens",
    "reasoning": "reasoning_tokens",
}
_SHORT_LIVED, _LONG_LIVED = "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"


class Reply:
    """One choice, from a whole message or its chunks. LangChain's `+` is avoided, as it can change them."""

    def __init__(self, pieces: Sequence[Any], details: Json | None = None) -> None:
        self._texts = [piece for piece in pieces if isinstance(piece, str)]
        self._messages = [piece for piece in pieces if not isinstance(piece, str)]
        self.details: Json = dict(details or ())
        self.calls: list[Json] = []
        for message in self._messages:
            for source in (message.additional_kwargs, message.response_metadata):
                self.details.update((key, value) for key, value in source.items() if value)
            for piece in vars(message).get("tool_call_chunks") or content.tool_calls(message):
                self._add_to_calls(piece)

    def _add_to_calls(self, piece: Json) -> None:
        call = next((call for call in reversed(self.calls) if _continues(call, piece)), None)
        if call is None:
            self.calls.append({"id": None, "name": None, "args": None} | piece)
            return
        call["id"] = call["id"] or piece.get("id")
        call["args"] = (call["args"] or "") + (piece.get("args") or "")
        if piece.get("name") != call["name"]:  # Some providers repeat it, and some send it in parts.
            call["name"] = (call["name"] or "") + (piece.get("name") or "")

    def usage(self) -> Json:
        """The `usage_metadata`, in the shape of OpenAI's usage. Each chunk reports what it adds."""
        reports = [usage for message in self._messages if (usage := vars(message).get("usage_metadata"))]
        inputs = _summed(report.get("input_token_details") for report in reports)
        outputs = _summed(report.get("output_token_details") for report in reports)
        # Anthropic's cache writes are listed by lifetime, in some releases in place of their sum.
        inputs["cache_write_tokens"] = (
            inputs["cache_write_tokens"] or inputs[_SHORT_LIVED] + inputs[_LONG_LIVED]
        )
        details = {**inputs, "cache_write_tokens_details": dict(inputs)}
        return {**_summed(reports), "input_tokens_details": details, "output_tokens_details": dict(outputs)}

    def message(self, reason: str) -> messages.Message:
        parts = [messages.text(text) for text in self._texts]
        parts += [part for message in self._messages for part in content.content_parts(message)]
        calls = [messages.tool_call(call["id"], call["name"], call["args"] or {}) for call in self.calls]
        return messages.message("assistant", [*_joined(parts), *calls], None, reason)


def append_chunk(chunks: list[Any], chunk: Any) -> None:
    """In older releases, adding chunks up appends to the first one's list of blocks, so that is copied."""
    if not chunks and is_a(chunk, "BaseMessage") and isinstance(chunk.content, list):
        chunk = chunk.model_copy(update={"content": list(chunk.content)})
    chunks.append(chunk)


def _continues(call: Json, piece: Json) -> bool:
    """Whether the piece belongs to this call. Some providers give every call the index 0, or none."""
    if piece.get("index") != call.get("index") or not isinstance(call["args"] or "", str):
        return False
    if piece.get("id") and call["id"]:
        return bool(piece["id"] == call["id"])
    return not (piece.get("name") and call["name"] and isinstance(parsed(call["args"]), dict))


def _summed(reports: Iterable[Any]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for report in reports:
        for key, amount in obj(report).items():
            name = next((name for ending, name in _OPENAI_NAMES.items() if key.endswith(ending)), key)
            totals[name] += count(amount) or 0
    return +totals


def _joined(parts: list[messages.Part]) -> Iterable[messages.Part]:
    for kind, run in groupby(parts, lambda part: part["type"]):
        if kind in ("text", "reasoning"):
            join = messages.text if kind == "text" else messages.reasoning
            yield join("".join(part["content"] for part in run))
        else:
            yield from run


def read_replies(call: model_call.InferenceCall, replies: list[Reply]) -> None:
    record, first = call.record, replies[0]
    record.response_model = first_string(first.details, ("model_name", "model", "model_id"))
    if not record.cache_hit:
        record.response_id = first_string(first.details, ("id", "response_id"))
        record.response_service_tier = first_string(first.details, ("service_tier",))
        # Every choice repeats the request's usage. The provider's own adds what it charged.
        any_provider.read_usage(record, first.details, first.usage())
    stated = [any_provider.stated_reason(reply.details) for reply in replies]
    if any(stated):
        record.finish_reasons = [messages.finish_reason(reason) for reason in stated]
    note_tool_calls(record, [(each["id"], each["name"]) for reply in replies for each in reply.calls])
    if call.wants_content:
        pairs = zip(replies, stated, strict=True)
        record.output_messages = [reply.message(call.finish_reason(reason)) for reply, reason in pairs]
