"""Agno: agents, teams, workflows, tools and knowledge. It reports most failures as results."""

from __future__ import annotations

import sys
from inspect import isasyncgen, isgenerator
from typing import Any

from spanloom import extend
from spanloom.extend import Hook, Invocation, Listener, Run, Tool, as_text, retrieval, run, tool

_LIBRARY = extend.Framework("agno")
_EVENT_PREFIXES = {"Agent": "Run", "Team": "TeamRun", "Workflow": "Workflow"}
_ENDINGS = {"Paused": extend.PAUSED, "Cancelled": extend.CANCELLED}


class _Run(run.RunCall[Run]):
    def start(self) -> Run:
        owner = self.instance
        self._kind = next(kind for kind in _EVENT_PREFIXES if _LIBRARY.is_a(owner, kind))
        record_type = extend.Workflow if self._kind == "Workflow" else extend.Agent
        record = record_type(name=owner.name or self._kind)
        given = {name: self.argument(name) for name in ("user_id", "session_id")}
        sources = given, self.argument("run_response"), self.argument("dependencies"), owner
        run.identify(self.runtime, record, *sources, metadata=self.argument("metadata") or owner.metadata)
        self._session = record.conversation_id
        return record

    def question(self) -> Any:
        return self.argument("input")

    def read_item(self, item: Any) -> None:
        # The stream of a team or workflow has its members' events too.
        event, prefix = getattr(item, "event", ""), _EVENT_PREFIXES[self._kind]
        if event.startswith(prefix) and getattr(item, f"{self._kind.lower()}_id", None) == self.instance.id:
            if event.endswith("RunContent") and isinstance(item.content, str):
                super().read_item(item.content)
            elif (state := event.removeprefix(prefix)) in ("Content", "Completed", "Error", *_ENDINGS):
                self._read_outcome(state, item)

    def read_result(self, result: Any) -> None:
        if (status := getattr(result, "status", None)) is not None:
            self._read_outcome(getattr(status, "value", status).title(), result)

    def _read_outcome(self, state: str, outcome: Any) -> None:
        if outcome.session_id != self._session:  # Agno makes one up if none was given.
            self.record.conversation_id = outcome.session_id
        if state == "Error":
            self.record.error_type = self.record.error_type or "run_error"
        elif state in _ENDINGS:
            self.record.ended_early = _ENDINGS[state]
        elif self.wants_content:
            run.read_answer(self.record, as_text(outcome.content))


class _ToolCall(tool.ToolCall):
    def start(self) -> Tool:
        request, function = self.instance, self.instance.function
        self._pieces: list[str] = []
        return self.calling(function.name, request.arguments or {}, request.call_id, function.description)

    def returned(self, result: Any) -> None:
        if result is not None and (isgenerator(result.result) or isasyncgen(result.result)):
            # The tool's body runs as Agno reads it, and so does a member that a team delegates to.
            self.instance.result = result.result = extend.follow(self, result.result)
        else:
            super().returned(result)

    def read_item(self, item: Any) -> None:
        is_text = getattr(item, "event", "RunContent").endswith("RunContent")
        if self.wants_content and is_text and isinstance(text := getattr(item, "content", item), str):
            self._pieces.append(text)

    def read_result(self, result: Any) -> None:
        if result is not None and result.status == "failure":
            tool.failed(self.operation)
        super().read_result("".join(self._pieces) if result is None else result.error or result.result)


def _note_caught(running: extend.Call[Any], _: Invocation) -> None:
    """Agno calls the hooked functions while it handles an exception that it will not raise."""
    if (error := sys.exception()) is not None:
        running.read_error(error)
        running.operation.note_error(error)


def _note_lookup(call: Invocation, found: Any) -> None:
    if found is None or found.error:
        record = tool.not_found if found is None else tool.unreadable
        record(call.runtime, call.argument("name"), call.argument("call_id"), call.argument("arguments"))


HOOKS: list[extend.Installer] = [
    Hook("agno.{agent.agent:Agent,team.team:Team,workflow.workflow:Workflow}.{,a}{,continue_}run", _Run),
    Hook("agno.tools.function:FunctionCall.{,a}execute", _ToolCall),
    Listener("agno.tools.function:log_exception", _note_caught, within=_ToolCall.current),
    Listener("agno.agent._run:flush_in_flight_messages_on_error", _note_caught, within=_Run.current),
    Listener("agno.team._run:flush_in_flight_messages_on_error_team", _note_caught, within=_Run.current),
    Listener("agno.utils.tools:get_function_call", result=_note_lookup),
    retrieval.hook(
        "agno.knowledge.knowledge:Knowledge.{,a}search",
        data_source="self.name",
        top_k=("max_results", "self.max_results"),
        layer=extend.Layer.FRAMEWORK,
    ),
    extend.PoolJobs("agno"),  # Memories are written in the background.
]
