"""Folds the chunks of a chat or legacy completion into a whole reply."""

from __future__ import annotations

from typing import Any

from spanloom.core.wire import Json, obj, objs, string

_ENVELOPE = ("id", "model", "service_tier", "system_fingerprint")
_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")


class _ToolCall:
    def __init__(self) -> None:
        self.id: str | None = None
        self.name: str | None = None
        self.arguments: list[str] = []


class _Choice:
    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self.texts: dict[str, list[str]] = {name: [] for name in _TEXTS}
        self.calls: list[_ToolCall] = []
        self._by_index: dict[int | None, _ToolCall] = {}

    def add_call(self, fragment: Json, content: bool) -> None:
        index, call_id = fragment.get("index"), string(fragment.get("id"))
        index = index if type(index) is int else None
        call = self._by_index.get(index)
        # Some servers give every call the same index, or none, so a new id also starts a new call.
        if call is None or (call_id and call.id and call_id != call.id):
            call = self._by_index[index] = _ToolCall()
            self.calls.append(call)
        function = obj(fragment.get("function") or fragment.get("custom"))
        call.id = call.id or call_id
        call.name = call.name or string(function.get("name"))
        if content and (piece := string(function.get("arguments") or function.get("input"))):
            call.arguments.append(piece)

    def whole(self) -> Json:
        message: Json = {name: "".join(pieces) for name, pieces in self.texts.items()}
        message["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": "".join(call.arguments) or None}}
            for call in self.calls
        ]
        return {"message": message, "finish_reason": self.finish_reason}


class ChatAssembler:
    def __init__(self, content: bool) -> None:
        self.complete = False  # Usage may follow the finish reason, so only `[DONE]` says that.
        self._content = content
        self._envelope: Json = {}
        self._choices: dict[int, _Choice] = {}

    def add(self, events: list[Any]) -> None:
        for event in events:
            if self._add_plain_text(event):
                continue
            if usage := event.get("usage"):
                self._envelope["usage"] = usage
            if "error" in event:
                self._envelope["error"] = event["error"]
            for choice in objs(event.get("choices")):
                self._add_choice(choice)
        # Azure's first chunk has an empty id and model.
        for event in (*events[:2], *events[-1:]):
            self._envelope.update({name: event[name] for name in _ENVELOPE if event.get(name)})

    def _add_plain_text(self, event: Any) -> bool:
        """Nearly every chunk is a piece of a known choice's text, and nothing else."""
        try:
            (choice,) = event["choices"]
            ((name, text),) = choice["delta"].items()
            pieces = self._choices[choice["index"]].texts[name]
        except (LookupError, TypeError, ValueError, AttributeError):
            return False
        if type(text) is not str or choice.get("finish_reason") or event.get("usage") or "error" in event:
            return False
        if self._content:
            pieces.append(text)
        return True

    def _add_choice(self, fragment: Json) -> None:
        index = fragment.get("index")
        index = index if type(index) is int else 0
        choice = self._choices.get(index) or self._choices.setdefault(index, _Choice())
        if reason := fragment.get("finish_reason"):
            choice.finish_reason = reason
        delta = fragment.get("delta")
        if type(delta) is not dict:
            delta = {"content": fragment.get("text")}
        for name, value in delta.items():
            if name in choice.texts:
                if self._content and type(value) is str:
                    choice.texts[name].append(value)
            elif name == "tool_calls":
                for call in objs(value):
                    choice.add_call(call, self._content)
            elif name == "function_call" and value:
                choice.add_call({"function": value}, self._content)

    def reply(self) -> Json:
        return self._envelope | {"choices": [choice.whole() for _, choice in sorted(self._choices.items())]}
