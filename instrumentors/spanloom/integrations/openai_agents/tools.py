"""Tool calls and handoffs, with the errors and refusals that the SDK turns into text for the model."""

from __future__ import annotations

from typing import Any

from spanloom.extend import PAUSED, Framework, Hook, Installer, Invocation, Listener, Tool, tool, type_name
from spanloom.formats.members import Json, obj

_SDK = Framework("agents")
# For each built-in tool that runs in this process, the member of its call that holds it.
_BUILT_IN = ("computer_tool", "local_shell_tool", "shell_tool", "custom_tool", "apply_patch_tool")
_ARGUMENT_MEMBERS = ("arguments", "input", "action", "actions", "operation")


def _arguments(request: Json) -> Any:
    return next(filter(None, map(request.get, _ARGUMENT_MEMBERS)), {})


class AgentsToolCall(tool.ToolCall):
    is_agent = False  # the tool runs another agent

    def start(self) -> Tool:
        if (planned := self.argument("call", "action")) is None:
            chosen, request = self.argument("func_tool"), obj(self.argument("tool_call"))
        else:
            chosen = next(getattr(planned, member) for member in _BUILT_IN if hasattr(planned, member))
            request = obj(planned.tool_call)
        description = getattr(chosen, "description", None)
        record = self.calling(chosen.name, _arguments(request), request.get("call_id"), description)
        self.is_agent = getattr(chosen, "_is_agent_tool", False)
        if getattr(getattr(chosen, "_tool_origin", None), "type", None) == "mcp":
            record.mcp_method = "tools/call"
        context = self.argument("context_wrapper") or self.instance.context_wrapper
        if getattr(chosen, "needs_approval", False) and context.is_tool_approved(chosen.name, record.call_id):
            record.approval_required, record.approval_status = True, "approved"
        return record

    def read_result(self, result: Any) -> None:
        is_function_result = _SDK.is_a(result, "FunctionToolResult")
        if _SDK.is_a(result.run_item if is_function_result else result, "ToolApprovalItem"):
            self.record.ended_early = PAUSED
        elif self.record.ended_early is None:
            is_wrapped = is_function_result or _SDK.is_a(result, "ToolCallOutputItem")
            super().read_result(result.output if is_wrapped else result)

    def note_caught(self, call: Invocation) -> None:
        error = call.argument("error", "exc")
        tool.failed(self.operation, error)
        # An agent that is used as a tool raises this for its own model's faults.
        if _SDK.is_a(error, "ModelBehaviorError") and not self.is_agent:
            self.record.args_valid = False

    def note_timeout(self, call: Invocation) -> None:
        self.record.error_type, self.record.ended_early = type_name(type(call.instance)), None


class _Handoff(tool.ToolCall):
    def start(self) -> Tool:
        chosen = self.argument("run_handoffs")[0]  # The SDK ignores any others.
        handoff, request = chosen.handoff, obj(chosen.tool_call)
        return self.calling(
            handoff.tool_name, _arguments(request), request.get("call_id"), handoff.tool_description
        )

    def read_result(self, result: Any) -> None:
        if (successor := getattr(result.next_step, "new_agent", None)) is None:
            tool.failed(self.operation)
        elif self.wants_content:
            self.record.output = successor.name


def _note_rejection(call: Invocation) -> None:
    """A resumed run does not start a call that was rejected, so such a call gets its span here."""
    running, request = tool.current(), obj(call.argument("tool_call"))
    record = running.record if running else tool.record(call.argument("tool_name"), request.get("call_id"))
    record.approval_required, record.approval_status = True, "rejected"
    if running is None:
        tool.not_run(call.runtime, record, _arguments(request))


def _record_unknown(call: Invocation, request: Json) -> None:
    tool.not_found(call.runtime, request.get("name"), request.get("call_id"), _arguments(request))


def _note_unknown_tools(call: Invocation) -> None:
    for missing in call.argument("calls"):
        _record_unknown(call, obj(missing.tool_call))


def _note_refused_reply(call: Invocation, error: BaseException) -> None:
    """By default an unknown tool ends the run, and only the error's message names it."""
    for request in map(obj, call.argument("response").output):
        if f"{request.get('name')} not found in agent" in str(error):
            _record_unknown(call, request)
            return


_INTERNAL = "agents.run_internal"
_ERROR_HANDLERS = (
    "agents.{tool,run_internal.tool_execution}:maybe_invoke_function_tool_failure_error_function",
    f"{_INTERNAL}.tool_actions:log_tool_action_error",
)
HOOKS: list[Installer] = [
    Hook(f"{_INTERNAL}.tool_execution:_FunctionToolBatchExecutor._run_single_tool", AgentsToolCall),
    Hook(
        _INTERNAL + ".tool_actions:{Computer,LocalShell,Shell,CustomTool,ApplyPatch}Action.execute",
        AgentsToolCall,
    ),
    Hook(f"{_INTERNAL}.turn_resolution:execute_handoffs", _Handoff),
    Listener(_ERROR_HANDLERS, AgentsToolCall.note_caught, within=AgentsToolCall.current),
    Listener(
        "agents.exceptions:ToolTimeoutError.__init__",
        AgentsToolCall.note_timeout,
        within=AgentsToolCall.current,
    ),
    Listener(
        _INTERNAL + ".{tool_execution,tool_actions,turn_resolution}:resolve_approval_rejection_message",
        _note_rejection,
    ),
    Listener(f"{_INTERNAL}.turn_resolution:_build_tool_not_found_output_items", _note_unknown_tools),
    Listener(f"{_INTERNAL}.turn_resolution:process_model_response", error=_note_refused_reply),
]
