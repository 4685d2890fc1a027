"""Tools, and the calls of tools that do not exist."""

from __future__ import annotations

from typing import Any

from spanloom.extend import Call, Hook, Invocation, Listener, Tool, guarded, tool
from spanloom.formats.members import obj
from spanloom.integrations.langchain import configs, content, pauses
from spanloom.integrations.langchain.calls import RetriableCall
from spanloom.integrations.langchain.objects import is_a

_BASE = "langchain_core.tools.base:"


class _ToolRun(RetriableCall[Tool]):
    handled: BaseException | None = None  # an error that LangChain turns into the tool's result

    def start(self) -> Tool:
        return tool.record(self.instance.name, self.kwargs.get("tool_call_id"))

    def is_part_of(self, outer: Call[Any]) -> bool:
        return False  # Only the base class's methods are hooked, so the tool has called itself.

    def configs(self) -> list[Any]:
        return [configs.labels_in(self.kwargs), *super().configs()]

    def started(self) -> None:
        pauses.note_resumed(self.operation)

    def read_request(self) -> None:
        own, arguments = self.instance, self.first_argument
        if isinstance(arguments, dict):
            # LangGraph adds its state, store and runtime to what the model wrote.
            if hasattr(own, "_filter_injected_args"):
                arguments = own._filter_injected_args(arguments)
            elif declared := getattr(own.tool_call_schema, "model_fields", None):
                arguments = {name: value for name, value in arguments.items() if name in declared}
        tool.read_request(self.operation, content.snapshot(arguments), own.description)

    def read_result(self, result: Any) -> None:
        if is_a(result, "Command") and isinstance(history := content.messages_in(result.update), list):
            result = next((item for item in reversed(history) if is_a(item, "ToolMessage")), result)
        is_message = is_a(result, "ToolMessage")
        if self.handled is not None or (is_message and result.status == "error"):
            tool.failed(self.operation, self.handled)
        if is_message:
            tool.read_result(self.operation, result.content, content.tool_output)
        else:
            tool.read_result(self.operation, result)

    def raised(self, error: BaseException) -> None:
        guarded(pauses.note_pause, self.operation, error)
        super().raised(error)

    def note_validation(self, call: Invocation, outcome: object) -> None:
        if self.instance is call.instance:
            self.record.args_valid = not isinstance(outcome, BaseException)

    def note_handled(self, call: Invocation) -> None:
        self.handled = call.first_argument


def _note_unknown(call: Invocation, complaint: Any) -> None:
    if complaint is not None:
        asked = obj(call.first_argument)
        tool.not_found(call.runtime, asked.get("name"), asked.get("id"), asked.get("args"))


HOOKS = [
    Hook(_BASE + "BaseTool.{,a}run", _ToolRun),
    Listener(
        _BASE + "BaseTool._parse_input",
        result=_ToolRun.note_validation,
        error=_ToolRun.note_validation,
        within=_ToolRun.current,
    ),
    Listener(_BASE + "_handle_{tool,validation}_error", _ToolRun.note_handled, within=_ToolRun.current),
    Listener("langgraph.prebuilt.tool_node:ToolNode._validate_tool_call", result=_note_unknown),
]
