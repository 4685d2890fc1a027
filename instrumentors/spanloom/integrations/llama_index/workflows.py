"""Workflows, the agents that are built on them, and their steps."""

from __future__ import annotations

import asyncio
import weakref
from functools import partial
from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.diagnostics import guarded, warn_once
from spanloom.integrations.llama_index import content, engines, tools
from spanloom.integrations.llama_index.shared import carried, is_a, setting
from spanloom.patching.calls import Args, CallObserver, Kwargs, observing
from spanloom.patching.patcher import Patcher
from spanloom.runtime import failures
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Agent, Run, Step, Workflow

_PREBUILT = ("llama_index.core.", "workflows.")
_MAX_PATH = 256


def install(patcher: Patcher, runtime: Runtime) -> None:
    patcher.observe("llama_index.core.workflow.workflow:Workflow.run", _Workflows(patcher, runtime).begin)
    for agent in ("base_agent:BaseWorkflowAgent", "multi_agent_workflow:AgentWorkflow"):
        target = f"llama_index.core.agent.workflow.{agent}._generate_early_stopping_response"
        patcher.before(target, _note_step_limit, optional=True)


def is_step(function: Any) -> bool:
    return hasattr(function, "_step_config") or hasattr(function, "__step_config")


def _step_functions(workflow_class: type) -> dict[str, Any]:
    """The steps that are plain functions, and no methods."""
    return getattr(workflow_class, "_step_functions", {})


def _note_step_limit(agent: Any, args: Args, kwargs: Kwargs) -> None:
    if (run := carried(engines.RUN_KEY)) is not None:
        run.operation.record.step_limit_hit = True


