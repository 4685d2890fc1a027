"""The tool runner. Its agent and tool spans take the place of the SDK's own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry.context import attach, detach

from spanloom.diagnostics import guarded
from spanloom.formats.anthropic import blocks
from spanloom.formats.members import obj, string
from spanloom.kinds.tool import read_arguments
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime import call_ids, failures
from spanloom.runtime.hooks import OperationObserver
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Agent, Tool

_RUNNER = "anthropic.lib.tools._beta_runner"
_FUNCTIONS = "anthropic.lib.tools._beta_functions"
_RUN_NAME = "tool_runner"
_SESSION_RUNNER = "anthropic.lib.tools._beta_session_runner"


class Runners:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._runs: WeakKeyDictionary[Any, Operation[Agent]] = WeakKeyDictionary()

    def install(self, patcher: Patcher) -> None:
        """All is optional: older releases have no runner, or one that does not trace itself."""
        for runner in ("BaseSyncToolRunner", "BaseAsyncToolRunner"):
            patcher.observe(f"{_RUNNER}:{runner}.__run__", self._begin_run, optional=True)
        patcher.wrap(f"{_RUNNER}:BaseToolRunner._start_tool_runner_span", self._mute_run, optional=True)
        patcher.wrap(f"{_RUNNER}:BaseToolRunner._tool_use_span", self._replace_tool_span, optional=True)
        patcher.wrap(f"{_SESSION_RUNNER}:tool_use_span", self._replace_tool_span, optional=True)
        patcher.before(f"{_RUNNER}:tool_error_content", _note_exception, optional=True)
        for tool in ("BetaFunctionTool", "BetaAsyncFunctionTool"):
            patcher.observe(f"{_FUNCTIONS}:{tool}.call", self._begin_function, optional=True)

    def _begin_run(self, runner: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        conversation = getattr(getattr(runner._client, "_otel", None), "conversation_id", None)
        operation = self._runtime.start(Agent(name=_RUN_NAME, conversation_id=conversation))
        if operation is None:
            return None
        self._runs[runner] = operation
        if operation.wants_content:
            operation.record.input_messages = guarded(lambda: blocks.history(runner._params["messages"]))
        return _Run(operation, runner)

    def _mute_run(self, wrapped: Any, runner: Any, args: Args, kwargs: Kwargs) -> Any:
        run = self._runs.get(runner)
        return None if run is not None and run.recording else wrapped(*args, **kwargs)

    def _replace_tool_span(self, wrapped: Any, runner: Any, args: Args, kwargs: Kwargs) -> Any:
        operation = guarded(self._start_tool, runner, args, kwargs)
        if operation is None:
            return wrapped(*args, **kwargs)
        return _running(operation, None if operation.recording else wrapped(*args, **kwargs))

    def _start_tool(self, runner: Any, args: Args, kwargs: Kwargs) -> Operation[Tool] | None:
        run = None
        if runner is None:
            name, call_id, arguments = kwargs["tool_name"], kwargs["tool_use_id"], kwargs["input"]
        else:
            run = self._runs.get(runner)
            name, call_id, arguments = args[2].name, args[2].id, args[2].input
        # Tools also run from the application's own loop over the runner, where the run is not current.
        return self._open_tool(run, args[1], name, call_id, arguments)

    def _begin_function(self, tool: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        """A runner that does not trace itself calls its tools with no span in between."""
        run = current_operation()
        if run is None or type(run.record) is not Agent or run.record.name != _RUN_NAME or not args:
            return None
        operation = self._open_tool(None, tool, tool.name, None, args[0])
        if operation is None:
            return None
        operation.record.call_id = call_ids.claim(operation, tool.name)
        return OperationObserver(operation, _read_output)

    def _open_tool(
        self, run: Operation[Agent] | None, tool: Any, name: str, call_id: str | None, arguments: Any
    ) -> Operation[Tool] | None:
        record = Tool(name=name, call_id=call_id, tool_type="function", declared=tool is not None)
        operation = self._runtime.start(record, None if run is None else run.context())
        if operation is not None:
            guarded(read_arguments, operation, arguments)
            if operation.wants_content:
                record.description = string(getattr(tool, "description", None))
        return operation


class _Run(CallObserver):
    def __init__(self, operation: Operation[Agent], runner: Any) -> None:
        super().__init__(operation.context())
        self._operation = operation
        self._runner = runner
        self._turn: Any = None

    def yielded(self, item: Any) -> None:
        self._turn = item

    def returned(self, result: Any) -> None:
        guarded(self._read_last_turn)
        self._operation.end(early=failures.ABANDONED if getattr(self._runner, "_closed", False) else None)

    def raised(self, error: BaseException) -> None:
        guarded(self._read_last_turn)
        self._operation.end(error)

    def _read_last_turn(self) -> None:
        record, runner = self._operation.record, self._runner
        try:
            reply = obj(getattr(self._turn, "current_message_snapshot", self._turn))
        except AssertionError:
            return  # A stream of which nothing was read has no snapshot.
        if reply.get("stop_reason") == "tool_use" and runner._iteration_count == runner._max_iterations:
            record.step_limit_hit = True
        if reply and self._operation.wants_content:
            reason = messages.finish_reason(reply.get("stop_reason"))
            content = blocks.parts(reply.get("content"))
            record.output_messages = [messages.message("assistant", content, None, reason)]


@contextmanager
def _running(operation: Operation[Tool], native: Any) -> Iterator[Any]:
    """Yields what the SDK puts the result on. `native` is its own span, if that is to stay."""
    token = attach(operation.context())
    try:
        with native or nullcontext(SimpleNamespace(result=None, content=None)) as run:
            yield run
        if operation.observed:
            guarded(_read_result, operation, obj(run.result))
        operation.end()
    except BaseException as error:
        operation.end(error)
        raise
    finally:
        detach(token)


def _read_result(operation: Operation[Tool], result: dict[str, Any]) -> None:
    record = operation.record
    if result.get("is_error"):
        record.error_type = record.error_type or "tool_error"
    if result:
        _read_output(operation, result.get("content"))


def _read_output(operation: Operation[Tool], content: Any) -> None:
    if operation.wants_content:
        operation.record.output = blocks.tool_output(content)


def _note_exception(_: Any, args: Args, kwargs: Kwargs) -> None:
    """The runner turns a tool's exception into text for the model."""
    operation = current_operation()
    if operation is not None and type(operation.record) is Tool and operation.observed:
        failures.describe(operation.record, args[0], operation.wants_content)
