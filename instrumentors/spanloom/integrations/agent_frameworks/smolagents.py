"""smolagents: runs, and the tools that an agent calls by name or from the code that it writes."""

from __future__ import annotations

from typing import Any

from spanloom import extend
from spanloom.extend import Agent, Hook, PoolJobs, Tool, as_text, plain, run, tool

_LIBRARY = extend.Framework("smolagents")


class _Run(run.RunCall[Agent]):
    def start(self) -> Agent:
        record = Agent(name=self.instance.name or type(self.instance).__name__)
        run.identify(self.runtime, record, self.argument("additional_args"))
        return record

    def question(self) -> Any:
        return self.argument("task")

    def read_item(self, item: Any) -> None:
        if _LIBRARY.is_a(item, "FinalAnswerStep"):
            self.read_result(item.output)

    def answer(self, result: Any) -> Any:
        return as_text(plain(result.output if _LIBRARY.is_a(result, "RunResult") else result))

    def raised(self, error: BaseException) -> None:
        # Its generator yields once more when it is closed, which Python reports as an error.
        is_closed = type(error) is RuntimeError and "ignored GeneratorExit" in str(error)
        super().raised(GeneratorExit() if is_closed else error)


class _ToolCall(tool.ToolCall):
    def start(self) -> Tool | None:
        if self.method == "__call__":
            chosen, name = self.instance, self.instance.name
            arguments = dict(zip(chosen.inputs, self.args, strict=False)) | self.kwargs
            arguments.pop("sanitize_inputs_outputs", None)
        else:
            name, arguments = self.argument("tool_name"), self.argument("arguments")
            chosen = self.instance.tools.get(name) or self.instance.managed_agents.get(name)
        if name == "final_answer":
            return None  # This is how an agent gives its answer.
        if chosen is None:
            tool.not_found(self.runtime, name, None, arguments)
            return None
        return self.calling(name, arguments, None, chosen.description)

    def raised(self, error: BaseException) -> None:
        if _LIBRARY.is_a(error, "AgentToolCallError"):
            self.record.args_valid = False
        is_wrapped = _LIBRARY.is_a(error, "AgentToolExecutionError")
        super().raised(error.__cause__ or error if is_wrapped else error)


HOOKS: list[extend.Installer] = [
    Hook("smolagents.agents:MultiStepAgent.run", _Run),
    Hook("smolagents.{agents:ToolCallingAgent.execute_tool_call,tools:Tool.__call__}", _ToolCall),
    run.limit_listener(
        "smolagents.agents:MultiStepAgent._handle_max_steps_reached", _Run.current, "max_steps"
    ),
    PoolJobs("smolagents"),  # The code that an agent writes runs in a thread.
]
