"""A workflow's steps. One that the application wrote gets a span."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from opentelemetry.context import Context

from spanloom.extend import (
    CallObserver,
    Hook,
    Invocation,
    Listener,
    Patcher,
    PoolJobs,
    Runtime,
    Step,
    guarded,
    observing,
    retrieval,
    run,
    tool,
)
from spanloom.integrations.llama_index import content, tools
from spanloom.integrations.llama_index.shared import CORE, TaggedCall, is_a
from spanloom.integrations.llama_index.workflows import RUN, WorkflowRun

_TOOL_CALL_FIELDS = {"tool_id", "tool_name", "tool_kwargs"}
_PREBUILT = (f"{CORE}.", "workflows.")


class _Progress(CallObserver):
    """Tells the run what a step's event means for it, whether or not the step has a span."""

    def __init__(self, workflow: WorkflowRun, event: Any) -> None:
        self.workflow, self.event = workflow, event
        context, fields = workflow.enter_step(event), getattr(event, "__dict__", {})
        is_tool_call = fields.keys() >= _TOOL_CALL_FIELDS and "tool_output" not in fields
        self._request = tools.Request(event, context) if is_tool_call else None
        self.context = tools.Request.without(context) if self._request is None else self._request.context
        workflow.hold()  # When one step stops the run, others may still be busy.

    def read(self, event: Any, context: Context | None) -> None:
        request = self._request
        if is_a(event, "StopEvent"):
            self.workflow.stop(event)
        elif is_a(event, "InputRequiredEvent"):
            self.workflow.wait_for(event)
        elif (
            request
            and not request.is_claimed
            and getattr(getattr(event, "tool_output", None), "is_error", False)
        ):
            # The agent told the model of a failure without calling anything.
            tool.not_found(self.workflow.runtime, request.name, request.call_id, request.arguments, context)

    def returned(self, result: Any) -> None:
        guarded(self.read, result, self.context)
        self.workflow.release()

    def raised(self, error: BaseException) -> None:
        if is_a(error, "WaitingForEvent"):
            self.workflow.wait_for(getattr(getattr(error, "add", None), "waiter_event", None))
        self.workflow.release()


def _follow(call: Invocation) -> _Progress | None:
    if (workflow := WorkflowRun.current()) is None:
        return None  # The step was called as a plain method, such as through `super()`.
    return _Progress(
        workflow, next((each for each in (*call.args, *call.kwargs.values()) if is_a(each, "Event")), None)
    )


class _Step(TaggedCall[Step]):
    def start(self) -> Step | None:
        if (progress := _follow(self)) is None:
            return None
        self._progress, self.parent = progress, progress.context
        run.note_step(progress.workflow.record, self.method)
        return Step(name=self.method)

    def read_request(self) -> None:
        if self.wants_content:
            self.record.input = content.snapshot(self._progress.event)

    def read_result(self, result: Any) -> None:
        retrieval.read_step(self.operation, self._progress.event, result)
        run.hand_up_tool_calls(self.operation, self._progress.workflow.operation)
        if self.wants_content:
            self.record.output = content.snapshot(result)

    def returned(self, result: Any) -> None:
        guarded(self._progress.read, result, self.context)
        super().returned(result)
        self._progress.workflow.release()

    def raised(self, error: BaseException) -> None:
        super().raised(error)
        self._progress.raised(error)


def is_step(function: Any) -> bool:
    return hasattr(function, "_step_config") or hasattr(function, "__step_config")


def _step_functions(workflow_class: type) -> dict[str, Any]:
    """The steps that are plain functions and not methods."""
    return getattr(workflow_class, "_step_functions", {})


class _StepPatcher:
    """Patches a workflow's steps when it runs, as a step may be added to its class at any time."""

    def __init__(self, patcher: Patcher, runtime: Runtime) -> None:
        self._patcher, self._runtime = patcher, runtime
        self._classes: weakref.WeakSet[type] = weakref.WeakSet()
        patcher.on_undo(self._restore_functions)
        Listener(RUN, self._patch)(patcher, runtime)

    def _restore_functions(self) -> None:
        for functions in map(_step_functions, self._classes):
            functions.update(
                {name: f.__wrapped__ for name, f in functions.items() if self._patcher.is_ours(f)}
            )

    def _patch(self, call: Invocation) -> None:
        patcher, kind = self._patcher, type(call.instance)
        functions = _step_functions(kind)
        for name, step in functions.items():
            if not patcher.is_ours(step):
                functions[name] = patcher.wrapped(step, observing(self._begin_at(kind, name, step), step))
        if kind in self._classes:
            return
        self._classes.add(kind)
        methods = [
            (owner, name, step)
            for owner in kind.__mro__
            for name, step in vars(owner).items()
            if callable(step) and is_step(step) and name != "_done"
        ]
        for owner, name, step in methods:
            if not patcher.is_ours(step):
                patcher.observe_attribute(owner, name, self._begin_at(owner, name, step))
        if not methods and not functions:
            patcher.report_missing("workflows.decorators:StepFunction._step_config")

    def _begin_at(self, owner: type, name: str, step: Any) -> Any:
        has_span = self._runtime.settings.detail == "steps" or not step.__module__.startswith(_PREBUILT)
        return (Hook(name, _Step) if has_span else Listener(name, _follow)).begin_at(
            self._runtime, owner, name
        )


def _carry_context_to_threads(patcher: Patcher, runtime: Runtime) -> None:
    """Older releases run sync tools and steps in a thread pool without their context."""
    function_tool = sys.modules.get(f"{CORE}.tools.function_tool")
    if not (hasattr(function_tool, "contextvars") and "workflows.runtime" in sys.modules):
        PoolJobs(CORE, is_step)(patcher)


HOOKS = [_StepPatcher, _carry_context_to_threads]
