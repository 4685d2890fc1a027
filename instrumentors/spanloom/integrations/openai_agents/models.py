"""Model calls. A provider's client beneath fills in the span; without one, the SDK's own account does."""

from __future__ import annotations

from functools import lru_cache, partial
from time import time_ns
from typing import Any

from spanloom.formats.members import Json, obj, string
from spanloom.formats.openai.responses import RESPONSES
from spanloom.http.streams import ChunkClock
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.failures import ABANDONED
from spanloom.runtime.hooks import OperationObserver
from spanloom.runtime.operation import Layer, Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.providers import provider_named
from spanloom_conventions.model.records import Inference

_PARAMETERS = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs")
_SETTINGS = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "max_tokens", "reasoning")
_PLACEHOLDER_ID = "__fake_id__"


def install(patcher: Patcher, runtime: Runtime) -> None:
    methods = {
        "get_response": partial(_begin, runtime, False),
        "stream_response": partial(_begin, runtime, True),
    }
    patcher.on_import(
        "agents.models.interface", lambda module: patcher.observe_subclasses(module.Model, methods)
    )


def _begin(runtime: Runtime, stream: bool, model: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    provider, name = _identify(model)
    outer = current_operation()
    if outer is not None and isinstance(outer.call, _Call) and not outer.ended:
        # A model that delegates, to its base class or to another model, makes one call.
        if name is not None:
            outer.record.provider, outer.record.request_model = provider, name
        return None
    operation = runtime.start(Inference(provider=provider, request_model=name), layer=Layer.FRAMEWORK)
    if operation is None:
        return None
    return _Call(operation, dict(zip(_PARAMETERS, args, strict=False)) | kwargs, stream)


def _identify(model: Any) -> tuple[str | None, str | None]:
    name = string(getattr(model, "model", None))
    kind: type = type(model)
    is_openai, is_router = _family(kind)
    if is_openai:
        return "openai", name
    if is_router and name and "/" in name:
        prefix, _, name = name.partition("/")
        return provider_named(prefix), name
    return None, name


@lru_cache(maxsize=64)
def _family(kind: type) -> tuple[bool, bool]:
    homes = [base.__module__ for base in kind.__mro__]
    return (
        any(home.startswith("agents.models.openai_") for home in homes),
        any(home.startswith("agents.extensions.models.") for home in homes),
    )


class _Call(OperationObserver):
    def __init__(self, operation: Operation[Inference], arguments: Kwargs, stream: bool) -> None:
        super().__init__(operation)
        operation.call = self
        self._arguments = arguments
        self._result: Any = None
        self._clock, self._asked_at = ChunkClock(), operation.started
        assert RESPONSES.new_assembler is not None
        self._assembler = RESPONSES.new_assembler(operation.wants_content) if stream else None
        if operation.observed:
            operation.before_end = self._before_end

    def yielded(self, item: Any) -> None:
        operation = self.operation
        if not operation.observed or self._assembler is None:
            return
        if not operation.is_filled_in:
            self._clock.tick(self._asked_at)
            self._asked_at = time_ns()
        elif "response" not in getattr(item, "__dict__", item):
            return  # The client beneath has the reply. All that matters here is whether it is whole.
        self._assembler.add([obj(item)])

    def returned(self, result: Any) -> None:
        self._result = result
        self.operation.end()

    def _before_end(self) -> None:
        operation, assembler = self.operation, self._assembler
        record = operation.record
        if assembler is not None and assembler.complete and record.ended_early == ABANDONED:
            record.ended_early = None
        if operation.is_filled_in:
            return
        content = operation.wants_content
        RESPONSES.read_request(record, _request(self._arguments, content), content)
        if assembler is not None:
            record.stream = True
            self._clock.write_to(record, operation.started)
            RESPONSES.read_reply(record, assembler.reply(), content)
        elif self._result is not None:
            reply = {"id": self._result.response_id, "output": self._result.output, "status": "completed"}
            RESPONSES.read_reply(record, reply | {"usage": vars(self._result.usage)}, content)
            record.provider_request_id = string(self._result.request_id)
        if record.response_id == _PLACEHOLDER_ID:
            record.response_id = None
        if not (record.input_tokens or record.output_tokens):
            record.input_tokens = record.output_tokens = None  # The SDK says zero for unknown.


def _request(arguments: Kwargs, content: bool) -> Json:
    """The call as a Responses request, which is the format of the SDK's items."""
    request = {name: getattr(arguments.get("model_settings"), name, None) for name in _SETTINGS}
    request["previous_response_id"] = arguments.get("previous_response_id")
    if content:
        request["instructions"], request["input"] = (
            arguments.get("system_instructions"),
            arguments.get("input"),
        )
        request["tools"] = [
            *(_definition(tool, "name", "description", "params_json_schema") for tool in arguments["tools"]),
            *(
                _definition(handoff, "tool_name", "tool_description", "input_json_schema")
                for handoff in arguments["handoffs"]
            ),
        ]
    return request


def _definition(tool: Any, *attributes: str) -> Json:
    values = (getattr(tool, attribute, None) for attribute in attributes)
    return dict(zip(("name", "description", "parameters"), values, strict=True))
