"""Haystack: pipelines, agents and tools."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spanloom import extend
from spanloom.extend import Agent, Hook, Invocation, Listener, Run, Tool, Workflow, run, tool
from spanloom.formats.members import obj, string
from spanloom.integrations.agent_frameworks import haystack_search

_LIBRARY = extend.Framework("haystack")


def _texts(values: Any, *names: str) -> Iterator[str]:
    """The texts under these names, at the top or under a component's name. Documents are never read."""
    sockets = [obj(values), *(each for each in obj(values).values() if type(each) is dict)]
    for name in names:
        for value in (each[name] for each in sockets if each.get(name)):
            item = value[-1 if name == "messages" else 0] if type(value) is list else value
            if text := string(item) or string(getattr(item, "text", None) or getattr(item, "data", None)):
                yield text


class _Run(run.RunCall[Run]):
    def start(self) -> Run:
        is_agent = _LIBRARY.is_a(self.instance, "Agent")
        metadata = None if is_agent else self.instance.metadata
        name = string(obj(metadata).get("name"))
        record = (Agent if is_agent else Workflow)(name=name or type(self.instance).__name__)
        self._given = (
            {"messages": self.first_argument, **self.kwargs} if is_agent else obj(self.first_argument)
        )
        inputs = (each for each in self._given.values() if type(each) is dict)
        run.identify(self.runtime, record, self._given, *inputs, metadata=metadata)
        return record

    def question(self) -> Any:
        return next(_texts(self._given, "question", "query", "messages", "text"), "")

    def read_item(self, item: Any) -> None:
        self.read_result(item)

    def read_result(self, result: Any) -> None:
        if obj(result).get("exit_reason") == "max_agent_steps":
            run.note_limit(self.record, "max_agent_steps")
        if self.wants_content and (
            answer := next(_texts(result, "answers", "last_message", "replies"), None)
        ):
            run.read_answer(self.record, answer)


class _ToolCall(tool.ToolCall):
    def start(self) -> Tool:
        # An agent adds its state and its callback to what the model wrote.
        arguments = {name: value for name, value in self.kwargs.items() if not _is_injected(value)}
        return self.calling(self.instance.name, arguments, None, self.instance.description)

    def raised(self, error: BaseException) -> None:
        super().raised(error.__cause__ or error if _LIBRARY.is_a(error, "ToolInvocationError") else error)


def _is_injected(argument: Any) -> bool:
    return callable(argument) or _LIBRARY.is_a(argument, "State")


def _note_unknown_tools(call: Invocation) -> None:
    for message in call.argument("messages_with_tool_calls"):
        for request in message.tool_calls:
            if request.tool_name not in call.argument("tools_with_names"):
                tool.not_found(call.runtime, request.tool_name, request.id, request.arguments)


HOOKS: list[extend.Installer] = [
    Hook("haystack.core.pipeline.pipeline:Pipeline.run{,_async,_async_generator}", _Run),
    Hook("haystack.components.agents.agent:Agent.run{,_async}", _Run),
    Hook("haystack.tools.tool:Tool.invoke{,_async}", _ToolCall),
    Listener("haystack.components.agents.tool_calling:_resolve_tool_calls", _note_unknown_tools),
    haystack_search.install,
    extend.PoolJobs("haystack", lambda job: hasattr(getattr(job, "__self__", None), "__haystack_input__")),
]
