"""CrewAI: crews, flows, agents and tools. It carries the context into its own threads."""

from __future__ import annotations

import sys
from typing import Any

from spanloom import extend
from spanloom.extend import Agent, Hook, Listener, Run, Tool, Workflow, as_text, run, tool
from spanloom.formats.members import obj, objs
from spanloom.integrations.agent_frameworks.inputs import sole_text

_LIBRARY = extend.Framework("crewai")


class _Run(run.RunCall[Run]):
    def answer(self, result: Any) -> Any:
        return as_text(obj(result).get("raw", result))


class _Kickoff(_Run):
    def start(self) -> Run | None:
        owner = self.instance
        is_internal_flow = _LIBRARY.defines(type(owner)) and not _LIBRARY.is_a(owner, "Crew")
        if is_internal_flow or owner.stream:
            return None  # A streaming kickoff calls itself again, to do the work.
        record = Workflow(name=owner.name or type(owner).__name__)
        run.identify(self.runtime, record, self.argument("inputs"))
        return record

    def question(self) -> Any:
        tasks = "\n".join(task.description for task in getattr(self.instance, "tasks", ()))
        return sole_text(self.argument("inputs")) or tasks


class _AgentRun(_Run):
    def start(self) -> Run:
        # The original role is used, because the other has the user's inputs filled in.
        return Agent(name=(self.instance._original_role or self.instance.role).strip())

    def question(self) -> Any:
        given = self.argument("task", "messages")
        last = objs(given)[-1].get("content") if objs(given) else given
        return getattr(given, "description", last)


class _RequestedCall(tool.ToolCall):
    """A call that the model asked for natively. It may fail before it reaches a tool, or hit a cache."""

    def start(self) -> Tool:
        read_request = sys.modules["crewai.utilities.agent_utils"].extract_tool_call_info
        call_id, name, arguments = read_request(self.first_argument) or (None, None, None)
        record = self.calling(name, arguments, call_id)
        record.declared = name in self.instance._available_functions
        return record

    def read_result(self, result: Any) -> None:
        if not self.record.declared:
            self.record.error_type = tool.NOT_FOUND
        elif result.get("tool_failure") is not None:
            tool.failed(self.operation)
        super().read_result(result["result"])


class _ToolRun(tool.ToolCall):
    def start(self) -> Tool | None:
        if _RequestedCall.current() is not None:
            return None
        arguments = self.argument("input") if self.method.endswith("invoke") else self.kwargs or self.args
        return self.calling(self.instance.name, arguments, None, self.instance.description)


_TOOLS = (
    "crewai.tools.base_tool:{Base,}Tool.{,a}run",
    "crewai.tools.structured_tool:CrewStructuredTool.{,a}invoke",
)
HOOKS: list[extend.Installer] = [
    Hook(["crewai.crew:Crew.{,a}kickoff", "crewai.flow.runtime:Flow.kickoff_async"], _Kickoff),
    Hook("crewai.agent.core:Agent.{execute_task,aexecute_task,kickoff,kickoff_async}", _AgentRun),
    Hook("crewai.agents.agent_executor:AgentExecutor._execute_single_native_tool_call", _RequestedCall),
    Listener(_TOOLS, error=lambda _, error: tool.note_caught(error)),
    Hook(_TOOLS, _ToolRun),
    run.limit_listener(
        "crewai.agents.agent_executor:handle_max_iterations_exceeded", _AgentRun.enclosing, "max_iter"
    ),
]
