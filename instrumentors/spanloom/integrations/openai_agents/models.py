"""Model calls. A provider's client beneath fills in the span; without one, the SDK's own account does."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from spanloom.extend import ABANDONED, Hook, Inference, Installer, model_call, plain, provider_named
from spanloom.formats.members import Assembler, Json, obj, string
from spanloom.formats.openai.responses import RESPONSES

_SETTINGS = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "max_tokens", "reasoning")
_PLACEHOLDER_ID = "__fake_id__"


class _ModelCall(model_call.InferenceCall):
    _assembler: Assembler | None = None
    _last_event: Any = None

    def start(self) -> Inference:
        kind: type = type(self.instance)
        name, family = string(getattr(self.instance, "model", None)), _family(kind)
        if family == "router" and name and "/" in name:
            prefix, _, name = name.partition("/")
            return Inference(provider=provider_named(prefix), request_model=name)
        return Inference(provider="openai" if family == "openai" else None, request_model=name)

    def read_item(self, item: Any) -> None:
        self._last_event = item
        super().read_item(item)

    def read_chunk(self, chunk: Any) -> None:
        if self._assembler is None:
            assert RESPONSES.new_assembler is not None
            self._assembler = RESPONSES.new_assembler(self.wants_content)
        self._assembler.add([obj(chunk)])

    def before_end(self) -> None:
        # The runner stops reading at the last event, without waiting for the stream's end.
        if self.record.ended_early == ABANDONED and obj(self._last_event).get("type") == "response.completed":
            self.record.ended_early = None
        super().before_end()

    def read_exchange(self) -> None:
        record, result = self.record, self.result
        self.read_instructions(self.argument("system_instructions"))
        RESPONSES.read_request(record, self._request(), self.wants_content)
        if self._assembler is not None:
            reply = self._assembler.reply()
        elif result is not None:
            reply = vars(result) | {"id": result.response_id, "status": "completed"}
            record.provider_request_id = string(result.request_id)
        else:
            return
        RESPONSES.read_reply(record, reply | {"usage": plain(reply.get("usage"))}, self.wants_content)
        if record.response_id == _PLACEHOLDER_ID:
            record.response_id = None
        if not (record.input_tokens or record.output_tokens):
            record.input_tokens = record.output_tokens = None  # The SDK says zero for unknown.

    def _request(self) -> Json:
        """The call as a Responses request, which is the format of the SDK's items."""
        given = self.argument
        request = {name: getattr(given("model_settings"), name, None) for name in _SETTINGS}
        request["previous_response_id"] = given("previous_response_id")
        if self.wants_content:
            request["instructions"], request["input"] = given("system_instructions"), given("input")
            request["tools"] = [
                *_definitions(given("tools"), "name", "description", "params_json_schema"),
                *_definitions(given("handoffs"), "tool_name", "tool_description", "input_json_schema"),
            ]
        return request


def _definitions(tools: Any, *attributes: str) -> list[Json]:
    members = dict(zip(("name", "description", "parameters"), attributes, strict=True))
    return [{member: getattr(tool, name, None) for member, name in members.items()} for tool in tools or ()]


@lru_cache(maxsize=64)
def _family(kind: type) -> str | None:
    """A router, such as LiteLLM's model, has the provider in front of the model's name."""
    for base in kind.__mro__:
        if base.__module__.startswith("agents.models.openai_"):
            return "openai"
        if base.__module__.startswith("agents.extensions.models."):
            return "router"
    return None


HOOKS: list[Installer] = [
    Hook("agents.models.interface:Model.{get,stream}_response", _ModelCall, subclasses=True)
]
