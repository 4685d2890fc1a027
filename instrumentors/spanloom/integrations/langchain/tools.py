"""Tools, and the tool calls that never reach one."""

from __future__ import annotations

from functools import partial
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.formats.members import obj, string
from spanloom.integrations.langchain import calls, content, pauses
from spanloom.integrations.langchain.objects import conversation_id, first_argument, is_a
from spanloom.kinds.tool import read_arguments
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.inspection import argument
from spanloom.patching.patcher import Patcher
from spanloom.runtime import failures
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Tool
from spanloom_conventions.model.values import plain

_BASE = "langchain_core.tools.base"
_ERROR_RESULT, _UNKNOWN_TOOL = "tool_error", "unknown_tool"


class _ToolRun(calls.Call[Tool]):
    handled: BaseException | None = None  # an error that LangChain turns into the tool's result

    def read_arguments(self, arguments: Any) -> None:
        tool: Any = self.instance
        if self.operation.wants_content:
            self.operation.record.description = string(tool.description)
        if isinstance(arguments, dict):
            # LangGraph adds its state, store and runtime to what the model wrote.
            if hasattr(tool, "_filter_injected_args"):
                arguments = tool._filter_injected_args(arguments)
            elif declared := getattr(tool.tool_call_schema, "model_fields", None):
                arguments = {name: value for name, value in arguments.items() if name in declared}
        read_arguments(self.operation, content.snapshot(arguments))

    def read(self, result: Any) -> None:
        operation, record = self.operation, self.operation.record
        if is_a(result, "Command") and isinstance(history := content.messages_in(result.update), list):
            result = next((item for item in reversed(history) if is_a(item, "ToolMessage")), result)
        is_message = is_a(result, "ToolMessage")
        if self.handled is not None:
            failures.describe(record, self.handled, operation.wants_content)
        elif is_message and result.status == "error":
            record.error_type = _ERROR_RESULT
        if operation.wants_content:
            record.output = plain(content.tool_output(result.content) if is_message else result)

    def raised(self, error: BaseException) -> None:
        guarded(pauses.note_pause, self.operation, error)
        super().raised(error)


class _Validation(CallObserver):
    def __init__(self, record: Tool) -> None:
        self.context = None
        self._record = record

    def returned(self, result: Any) -> None:
        self._record.args_valid = True

    def raised(self, error: BaseException) -> None:
        self._record.args_valid = False


def _run(runtime: Runtime, tool: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    record = Tool(name=tool.name, tool_type="function", call_id=kwargs.get("tool_call_id"), declared=True)
    if conversation := conversation_id(kwargs.get("config")):
        record.conversation_id = conversation
    operation = calls.start(runtime, record, tool)
    if operation is None:
        return None
    run = _ToolRun(operation, tool)
    guarded(pauses.note_resumed, operation)
    if operation.recording:
        guarded(run.read_arguments, argument(args, kwargs, 0, "tool_input"))
    return run


def _validate(tool: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    run = calls.current(_ToolRun)
    return _Validation(run.operation.record) if run is not None and run.instance is tool else None


def _note_handled(module: Any, args: Args, kwargs: Kwargs) -> None:
    if (run := calls.current(_ToolRun)) is not None:
        run.handled = first_argument(args, kwargs)


def record_unrun(runtime: Runtime, call: Any, error: BaseException | None = None, **fields: Any) -> None:
    """A span for a tool call that was paused, rejected or unknown."""
    call = obj(call)
    record = Tool(name=call.get("name"), tool_type="function", call_id=call.get("id"), **fields)
    if (operation := runtime.start(record)) is None:
        return
    try:
        read_arguments(operation, call.get("args"))
        if error is None:
            pauses.note_resumed(operation)
        else:
            pauses.note_pause(operation, error)
    finally:
        operation.end(error)


def _look_up(runtime: Runtime, node: Any, args: Args, kwargs: Kwargs) -> CallObserver:
    def looked_up(complaint: Any) -> None:
        if complaint is not None:
            record_unrun(runtime, first_argument(args, kwargs), declared=False, error_type=_UNKNOWN_TOOL)

    return calls.OnResult(looked_up)


def install(patcher: Patcher, runtime: Runtime) -> None:
    for method in ("run", "arun"):
        patcher.observe(f"{_BASE}:BaseTool.{method}", partial(_run, runtime))
    patcher.observe(f"{_BASE}:BaseTool._parse_input", _validate)
    for function in ("_handle_tool_error", "_handle_validation_error"):
        patcher.before(f"{_BASE}:{function}", _note_handled)
    patcher.observe("langgraph.prebuilt.tool_node:ToolNode._validate_tool_call", partial(_look_up, runtime))
