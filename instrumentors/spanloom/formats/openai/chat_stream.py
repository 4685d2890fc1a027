"""Folds the chunks of a chat or legacy completion into a whole reply."""

from __future__ import annotations

from typing import Any

import msgspec

from spanloom.formats.members import Assembler, Json, Scalar, joined_pieces, obj, objs, string
from spanloom.formats.openai.common import blocks
from spanloom_conventions.model.values import dumps

# Where Perplexity and Z.ai list the pages that they searched.
SOURCE_LISTS = ("search_results", "citations", "web_search")
_ENVELOPE = ("model", "service_tier", "system_fingerprint", *SOURCE_LISTS)
THOUGHTS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")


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
    reasoning_text: Any = None
    thinking: Any = None
    tool_calls: list[_CallPiece | list[Any] | Scalar] | Json | Scalar = None
    function_call: _Function | list[Any] | Scalar = None
    reasoning_details: Any = None
    annotations: Any = None
    audio: Any = None
    images: Any = None
    executed_tools: Any = None
    context: Any = None


_EMPTY_DELTA = _Delta()


class _ChoicePiece(msgspec.Struct, gc=False):
    index: Any = None
    delta: _Delta | list[Any] | Scalar = None
    text: Any = None
    finish_reason: Any = None
    usage: Any = None
    error: Any = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_ChoicePiece | list[Any] | Scalar] | Json | Scalar = None
    usage: Any = None
    error: Any = None
    id: Any = None
    model: Any = None
    service_tier: Any = None
    system_fingerprint: Any = None
    x_groq: Any = None
    search_results: Any = None
    citations: Any = None
    web_search: Any = None


class _ToolCall(msgspec.Struct):
    index: int | None
    id: str | None = None
    name: str | None = None
    arguments: list[str] = []

    def is_continued_by(self, index: int | None, call_id: str | None, name: str | None) -> bool:
        """Some servers give every call the same index, or none. Then its id or its name tells it apart."""
        if index != self.index:
            return False
        if call_id and self.id:
            return call_id == self.id
        return not (name and self.name) or (name == self.name and index is not None)


class _Choice(msgspec.Struct):
    _content: bool
    finish_reason: str | None = None
    pieces: list[Any] = []  # of `content`: strings, or lists of blocks
    _calls: list[_ToolCall] = []
    _extras: list[_Delta] = []

    def add_extras(self, delta: _Delta) -> None:
        """Add the members of a delta other than `content`."""
        if type(delta.tool_calls) is list:
            for piece in delta.tool_calls:
                if type(piece) is _CallPiece:
                    function = (
                        piece.function if piece.custom is None else _call_body(piece.function, piece.custom)
                    )
                    self._add_call(piece.index, piece.id, function)
        if delta.function_call:
            self._add_call(-1, None, delta.function_call)
        if self._content or delta.annotations or delta.executed_tools or delta.context:
            self._extras.append(delta)

    def _add_call(self, index: Any, call_id: Any, function: Any) -> None:
        function = function if type(function) is _Function else _Function()
        index, call_id, name = index if type(index) is int else None, string(call_id), string(function.name)
        for call in reversed(self._calls):
            if call.is_continued_by(index, call_id, name):
                break
        else:
            self._calls.append(call := _ToolCall(index))
        call.id, call.name = call.id or call_id, call.name or name
        if self._content and (piece := function.arguments or function.input):
            call.arguments.append(piece if type(piece) is str else dumps(piece))

    def whole(self) -> Json:
        message = _extra_members(self._extras) if self._extras else {}
        try:
            message["content"] = "".join(self.pieces)
        except TypeError:
            message["content"] = joined_pieces([block for piece in self.pieces for block in blocks(piece)])
        message["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": "".join(call.arguments)}}
            for call in self._calls
        ]
        return {"message": message, "finish_reason": self.finish_reason}


def _call_body(function: Any, custom: Any) -> Any:
    """A piece may have both `function` and `custom`, one of them empty."""
    return function if type(function) is _Function and (function.name or function.arguments) else custom


def _extra_members(deltas: list[_Delta]) -> Json:
    def text(pieces: Any) -> str:
        return "".join(piece for piece in pieces if type(piece) is str)

    def items(name: str) -> list[Json]:
        return [item for delta in deltas if (listed := getattr(delta, name)) for item in objs(listed)]

    message: Json = {name: text(getattr(delta, name) for delta in deltas) for name in ("refusal", *THOUGHTS)}
    message |= {name: items(name) for name in ("reasoning_details", "annotations", "images")}
    audio = [obj(delta.audio) for delta in deltas if delta.audio]
    message["audio"] = {name: text(piece.get(name) for piece in audio) for name in ("data", "transcript")}
    message["context"] = next((delta.context for delta in deltas if delta.context), None)
    # Groq sends each tool twice, the second time with its output.
    message["executed_tools"] = list(
        {str(tool.get("index")): tool for tool in items("executed_tools")}.values()
    )
    return message


class ChatAssembler(Assembler):
    """It never sets `complete`. Usage may follow the finish reason, so only `[DONE]` ends a stream."""

    event_type = _Chunk

    _envelope: Json = {}
    _choices: dict[int, _Choice] = {}

    def add(self, events: list[_Chunk]) -> None:
        for event in events:
            if event.usage or (event.x_groq and obj(event.x_groq).get("usage")):
                self._add_usage(event.usage or event.x_groq["usage"])
            if event.error:
                self._envelope["error"] = event.error
            if type(event.choices) is list:
                for piece in event.choices:
                    if type(piece) is _ChoicePiece:
                        self._add_choice(piece)
        # Azure's first chunk has an empty id and model. Groq's last can have another id.
        if not self._envelope.get("id"):
            self._envelope["id"] = next((event.id for event in events if event.id), None)
        for event in (*events[:2], *events[-2:]):
            self._envelope.update({name: value for name in _ENVELOPE if (value := getattr(event, name))})

    def _add_usage(self, usage: Any) -> None:
        """Some gateways send the input first and the output last, each with a zero for the other."""
        known = self._envelope.setdefault("usage", {})
        known.update({name: value for name, value in obj(usage).items() if value or not known.get(name)})

    def _add_choice(self, piece: _ChoicePiece) -> None:
        index = piece.index if type(piece.index) is int else 0
        choice = self._choices.get(index) or self._choices.setdefault(index, _Choice(self._content))
        if piece.finish_reason:
            choice.finish_reason = piece.finish_reason
        if piece.usage:  # Moonshot's place for it
            self._add_usage(piece.usage)
        if piece.error:
            self._envelope["error"] = piece.error
        text = piece.text
        if type(delta := piece.delta) is _Delta:
            text, delta.content = delta.content or text, None
            if delta != _EMPTY_DELTA:
                choice.add_extras(delta)
        if self._content and text:
            choice.pieces.append(text)

    def reply(self) -> Json:
        return self._envelope | {"choices": [choice.whole() for _, choice in sorted(self._choices.items())]}
