"""Automatic function calling: one agent span round the SDK's loop, and a span for each function."""

from __future__ import annotations

from functools import partial
from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.diagnostics import guarded
from spanloom.formats.gemini import contents
from spanloom.formats.members import Json, obj, objs, string
from spanloom.kinds.tool import read_arguments
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.hooks import OperationObserver
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Agent, Tool
from spanloom_conventions.model.values import plain

_LOOP_NAME = "automatic_function_calling"
_CALLS_KEY = "spanloom.google_function_calls"
_UTILITIES = "google.genai._extra_utils"
_LOOPS = {
    "google.genai.models:{}Models": ("generate_content", "generate_content_stream"),
    "google.genai.chats:{}Chat": ("send_message", "send_message_stream"),
}


def install(patcher: Patcher, runtime: Runtime) -> None:
    for owner, methods in _LOOPS.items():
        for method in methods:
            for prefix in ("", "Async"):
                patcher.observe(f"{owner.format(prefix)}.{method}", partial(_begin_loop, runtime))
    for suffix in ("", "_async"):
        patcher.observe(f"{_UTILITIES}:get_function_response_parts{suffix}", _begin_round)
        patcher.observe(
            f"{_UTILITIES}:invoke_function_from_dict_args{suffix}", partial(_begin_function, runtime)
        )
    patcher.observe(
        "google.genai._adapters:McpToGenAiToolAdapter.call_tool", partial(_begin_mcp_tool, runtime)
    )


def _begin_loop(runtime: Runtime, owner: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    given = args[1] if len(args) > 1 else kwargs.get("config")
    config = given or getattr(owner, "_config", None)
    if config is None or not _calls_functions(obj(config)):
        return None
    outer = current_operation()
    if outer is not None and type(outer.record) is Agent and outer.record.name == _LOOP_NAME:
        return None  # A chat that leaves the loop to its model.
    operation = runtime.start(Agent(name=_LOOP_NAME))
    if operation is None:
        return None
    question = string(args[0] if args else kwargs.get("message", kwargs.get("contents")))
    if operation.wants_content and question:
        operation.record.input_messages = [messages.said("user", question)]
    return _Loop(operation)


def _calls_functions(config: Json) -> bool:
    tools = config.get("tools")
    if not isinstance(tools, (list, tuple)):
        return False
    if obj(config.get("automatic_function_calling") or config.get("automaticFunctionCalling")).get("disable"):
        return False
    return any(callable(tool) or hasattr(tool, "call_tool") for tool in tools)


class _Loop(OperationObserver):
    """The answer is the text that follows the last function call."""

    def __init__(self, operation: Operation[Agent]) -> None:
        super().__init__(operation)
        self._answer: list[str] = []
        self._reason: str | None = None
        self._awaits_function = False
        operation.before_end = self._before_end

    def yielded(self, item: Any) -> None:
        if not self.operation.observed:
            return
        candidate = _first_candidate(item)
        self._reason = contents.word(candidate.get("finish_reason")) or self._reason
        for part in objs(obj(candidate.get("content")).get("parts")):
            if part.get("function_call"):
                self._answer, self._awaits_function = [], True
            elif (text := string(part.get("text"))) and not part.get("thought"):
                self._awaits_function = False
                if self.operation.wants_content:
                    self._answer.append(text)

    def returned(self, result: Any) -> None:
        guarded(self.yielded, result)
        # The SDK stops at `maximum_remote_calls`, and hands back the call that it did not make.
        if self._awaits_function:
            self.operation.record.step_limit_hit = True
        self.operation.end()

    def _before_end(self) -> None:
        if self._answer:
            answer, reason = [messages.text("".join(self._answer))], messages.finish_reason(self._reason)
            self.operation.record.output_messages = [messages.message("assistant", answer, None, reason)]


def _first_candidate(response: Any) -> Json:
    return next(iter(objs(obj(response).get("candidates"))), {})


def _begin_round(_: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    """Only here are the calls' ids known. The functions may then run in another thread."""
    candidate = _first_candidate(args[0] if args else kwargs["response"])
    parts = objs(obj(candidate.get("content")).get("parts"))
    calls = [call for part in parts if (call := obj(part.get("function_call")))]
    return CallObserver(Context({**get_current(), _CALLS_KEY: calls})) if calls else None


def _begin_function(runtime: Runtime, _: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    arguments, function = args
    return _begin_tool(runtime, function.__name__, arguments, function.__doc__)


def _begin_mcp_tool(runtime: Runtime, _: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    return _begin_tool(runtime, args[0].name, args[0].args or {}, None)


def _begin_tool(runtime: Runtime, name: str, arguments: Json, description: str | None) -> CallObserver | None:
    pending: Any = get_current().get(_CALLS_KEY) or []
    call: Json = next(
        (c for c in pending if c.get("name") == name and (c.get("args") or {}) == arguments), {}
    )
    if call:
        pending.remove(call)
    record = Tool(name=name, call_id=string(call.get("id")), tool_type="function", declared=True)
    operation = runtime.start(record)
    if operation is None:
        return None
    guarded(read_arguments, operation, arguments)
    if operation.wants_content:
        record.description = string(description)
    return _Function(operation, _read_result)


def _read_result(operation: Operation[Tool], result: Any) -> None:
    if hasattr(type(result), "__pydantic_fields__") and (
        obj(result).get("is_error") or obj(result).get("isError")
    ):
        operation.record.error_type = "tool_error"
    if operation.wants_content:
        operation.record.output = plain(result)


class _Function(OperationObserver):
    def raised(self, error: BaseException) -> None:
        kind = type(error).__name__
        if kind == "UnknownFunctionCallArgumentError":
            self.operation.record.args_valid = False
        # The SDK wraps whatever the function raised.
        super().raised(error.__context__ or error if kind == "FunctionInvocationError" else error)
