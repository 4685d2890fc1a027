"""Workflows, and the agents that are built on them."""

from __future__ import annotations

import asyncio
import weakref
from typing import Any

from opentelemetry.context import Context

from spanloom.extend import (
    ABANDONED,
    CANCELLED,
    PAUSED,
    Agent,
    ControlFlow,
    Hook,
    Invocation,
    Listener,
    Operation,
    Run,
    Workflow,
    current_context,
    guarded,
    warn_once,
)
from spanloom.integrations.llama_index import content
from spanloom.integrations.llama_index.engines import AnsweringCall
from spanloom.integrations.llama_index.shared import CORE, is_a, setting

RUN = f"{CORE}.workflow.workflow:Workflow.run"
_AGENTS = "{base_agent:BaseWorkflowAgent,multi_agent_workflow:AgentWorkflow}"
_CONTROL_FLOW = {
    "workflows.runtime.types.results.WaitingForEvent": PAUSED,
    "workflows.errors.WorkflowCancelledByUser": CANCELLED,
    f"{CORE}.workflow.errors.WorkflowCancelledByUser": CANCELLED,
}


class WorkflowRun(AnsweringCall):
    """`run` returns at once, with a handler. The tasks that it starts inherit this call's context."""

    speaker: Operation[Agent] | None = None  # the member of a team that has the turn
    is_waiting = has_stopped = False

    def start(self) -> Run:
        workflow = self.instance
        event = self.kwargs.get("start_event") or next(
            (each for each in self.args if is_a(each, "StartEvent")), None
        )
        self._given = self.kwargs if event is None else content.event_fields(event)
        self._team: dict[str, Any] = workflow.agents if is_a(workflow, "AgentWorkflow") else {}
        agents = list(self._team.values()) or [workflow]
        if len(agents) == 1 and is_a(agents[0], "BaseWorkflowAgent"):
            self._team = {}
            return _agent_record(agents[0])
        return Workflow(name=setting(workflow, str, "_workflow_name") or type(workflow).__name__)

    def is_part_of(self, outer: Any) -> bool:
        return False  # A step may run its own workflow again.

    def identity_sources(self) -> list[Any]:
        return [self._given, self._given.get("memory"), setting(self.instance, dict, "initial_state")]

    def read_request(self) -> None:
        if self.wants_content and "user_msg" in self._given:
            self.read_question(self._given["user_msg"])
        elif self.wants_content:
            given = {
                name: value
                for name, value in self._given.items()
                if name not in ("ctx", "run_id", "start_event")
            }
            self.record.input = content.snapshot(given) or None

    def returned(self, result: Any) -> None:
        future = result if asyncio.isfuture(result) else getattr(result, "_result_task", None)
        ending = _Ending(self)
        if future is None:
            warn_once("WorkflowHandler._result_task was not found, so a failed workflow ends as abandoned")
            weakref.finalize(result, ending.abandon)
        else:
            future.add_done_callback(ending)

    def enter_step(self, event: Any) -> Context:
        """The context for a step. In a team, each agent has a span from one handoff to the next."""
        self.is_waiting = False
        agent = self._team.get(setting(event, str, "current_agent_name"))
        if agent is not None and (self.speaker is None or self.speaker.record.name != agent.name):
            if self.speaker is not None:
                self.speaker.end()
            self.speaker = self.runtime.start(_agent_record(agent))
        return current_context() if self.speaker is None else self.speaker.context()

    def wait_for(self, request: Any) -> None:
        """The run asks a person something. The request is the run's output, unless an answer follows."""
        self.is_waiting = True
        self._request = request

    def stop(self, result: Any) -> None:
        """Called by the last step, since an application may read the events and never await the result."""
        if not self.has_stopped:
            self.has_stopped = True
            super().returned(result.result if type(result).__name__ == "StopEvent" else result)

    def finished(self, future: asyncio.Future[Any]) -> None:
        if self.has_stopped:
            return
        error = asyncio.CancelledError() if future.cancelled() else future.exception()
        if error is None:
            self.stop(future.result())
        elif self.is_waiting and (future.cancelled() or is_a(error, "WorkflowCancelledByUser")):
            self.end(early=PAUSED)
        else:
            self.raised(error)

    def end(self, error: BaseException | None = None, early: str | None = None) -> None:
        if self.is_waiting and self.wants_content and not self.has_stopped:
            self.record.output = guarded(content.snapshot, self._request)
        if self.speaker is not None:
            self.speaker.end(error, early=early)
        self.operation.end(error, early=early)


def _agent_record(agent: Any) -> Agent:
    return Agent(name=agent.name, description=agent.description)


class _Ending:
    """A future's callback. If it is dropped uncalled, the event loop was closed under the run."""

    def __init__(self, workflow: WorkflowRun) -> None:
        self._workflow: WorkflowRun | None = workflow

    def __call__(self, future: asyncio.Future[Any]) -> None:
        workflow, self._workflow = self._workflow, None
        if workflow is not None:
            guarded(workflow.finished, future)

    def abandon(self) -> None:
        if self._workflow is not None and not self._workflow.has_stopped:
            guarded(self._workflow.end, early=ABANDONED)

    __del__ = abandon


def _note_step_limit(workflow: WorkflowRun, _: Invocation) -> None:
    workflow.record.step_limit_hit = True


HOOKS = [
    ControlFlow(_CONTROL_FLOW),
    Hook(RUN, WorkflowRun),
    Listener(
        f"{CORE}.agent.workflow.{_AGENTS}._generate_early_stopping_response",
        _note_step_limit,
        within=WorkflowRun.enclosing,
        optional=True,
    ),
]
