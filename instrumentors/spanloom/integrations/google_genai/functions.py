"""Automatic function calling: one agent span round the SDK's loop, and a span for each function."""

from __future__ import annotations

from typing import Any

from spanloom.extend import (
    Agent,
    Call,
    Hook,
    Installer,
    Invocation,
    Listener,
    Marker,
    Tool,
    messages,
    run,
    tool,
)
from spanloom.formats.gemini import contents
from spanloom.formats.members import Json, obj, objs, string


class _Loop(Call[Agent]):
    """The SDK's loop. Its answer is the text that follows the last function call."""

    _reason: str | None = None
    _awaits_function = False

    def start(self) -> Agent | None:
        config = obj(self.argument("config") or getattr(self.instance, "_config", None))
        if not _calls_functions(config):
            return None
        self._answer: list[str] = []
        record = Agent(name="automatic_function_calling")
        run.identify(self.runtime, record, config.get("labels"))
        return record

    def is_part_of(self, outer: Call[Any]) -> bool:
        return isinstance(outer, _Loop)  # A chat leaves the loop to its model.

    def read_request(self) -> None:
        if self.wants_content:
            self.record.input_messages = _question(self.argument("message", "contents"))

    def read_item(self, item: Any) -> None:
        self._reason = contents.enum_name(_first_candidate(item).get("finish_reason")) or self._reason
        for part in _parts(item):
            if part.get("function_call"):
                self._answer, self._awaits_function = [], True
            elif (text := string(part.get("text"))) and not part.get("thought"):
                self._awaits_function = False
                if self.wants_content:
                    self._answer.append(text)

    def read_result(self, result: Any) -> None:
        self.read_item(result)
        # The SDK stops at `maximum_remote_calls`, and hands back the call that it did not make.
        if self._awaits_function:
            self.record.step_limit_hit = True

    def before_end(self) -> None:
        run.read_answer(self.record, "".join(self._answer), messages.finish_reason(self._reason))


def _calls_functions(config: Json) -> bool:
    tools = config.get("tools")
    if not isinstance(tools, (list, tuple)):
        return False
    if obj(config.get("automatic_function_calling") or config.get("automaticFunctionCalling")).get("disable"):
        return False
    return any(callable(each) or hasattr(each, "call_tool") for each in tools)


def _question(given: Any) -> list[messages.Message] | None:
    """The texts of what the SDK takes as contents: a text, a part or a message, or a list of any of them."""
    said = []
    for item in given if isinstance(given, (list, tuple)) else [given]:
        role = "assistant" if obj(item).get("role") == "model" else "user"
        texts = (string(part) or string(obj(part).get("text")) for part in obj(item).get("parts") or [item])
        said += [messages.said(role, text) for text in texts if text]
    return said or None


def _first_candidate(response: Any) -> Json:
    return next(iter(objs(obj(response).get("candidates"))), {})


def _parts(response: Any) -> list[Json]:
    return objs(obj(_first_candidate(response).get("content")).get("parts"))


class _RequestedCalls(Marker):
    """The calls that one reply asks for. Their ids are known only here, and not where they run."""

    def __init__(self, call: Invocation) -> None:
        parts = _parts(call.argument("response"))
        self.requests = [request for part in parts if (request := obj(part.get("function_call")))]
        self._runtime = call.runtime
        super().__init__()

    def raised(self, error: BaseException) -> None:
        for request in self.requests:
            if isinstance(error, KeyError) and error.args == (request.get("name"),):
                tool.not_found(self._runtime, request["name"], request.get("id"), request.get("args"))


class _Function(tool.ToolCall):
    def start(self) -> Tool:
        if self.instance is None:
            arguments, function = self.args
            name, description = function.__name__, function.__doc__
        else:  # an MCP server's tool
            name, arguments, description = self.args[0].name, self.args[0].args or {}, None
        pending = current.requests if (current := _RequestedCalls.current()) else []
        for request in pending:
            if request.get("name") == name and (request.get("args") or {}) == arguments:
                pending.remove(request)
                return self.calling(name, arguments, request.get("id"), description)
        return self.calling(name, arguments, None, description)

    def read_result(self, result: Any) -> None:
        if self.instance is not None and (obj(result).get("is_error") or obj(result).get("isError")):
            tool.failed(self.operation)
        super().read_result(result)

    def raised(self, error: BaseException) -> None:
        kind = type(error).__name__
        if kind == "UnknownFunctionCallArgumentError":
            self.record.args_valid = False
        # The SDK wraps whatever the function raised.
        super().raised(error.__context__ or error if kind == "FunctionInvocationError" else error)


HOOKS: list[Installer] = [
    Hook("google.genai.models:{,Async}Models.generate_content{,_stream}", _Loop),
    Hook("google.genai.chats:{,Async}Chat.send_message{,_stream}", _Loop),
    Listener("google.genai._extra_utils:get_function_response_parts{,_async}", _RequestedCalls),
    Hook("google.genai._extra_utils:invoke_function_from_dict_args{,_async}", _Function),
    Hook("google.genai._adapters:McpToGenAiToolAdapter.call_tool", _Function),
]
