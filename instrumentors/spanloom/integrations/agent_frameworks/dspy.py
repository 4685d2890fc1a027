"""DSPy: programs and tools. Modules nest deeply, so only the outermost and each agent get a span."""

from __future__ import annotations

from typing import Any

from spanloom import extend
from spanloom.extend import Agent, Hook, Invocation, Listener, Run, Tool, Workflow, run, tool
from spanloom.integrations.agent_frameworks import dspy_models
from spanloom.integrations.agent_frameworks.inputs import sole_text

_LIBRARY = extend.Framework("dspy")
# A prediction's members that say how it was reached.
_REASONING_MEMBERS = ("reasoning", "history", "trajectory", "termination_reason")


class _Program(run.RunCall[Run]):
    def start(self) -> Run | None:
        is_agent = _LIBRARY.is_a(self.instance, "ReAct")
        if not is_agent and _Program.current() is not None:
            return None
        record = (Agent if is_agent else Workflow)(name=type(self.instance).__name__)
        run.identify(self.runtime, record, self.kwargs)
        return record

    def question(self) -> Any:
        return sole_text({f"arg{position}": value for position, value in enumerate(self.args)} | self.kwargs)

    def answer(self, result: Any) -> Any:
        if _LIBRARY.is_a(result, "Prediction"):
            result = {name: value for name, value in result.items() if name not in _REASONING_MEMBERS}
        return sole_text(result)


class _ToolCall(tool.ToolCall):
    def start(self) -> Tool | None:
        if self.instance.name == "submit" and _LIBRARY.defines(self.instance.func):
            return None  # This is how an agent gives its answer.
        return self.calling(self.instance.name, self.kwargs, None, self.instance.desc)


def _note_bad_arguments(current: _ToolCall, call: Invocation, error: BaseException) -> None:
    if current.instance is call.instance:
        current.record.args_valid = False


def _note_unknown_tools(call: Invocation) -> None:
    for request in call.first_argument.tool_calls:
        if request.name not in call.instance.tools:
            tool.not_found(call.runtime, request.name, None, request.args)


def _note_step_limit(current: _Program, call: Invocation) -> None:
    if call.argument("break_reason") == "max_iters":
        run.note_limit(current.record, "max_iters")


HOOKS: list[extend.Installer] = [
    Hook("dspy.primitives.module:Module.{__call__,acall}", _Program),
    Hook("dspy.adapters.types.tool:Tool.{__call__,acall}", _ToolCall),
    Listener(
        "dspy.adapters.types.tool:Tool._validate_and_parse_args",
        error=_note_bad_arguments,
        within=_ToolCall.current,
    ),
    Listener("dspy.predict.react:ReAct._{,a}execute_tool_calls", _note_unknown_tools),
    Listener("dspy.predict.react:ReAct._{,a}forced_submit", _note_step_limit, within=_Program.current),
    *dspy_models.HOOKS,
    extend.PoolJobs("dspy"),
]
