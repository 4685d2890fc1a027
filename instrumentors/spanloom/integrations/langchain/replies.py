"""LangChain's account of a model's reply, for models whose own client is not traced."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from spanloom.extend import messages, model_call, parsed
from spanloom.formats.members import Json, count, note_tool_calls, obj
from spanloom.integrations.langchain import content
from spanloom.integrations.langchain.objects import first_string, is_a

# By how a key ends, since a service tier or a cache's lifetime may come first: `priority_cache_read`.
_DETAILS = {
    "input_token_details": {
        "cache_read": "cache_read_tokens",
        "cache_creation": "cache_write_tokens",
        "audio": "audio_input_tokens",
    },
    "output_token_details": {"reasoning": "reasoning_tokens", "audio": "audio_output_tokens"},
}
_CACHE_LIFETIMES = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")


class Reply:
    """One choice, from a whole message or its chunks. LangChain's own `+` can change the chunks."""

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

    def usage(self) -> Counter[str]:
        """From LangChain's own member. Each chunk reports what it adds."""
        totals: Counter[str] = Counter()
        for message in self._messages:
            if usage := vars(message).get("usage_metadata"):
                totals += _counts(usage)
        return totals

    def message(self, reason: str) -> messages.Message:
        parts = [messages.text(text) for text in self._texts]
        parts += [part for message in self._messages for part in content.content_parts(message)]
        calls = [messages.tool_call(call["id"], call["name"], call["args"] or {}) for call in self.calls]
        return messages.message("assistant", [*_joined(parts), *calls], None, reason)


def keep(chunks: list[Any], chunk: Any) -> None:
    """In older releases, adding chunks up appends to the first one's list of blocks, so that is copied."""
    if not chunks and is_a(chunk, "BaseMessage") and isinstance(chunk.content, list):
        chunk = chunk.model_copy(update={"content": list(chunk.content)})
    chunks.append(chunk)


def _continues(call: Json, piece: Json) -> bool:
    """The index alone does not say, because some providers give every call the index 0, or none."""
    if piece.get("index") != call.get("index") or not isinstance(call["args"] or "", str):
        return False
    if piece.get("id") and call["id"]:
        return bool(piece["id"] == call["id"])
    return not (piece.get("name") and call["name"] and isinstance(parsed(call["args"]), dict))


def _counts(usage: Json) -> Counter[str]:
    found = Counter({field: count(usage.get(field)) or 0 for field in ("input_tokens", "output_tokens")})
    for group, fields in _DETAILS.items():
        for key, amount in obj(usage.get(group)).items():
            found.update(
                {field: count(amount) or 0 for ending, field in fields.items() if key.endswith(ending)}
            )
    # Anthropic's cache writes are listed by lifetime, in some releases in place of their sum.
    by_lifetime = sum(count(obj(usage.get("input_token_details")).get(key)) or 0 for key in _CACHE_LIFETIMES)
    found["cache_write_tokens"] = found["cache_write_tokens"] or by_lifetime
    if (
        usage.get("total_tokens")
        == found["input_tokens"] + found["output_tokens"] + found["reasoning_tokens"]
    ):
        found["output_tokens"] += found["reasoning_tokens"]  # The provider counts reasoning apart.
    return found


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
        if usage := first.usage():  # Every choice repeats the request's usage.
            vars(record).update(usage)
        else:
            model_call.read_usage(record, first.details)
    stated = [model_call.stated_reason(reply.details) for reply in replies]
    if any(stated):
        record.finish_reasons = [messages.finish_reason(reason) for reason in stated]
    note_tool_calls(record, [(each["id"], each["name"]) for reply in replies for each in reply.calls])
    if call.wants_content:
        pairs = zip(replies, stated, strict=True)
        record.output_messages = [reply.message(call.finish_reason(reason)) for reply, reason in pairs]
