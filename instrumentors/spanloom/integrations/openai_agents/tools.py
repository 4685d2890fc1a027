"""Tool calls and handoffs, with the errors and refusals that the SDK turns into text for the model."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.formats.members import obj, string
from spanloom.kinds.tool import read_arguments
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime import failures
from spanloom.runtime.hooks import OperationObserver
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Tool
from spanloom_conventions.model.values import plain

_EXECUTION = "agents.run_internal.tool_execution"
_ACTIONS = "agents.run_internal.tool_actions"
_RESOLUTION = "agents.run_internal.turn_resolution"
# The built-in tools that run in this process, and the member of a call that holds each.
_BUILT_IN = {
    "ComputerAction": "computer_tool",
    "LocalShellAction": "local_shell_tool",
    "ShellAction": "shell_tool",
    "CustomToolAction": "custom_tool",
    "ApplyPatchAction": "apply_patch_tool",
}
_ARGUMENT_MEMBERS = ("arguments", "input", "action", "actions", "operation")


def install(patcher: Patcher, runtime: Runtime) -> None:
    patcher.observe(f"{_EXECUTION}:_FunctionToolBatchExecutor._run_single_tool", partial(_function, runtime))
    patcher.observe(f"{_RESOLUTION}:execute_handoffs", partial(_handoff, runtime))
    for action, member in _BUILT_IN.items():
        patcher.observe(f"{_ACTIONS}:{action}.execute", partial(_built_in, runtime, member))
    for module in ("agents.tool", _EXECUTION):
        patcher.before(f"{module}:maybe_invoke_function_tool_failure_error_function", _note_function_error)
    patcher.before(f"{_ACTIONS}:log_tool_action_error", lambda _, args, kwargs: _note_error(args[1]))
    patcher.before("agents.exceptions:ToolTimeoutError.__init__", lambda error, *_: _note_timeout(error))
    for module in (_EXECUTION, _ACTIONS, _RESOLUTION):
        patcher.before(f"{module}:resolve_approval_rejection_message", partial(_note_rejection, runtime))


def current_tool() -> Operation[Tool] | None:
    operation = current_operation()
    is_tool = operation is not None and type(operation.record) is Tool and not operation.ended
    return operation if is_tool else None


def _start(runtime: Runtime, name: Any, call: Any, description: Any = None) -> Operation[Tool] | None:
    members = obj(call)
    record = Tool(
        name=string(name), tool_type="function", call_id=string(members.get("call_id")), declared=True
    )
    operation = runtime.start(record)
    if operation is not None:
        guarded(read_arguments, operation, next(filter(None, map(members.get, _ARGUMENT_MEMBERS)), {}))
        if operation.wants_content:
            record.description = string(description)
    return operation


def _begin(runtime: Runtime, tool: Any, call: Any, run_context: Any) -> OperationObserver | None:
    operation = _start(runtime, tool.name, call, getattr(tool, "description", None))
    if operation is None:
        return None
    operation.call, record = tool, operation.record
    if getattr(getattr(tool, "_tool_origin", None), "type", None) == "mcp":
        record.mcp_method = "tools/call"
    if getattr(tool, "needs_approval", False) and run_context.is_tool_approved(tool.name, record.call_id):
        record.approval_required, record.approval_status = True, "approved"
    return OperationObserver(operation, _read_result)


def _function(runtime: Runtime, executor: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    return _begin(runtime, kwargs["func_tool"], kwargs["tool_call"], executor.context_wrapper)


def _built_in(runtime: Runtime, member: str, _: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    run = kwargs.get("call") or kwargs["action"]
    return _begin(runtime, getattr(run, member), run.tool_call, kwargs["context_wrapper"])


def _read_result(operation: Operation[Tool], result: Any) -> None:
    sdk = sys.modules["agents"]
    if isinstance(
        result.run_item if type(result) is sdk.FunctionToolResult else result, sdk.ToolApprovalItem
    ):
        operation.record.ended_early = failures.PAUSED
    elif operation.wants_content and operation.record.ended_early is None:
        is_wrapped = type(result) in (sdk.FunctionToolResult, sdk.ToolCallOutputItem)
        operation.record.output = plain(result.output if is_wrapped else result)


def _handoff(runtime: Runtime, _: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    chosen = kwargs["run_handoffs"][0]  # The SDK ignores any others.
    operation = _start(runtime, chosen.handoff.tool_name, chosen.tool_call, chosen.handoff.tool_description)
    return None if operation is None else OperationObserver(operation, _read_handoff)


def _read_handoff(operation: Operation[Tool], step: Any) -> None:
    successor = getattr(step.next_step, "new_agent", None)
    if successor is None:
        operation.record.error_type = "tool_error"
    elif operation.wants_content:
        operation.record.output = plain(successor.name)


def _note_function_error(_: Any, args: Args, kwargs: Kwargs) -> None:
    _note_error(kwargs["error"])


def _note_error(error: BaseException) -> None:
    if (operation := current_tool()) is not None and operation.observed:
        failures.describe(operation.record, error, operation.wants_content)
        # An agent that is used as a tool raises this for its own model's faults.
        if type(error).__name__ == "ModelBehaviorError" and not getattr(operation.call, "_is_agent_tool", 0):
            operation.record.args_valid = False


def _note_timeout(error: BaseException) -> None:
    if (operation := current_tool()) is not None:
        operation.record.error_type, operation.record.ended_early = failures.type_name(type(error)), None


def _note_rejection(runtime: Runtime, _: Any, args: Args, kwargs: Kwargs) -> None:
    """A resumed run does not start a call that was rejected, so such a call gets its span here."""
    running = current_tool()
    operation = running or _start(runtime, kwargs["tool_name"], kwargs["tool_call"])
    if operation is not None:
        operation.record.approval_required, operation.record.approval_status = True, "rejected"
        if operation is not running:
            operation.end()
