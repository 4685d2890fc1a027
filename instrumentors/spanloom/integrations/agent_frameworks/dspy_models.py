"""DSPy's own model client, which has one form of request and reply for every provider."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from spanloom import extend
from spanloom.extend import Hook, Inference, Invocation, Listener, messages, model_call
from spanloom.formats.members import joined_text, note_tool_calls, total

_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_USAGE = {name: name for name in _COUNTS} | {
    "audio_input_tokens": "input_audio_tokens",
    "audio_output_tokens": "output_audio_tokens",
}


class _ModelCall(model_call.InferenceCall):
    def start(self) -> Inference:
        model = self.argument("lm")
        prefix, _, name = model.model.partition("/")
        record = Inference(
            provider=extend.provider_named(prefix) if name else None, request_model=name or prefix
        )
        if url := model.kwargs.get("api_base") or model.kwargs.get("base_url"):
            vars(record).update(extend.origin_of(url, record.provider or "openai"))
        return record

    def read_exchange(self) -> None:
        record, request = self.record, self.argument("call").request
        self.read_parameters(
            {each.name: getattr(request.config, each.name) for each in fields(request.config)}
        )
        system = [messages.text(request.system)] if type(request.system) is str else _parts(request.system)
        self.read_instructions(joined_text(system))
        if self.wants_content:
            record.system_instructions = system or None
            record.input_messages = [
                messages.message(each.role, _parts(each.parts)) for each in request.messages
            ]
            tools = [each for each in request.tools if each.type == "function"]
            definitions = [messages.tool_definition(t.name, t.description, t.parameters) for t in tools]
            record.tool_definitions = definitions or None
        if self.result is not None:
            self._read_replies(self.result.responses)

    def _read_replies(self, replies: Any) -> None:
        """There is one reply, with its own usage, for each candidate that was asked for."""
        record = self.record
        record.response_id, record.response_model = replies[0].id, replies[0].model
        record.finish_reasons = [messages.finish_reason(reply.finish_reason) for reply in replies]
        calls = [part for part in replies[0].message.parts if part.type == "tool_call"]
        note_tool_calls(record, [(call.id, call.name) for call in calls])
        if self.result.cache_hit:
            record.cache_hit = True
        else:
            for field, name in _USAGE.items():
                setattr(record, field, total(*(getattr(reply.usage, name) for reply in replies)) or None)
        if self.wants_content:
            record.output_messages = [
                messages.message("assistant", _parts(reply.message.parts), None, reason)
                for reply, reason in zip(replies, record.finish_reasons, strict=True)
            ]


def _parts(parts: Any) -> list[messages.Part]:
    return [_part(part) for part in parts or ()]


def _part(part: Any) -> messages.Part:
    if part.type == "tool_call":
        return messages.tool_call(part.id, part.name, part.input)
    if part.type == "tool_result":
        return messages.tool_result(part.id, joined_text(_parts(part.content)))
    if isinstance(text := getattr(part, "text", None), str):
        return messages.reasoning(text) if part.type == "thinking" else messages.text(text)
    return messages.blob(part.type, getattr(part, "media_type", None), getattr(part, "data", None))


def _note_retry(current: _ModelCall, call: Invocation, will_retry: bool) -> None:
    if will_retry:
        extend.try_again(current.operation, call.argument("exc"))


HOOKS: list[extend.Installer] = [
    Hook("dspy.clients.execution:{,a}execute", _ModelCall),
    Listener("dspy.clients.execution:_retryable", result=_note_retry, within=_ModelCall.current),
]
