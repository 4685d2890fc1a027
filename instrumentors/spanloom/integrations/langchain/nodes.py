"""A graph's nodes. One that the application wrote is a step."""

from __future__ import annotations

from typing import Any

from spanloom.extend import (
    Args,
    CallObserver,
    Hook,
    Invocation,
    Kwargs,
    Listener,
    Run,
    Step,
    guarded,
    retrieval,
    run,
)
from spanloom.formats.members import obj
from spanloom.integrations.langchain import content
from spanloom.integrations.langchain.calls import ConfiguredCall
from spanloom.integrations.langchain.graphs import GraphRun, function_of, in_engine, is_prebuilt
from spanloom.integrations.langchain.objects import fields_of, is_a, lineage

_LIMITS = {"ModelCallLimitMiddleware": "model_call_limit", "ToolCallLimitMiddleware": "tool_call_limit"}


def _runnable_of(task: Any) -> Any:
    return fields_of(task.proc).get("steps", [task.proc])[0]


class _Node(ConfiguredCall[Step]):
    """One run of a node. If it has a `TracePolicy`, only what the policy's functions return is recorded."""

    _output: Any = None
    _limit: _LimitNode | None = None

    def start(self) -> Step | _LimitNode | None:
        task = self.task = self.first_argument
        graph, runnable = GraphRun.enclosing(), _runnable_of(task)
        if graph is None or task.name == "__start__":
            return None
        graph.ran.add(task.id)
        run.note_step(graph.record, task.name)
        if task.name == graph.entrypoint or is_a(runnable, "Pregel"):
            return None
        middleware: type = type(getattr(function_of(runnable), "__self__", None))
        for name in lineage(middleware).intersection(_LIMITS):
            self._limit = _LimitNode(graph.record, _LIMITS[name])
        is_shown = self.runtime.settings.detail == "steps" or not is_prebuilt(runnable)
        return Step(name=task.name) if is_shown else self._limit

    def configs(self) -> list[Any]:
        return [self.task.config]

    def _processor(self, name: str) -> Any:
        return getattr(fields_of(self.task.proc).get("trace_policy"), name, None)

    def read_request(self) -> None:
        if self.wants_content and self._processor("process_inputs") is None:
            content.read_input(self.record, self.task.input)

    def read_processed(self, value: Any, processor: Any, processed: Any) -> None:
        if processor is self._processor("process_inputs") and value is self.task.input:
            content.read_input(self.record, processed)
        if processor is self._processor("process_outputs"):
            self._output = processed

    def read_result(self, result: Any) -> None:
        if self._limit is not None:
            self._limit.returned(result)
        retrieval.read_step(self.operation, self.task.input, result)
        output = result if self._processor("process_outputs") is None else self._output
        if self.wants_content and output is not None:
            content.read_output(self.record, output)

    def read_error(self, error: BaseException) -> None:
        if self._limit is not None:
            self._limit.raised(error)

    def note_retry(self, call: Invocation, is_retryable: bool) -> None:
        policy, error = call.args
        if is_retryable and (self.record.retry_count or 0) + 1 < policy.max_attempts:
            self.operation.attempt_failed(error)


def _process(wrapped: Any, _: None, args: Args, kwargs: Kwargs) -> Any:
    """It is called twice for each step, and nearly always with no processor, so it has no `Listener`."""
    processed = wrapped(*args, **kwargs)
    if len(args) == 2 and args[1] is not None:
        guarded(_note_processed, args[0], args[1], processed)
    return processed


def _note_processed(value: Any, processor: Any, processed: Any) -> None:
    if (node := _Node.current()) is not None and node.wants_content:
        node.read_processed(value, processor, processed)


class _LimitNode(CallObserver):
    """A call limit's node returns an update, or raises, only when the limit is reached."""

    def __init__(self, graph: Run, reason: str) -> None:
        self.context, self._graph, self._reason = None, graph, reason

    def returned(self, result: Any) -> None:
        if "jump_to" in obj(result):
            run.note_limit(self._graph, self._reason)
        elif "messages" in obj(result):  # The call is refused, and the agent goes on.
            self._graph.step_limit_hit = True

    def raised(self, error: BaseException) -> None:
        if type(error).__name__.endswith("LimitExceededError"):
            run.note_limit(self._graph, self._reason)


HOOKS = [
    in_engine(
        Hook("runner:{,a}run_with_retry", _Node),
        Listener("retry:_should_retry_on", result=_Node.note_retry, within=_Node.current),
    ),
    lambda patcher, _: patcher.wrap("langgraph._internal._runnable:_trace_payload", _process, optional=True),
]