class _Workflows:
    def __init__(self, patcher: Patcher, runtime: Runtime) -> None:
        self.patcher, self.runtime = patcher, runtime
        self.watched: weakref.WeakSet[type] = weakref.WeakSet()
        patcher.on_undo(self._restore_functions)

    def _restore_functions(self) -> None:
        for workflow_class in self.watched:
            functions = _step_functions(workflow_class)
            functions.update(
                {name: f.__wrapped__ for name, f in functions.items() if self.patcher.is_ours(f)}
            )

    def begin(self, workflow: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        guarded(self._watch_steps, type(workflow))
        event = kwargs.get("start_event") or next((arg for arg in args if is_a(arg, "StartEvent")), None)
        given = kwargs if event is None else content.members_of(event)
        record = _record(workflow)
        engines.note_conversation(record, given.get("memory"))
        operation = self.runtime.start(record)
        if operation is None:
            return None
        if operation.wants_content:
            guarded(_read_input, record, given)
        return _StartWatch(_WorkflowRun(operation, workflow))

    def _watch_steps(self, workflow_class: type) -> None:
        """Done when a workflow runs, as a step may be added to its class at any time."""
        functions = _step_functions(workflow_class)
        for name, step in functions.items():
            if not self.patcher.is_ours(step):
                functions[name] = self.patcher.wrapped(step, observing(self._beginning(name, step), step))
        if workflow_class in self.watched:
            return
        self.watched.add(workflow_class)
        methods = [
            (owner, name, step)
            for owner in workflow_class.__mro__
            for name, step in vars(owner).items()
            if callable(step) and is_step(step) and name != "_done"
        ]
        for owner, name, step in methods:
            if not self.patcher.is_ours(step):
                self.patcher.observe_attribute(owner, name, self._beginning(name, step))
        if not methods and not functions:
            self.patcher.report_missing("workflows.decorators:StepFunction._step_config")

    def _beginning(self, name: str, step: Any) -> Any:
        has_span = self.runtime.settings.detail == "steps" or not step.__module__.startswith(_PREBUILT)
        return partial(self._begin_step, name, has_span)

    def _begin_step(
        self, name: str, has_span: bool, workflow: Any, args: Args, kwargs: Kwargs
    ) -> CallObserver | None:
        run, outer = carried(engines.RUN_KEY), current_operation()
        if not isinstance(run, _WorkflowRun) or outer is not run.operation:
            return None  # The step was called as a plain method, such as through `super()`.
        event = next((value for value in (*args, *kwargs.values()) if is_a(value, "Event")), None)
        context = run.enter_step(event)
        operation = self.runtime.start(Step(name=name), context) if has_span else None
        if operation is not None:
            run.note_path(name)
            if operation.wants_content:
                operation.record.input = guarded(content.snapshot, event)
        return _StepWatch(run, operation, context if operation is None else operation.context(), event)


def _record(workflow: Any) -> Run:
    agents = list(workflow.agents.values()) if is_a(workflow, "AgentWorkflow") else [workflow]
    if len(agents) == 1 and is_a(agents[0], "BaseWorkflowAgent"):
        return _agent_record(agents[0])
    return Workflow(name=setting(workflow, str, "_workflow_name") or type(workflow).__name__)


def _agent_record(agent: Any) -> Agent:
    return Agent(name=agent.name, description=agent.description)


def _read_input(record: Run, given: dict[str, Any]) -> None:
    if "user_msg" in given:
        engines.note_question(record, given["user_msg"])
    else:
        ours = ("ctx", "run_id", "start_event")
        record.input = content.snapshot({name: given[name] for name in given if name not in ours}) or None


class _WorkflowRun(engines.OpenRun):
    def __init__(self, operation: Operation[Run], workflow: Any) -> None:
        super().__init__(operation, workflow)
        is_team = isinstance(operation.record, Workflow) and is_a(workflow, "AgentWorkflow")
        self.team = workflow.agents if is_team else {}
        self.speaker: Operation[Agent] | None = None  # the member of the team that has the turn
        self.is_waiting = self.has_stopped = False

    def enter_step(self, event: Any) -> Context:
        """The context for a step. In a team, each agent has a span from one handoff to the next."""
        self.is_waiting = False
        agent = self.team.get(setting(event, str, "current_agent_name"))
        if agent is not None and (self.speaker is None or self.speaker.record.name != agent.name):
            if self.speaker is not None:
                self.speaker.end()
            self.speaker = self.operation.runtime.start(_agent_record(agent))
        return get_current() if self.speaker is None else self.speaker.context()

    def note_path(self, name: str) -> None:
        path = vars(self.operation.record).setdefault("graph_path", [])
        if len(path) < _MAX_PATH:
            path.append(name)

    def stop(self, result: Any) -> None:
        """Told by the last step, since an application may read the events and never await the result."""
        if not self.has_stopped:
            self.has_stopped = True
            self.returned(result.result if type(result).__name__ == "StopEvent" else result)

    def finished(self, future: asyncio.Future[Any]) -> None:
        if self.has_stopped:
            return
        error = asyncio.CancelledError() if future.cancelled() else future.exception()
        if error is None:
            self.stop(future.result())
        elif self.is_waiting and (future.cancelled() or is_a(error, "WorkflowCancelledByUser")):
            self.end(early=failures.PAUSED)
        else:
            self.end(error)

    def end(self, error: BaseException | None = None, early: str | None = None) -> None:
        if self.speaker is not None:
            self.speaker.end(error, early=early)
        super().end(error, early)


class _StartWatch(CallObserver):
    """`run` returns at once, with a handler. The tasks that it starts inherit this context."""

    def __init__(self, run: _WorkflowRun) -> None:
        self.context, self.run = run.context(), run

    def returned(self, handler: Any) -> None:
        future = handler if asyncio.isfuture(handler) else getattr(handler, "_result_task", None)
        ending = _Ending(self.run)
        if future is None:
            warn_once("WorkflowHandler._result_task was not found, so a failed workflow ends as abandoned")
            weakref.finalize(handler, ending.abandon)
        else:
            future.add_done_callback(ending)

    def raised(self, error: BaseException) -> None:
        self.run.end(error)


class _Ending:
    """A future's callback. If it is dropped uncalled, the event loop was closed under the run."""

    def __init__(self, run: _WorkflowRun) -> None:
        self.run: _WorkflowRun | None = run

    def __call__(self, future: asyncio.Future[Any]) -> None:
        run, self.run = self.run, None
        if run is not None:
            guarded(run.finished, future)

    def abandon(self) -> None:
        if self.run is not None and not self.run.has_stopped:
            guarded(self.run.end, early=failures.ABANDONED)

    __del__ = abandon


class _StepWatch(CallObserver):
    def __init__(
        self, run: _WorkflowRun, operation: Operation[Step] | None, context: Context, event: Any
    ) -> None:
        self.run, self.operation = run, operation
        self.request = tools.Request(event) if _is_tool_call(event) else None
        self.context = Context({**context, tools.REQUEST_KEY: self.request})
        run.hold()  # When one step stops the run, others may still be busy.

    def returned(self, event: Any) -> None:
        guarded(self._read, event)
        self._end(None)

    def _read(self, event: Any) -> None:
        if is_a(event, "StopEvent"):
            self.run.stop(event)
        elif is_a(event, "InputRequiredEvent"):
            self.run.is_waiting = True
        elif self.request is not None:
            output = getattr(event, "tool_output", None)
            tools.record_unserved(self.run.operation.runtime, self.request, output, self.context)
        if self.operation is None:
            return
        if self.operation.requested_calls:
            # One step asks the model, and a later one calls the tools.
            self.run.operation.requested_calls = self.operation.requested_calls
        if self.operation.wants_content:
            self.operation.record.output = content.snapshot(event)

    def raised(self, error: BaseException) -> None:
        if is_a(error, "WaitingForEvent"):
            self.run.is_waiting = True
        self._end(error)

    def _end(self, error: BaseException | None) -> None:
        if self.operation is not None:
            self.operation.end(error)
        self.run.release()


def _is_tool_call(event: Any) -> bool:
    fields = getattr(event, "__dict__", {})
    return {"tool_id", "tool_name", "tool_kwargs"} <= fields.keys() and "tool_output" not in fields
