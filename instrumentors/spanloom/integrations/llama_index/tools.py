"""Tool calls, with the id of the model's request for them."""

from __future__ import annotations

from typing import Any

from opentelemetry.context import Context

from spanloom.extend import Hook, Listener, Marker, Tool, tool
from spanloom.integrations.llama_index import content
from spanloom.integrations.llama_index.shared import CORE, TaggedCall, is_a

# Structured output is asked for as a call of a tool that only builds the object.
_STRUCTURED_OUTPUT_MODULE = f"{CORE}.program.function_program"


class Request(Marker):
    """A model's request for a tool, from a ToolCall event or a ToolSelection. One call may claim it."""

    is_claimed = False

    def __init__(self, selection: Any, context: Context | None = None) -> None:
        super().__init__(context)
        self.call_id, self.name = selection.tool_id, selection.tool_name
        self.arguments = selection.tool_kwargs


class _ToolCall(TaggedCall[Tool]):
    _request: Request | None = None

    def start(self) -> Tool | None:
        own = self.instance
        is_parser = getattr(getattr(own, "_fn", None), "__module__", None) == _STRUCTURED_OUTPUT_MODULE
        if is_parser or is_a(own, "BaseToolAsyncAdapter"):
            return None
        self._metadata = own.metadata
        request = Request.current()
        if request is not None and not request.is_claimed and request.name == self._metadata.name:
            request.is_claimed, self._request = True, request
        return tool.record(self._metadata.name or type(own).__name__, self._request and self._request.call_id)

    def read_request(self) -> None:
        context_name = getattr(self.instance, "ctx_param_name", "ctx")
        arguments = {name: value for name, value in self.kwargs.items() if name != context_name}
        if self.args and self._request is not None and not self.kwargs:
            arguments = self._request.arguments  # A lone argument is passed on without its name.
        elif self.args:
            arguments = {"input": self.args[0] if len(self.args) == 1 else self.args} | arguments
        tool.read_request(self.operation, content.snapshot(arguments), self._metadata.description)

    def read_result(self, result: Any) -> None:
        if getattr(result, "is_error", False):
            tool.failed(self.operation, getattr(result, "exception", None))
        tool.read_result(self.operation, getattr(result, "content", result), content.snapshot)

    def read_error(self, error: BaseException) -> None:
        if tool.rejects_arguments(error):
            self.record.args_valid = False


def _selection_listener(module: str, optional: bool) -> Listener:
    target = f"{CORE}.{module}:{{,a}}call_tool_with_selection"
    return Listener(target, lambda call: Request(call.argument("tool_call")), optional=optional)


HOOKS = [
    Hook(CORE + ".tools.types:BaseTool.{call,acall,__call__}", _ToolCall, subclasses=True),
    _selection_listener("tools.calling", optional=False),
    _selection_listener("tools", optional=True),
]
