"""Folds the chunks of a chat or legacy completion into a whole reply."""

from __future__ import annotations

from typing import Any, ClassVar

import msgspec

from spanloom.formats.members import Json, Scalar, string

_ENVELOPE = ("id", "model", "service_tier", "system_fingerprint")
_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")


class _Function(msgspec.Struct, gc=False):
    name: Any = None
    arguments: Any = None
    input: Any = None


class _CallPiece(msgspec.Struct, gc=False):
    index: Any = None
    id: Any = None
    function: _Function | list[Any] | Scalar = None
    custom: _Function | list[Any] | Scalar = None


class _Delta(msgspec.Struct, gc=False):
    content: Any = None
    refusal: Any = None
    reasoning_content: Any = None
    reasoning: Any = None
    tool_calls: list[_CallPiece | list[Any] | Scalar] | Json | Scalar = None
    function_call: _Function | list[Any] | Scalar = None


class _ChoicePiece(msgspec.Struct, gc=False):
    index: Any = None
    delta: _Delta | list[Any] | Scalar = None
    text: Any = None
    finish_reason: Any = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_ChoicePiece | list[Any] | Scalar] | Json | Scalar = None
    usage: Any = None
    error: Any = None
    id: Any = None
    model: Any = None
    service_tier: Any = None
    system_fingerprint: Any = None


class _ToolCall:
    def __init__(self) -> None:
        self.id: str | None = None
        self.name: str | None = None
        self.arguments: list[str] = []


class _Choice:
    def __init__(self, content: bool) -> None:
        self.finish_reason: str | None = None
        self.texts: dict[str, list[str]] = {name: [] for name in _TEXTS}
        self._content = content
        self._calls: list[_ToolCall] = []
        self._by_index: dict[int | None, _ToolCall] = {}

    def add_further(self, delta: _Delta) -> None:
        """All of a delta but its `content`."""
        if type(delta.tool_calls) is list:
            for piece in delta.tool_calls:
                if type(piece) is _CallPiece:
                    self._add_call(piece.index, piece.id, piece.function or piece.custom)
        if delta.function_call:
            self._add_call(None, None, delta.function_call)
        if self._content and (delta.refusal or delta.reasoning_content or delta.reasoning):
            for name in _TEXTS[1:]:
                if type(text := getattr(delta, name)) is str:
                    self.texts[name].append(text)

    def _add_call(self, index: Any, call_id: Any, function: Any) -> None:
        index, call_id = index if type(index) is int else None, call_id and string(call_id)
        call = self._by_index.get(index)
        # Some servers give every call the same index, or none, so a new id also starts a new call.
        if call is None or (call_id and call.id and call_id != call.id):
            call = self._by_index[index] = _ToolCall()
            self._calls.append(call)
        call.id = call.id or call_id or None
        if type(function) is _Function:
            call.name = call.name or string(function.name)
            if self._content and type(piece := function.arguments or function.input) is str:
                call.arguments.append(piece)

    def whole(self) -> Json:
        message: Json = {name: "".join(pieces) for name, pieces in self.texts.items()}
        message["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": "".join(call.arguments) or None}}
            for call in self._calls
        ]
        return {"message": message, "finish_reason": self.finish_reason}


class ChatAssembler:
    event_type: ClassVar[Any] = _Chunk

    def __init__(self, content: bool) -> None:
        self.complete = False  # Usage may follow the finish reason, so only `[DONE]` says that.
        self._content = content
        self._envelope: Json = {}
        self._choices: dict[int, _Choice] = {}

    def add(self, events: list[_Chunk]) -> None:
        for event in events:
            if event.usage:
                self._envelope["usage"] = event.usage
            if event.error:
                self._envelope["error"] = event.error
            if type(event.choices) is list:
                for piece in event.choices:
                    if type(piece) is _ChoicePiece:
                        self._add_choice(piece)
        # Azure's first chunk has an empty id and model.
        for event in (*events[:2], *events[-1:]):
            self._envelope.update({name: value for name in _ENVELOPE if (value := getattr(event, name))})

    def _add_choice(self, piece: _ChoicePiece) -> None:
        index = piece.index if type(piece.index) is int else 0
        choice = self._choices.get(index) or self._choices.setdefault(index, _Choice(self._content))
        if piece.finish_reason:
            choice.finish_reason = piece.finish_reason
        text = piece.text
        if type(delta := piece.delta) is _Delta:
            text = delta.content
            if (
                delta.tool_calls
                or delta.reasoning_content
                or delta.reasoning
                or delta.refusal
                or delta.function_call
            ):
                choice.add_further(delta)
        if self._content and type(text) is str:
            choice.texts["content"].append(text)

    def reply(self) -> Json:
        return self._envelope | {"choices": [choice.whole() for _, choice in sorted(self._choices.items())]}
