"""LangChain's account of a model's reply, for models whose own client is not traced."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from spanloom.formats.members import Json, count, obj
from spanloom.integrations.langchain import content
from spanloom.integrations.langchain.objects import first_string
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message, Part
from spanloom_conventions.model.records import Inference

_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_USAGE = {
    "input_tokens": (None, "input_tokens"),
    "output_tokens": (None, "output_tokens"),
    "cache_read_tokens": ("input_token_details", "cache_read"),
    "cache_write_tokens": ("input_token_details", "cache_creation"),
    "audio_input_tokens": ("input_token_details", "audio"),
    "reasoning_tokens": ("output_token_details", "reasoning"),
    "audio_output_tokens": ("output_token_details", "audio"),
}
_LEGACY_USAGE = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}


class Reply:
    """One choice, from a whole message or its chunks. LangChain's own `+` can change the chunks."""

    def __init__(self, pieces: Sequence[Any], details: Json | None = None) -> None:
        self._texts = [piece for piece in pieces if isinstance(piece, str)]
        self._messages = [piece for piece in pieces if not isinstance(piece, str)]
        self.details: Json = dict(details or ())
        for message in self._messages:
            self.details.update((key, value) for key, value in message.response_metadata.items() if value)
        self.calls = self._calls()

    def _calls(self) -> list[Json]:
        calls: dict[object, Json] = {}
        for message in self._messages:
            for piece in vars(message).get("tool_call_chunks") or content.tool_calls(message):
                index = piece.get("index")
                call = calls.get(index)
                if call is None:
                    calls[object() if index is None else index] = {
                        "id": None,
                        "name": None,
                        "args": None,
                    } | piece
                else:
                    call["args"] = (call["args"] or "") + (piece.get("args") or "")
                    call.update((key, piece.get(key)) for key in ("id", "name") if not call[key])
        return list(calls.values())

    def usage(self) -> dict[str, int]:
        """Each chunk reports what it adds."""
        totals: dict[str, int] = {}
        for message in self._messages:
            if usage := vars(message).get("usage_metadata"):
                for field, (group, key) in _USAGE.items():
                    if amount := count((obj(usage.get(group)) if group else usage).get(key)):
                        totals[field] = totals.get(field, 0) + amount
        if totals:
            return totals
        legacy = obj(self.details.get("token_usage"))
        return {field: amount for field, key in _LEGACY_USAGE.items() if (amount := count(legacy.get(key)))}

    def message(self, reason: str) -> Message:
        parts = [messages.text(text) for text in self._texts]
        parts += [part for message in self._messages for part in content.content_parts(message)]
        calls = [messages.tool_call(call["id"], call["name"], call["args"]) for call in self.calls]
        return messages.message("assistant", [*_joined(parts), *calls], None, reason)


def _joined(parts: list[Part]) -> Iterable[Part]:
    for kind, run in groupby(parts, lambda part: part["type"]):
        if kind in ("text", "reasoning"):
            join = messages.text if kind == "text" else messages.reasoning
            yield join("".join(part["content"] for part in run))
        else:
            yield from run


def read_replies(record: Inference, replies: list[Reply], wants_content: bool) -> None:
    first = replies[0]
    record.response_model = first_string(first.details, ("model_name", "model", "model_id"))
    if not record.cache_hit:
        record.response_id = first_string(first.details, ("id", "response_id"))
        vars(record).update(first.usage())  # Every choice repeats the request's usage.
    stated = [first_string(reply.details, _REASON_KEYS) for reply in replies]
    if any(stated):
        record.finish_reasons = [messages.finish_reason(reason) for reason in stated]
    if calls := [call for reply in replies for call in reply.calls]:
        record.tool_calls_requested = [call["name"] or "" for call in calls]
        record.tool_call_ids = [call["id"] for call in calls]
    if wants_content:
        unstated = None if record.error_type or record.ended_early else "tool_call" if calls else "stop"
        record.output_messages = [
            reply.message(messages.finish_reason(reason or unstated))
            for reply, reason in zip(replies, stated, strict=True)
        ]
