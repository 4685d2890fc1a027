"""The tool runner. Its agent and tool spans take the place of the SDK's own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry.context import attach, detach

from spanloom import extend
from spanloom.extend import (
    Agent,
    Args,
    Call,
    Hook,
    Invocation,
    Kwargs,
    Listener,
    Tool,
    guarded,
    messages,
    tool,
)
from spanloom.formats.anthropic import blocks
from spanloom.formats.members import Json, obj, objs

# Runs by their runner's id. Tools also run from the application's own loop, where the run is not current.
_runs: WeakValueDictionary[int, _Run] = WeakValueDictionary()


class _Run(Call[Agent]):
    _last_item: Any = None
    reported_unknown_ids: tuple[str, ...] = ()

    def start(self) -> Agent:
        conversation = getattr(getattr(self.instance._client, "_otel", None), "conversation_id", None)
        record = Agent(name="tool_runner", conversation_id=conversation)
        self.runtime.identities.read_request(record, self.instance._params)
        return record

    def started(self) -> None:
        _runs[id(self.instance)] = self

    def read_request(self) -> None:
        if self.wants_content:
            self.record.input_messages = blocks.history(self.instance._params.get("messages"))

    def read_item(self, item: Any) -> None:
        self._last_item = item

    def read_result(self, result: Any) -> None:
        if getattr(self.instance, "_closed", False):
            self.record.ended_early = extend.ABANDONED

    def last_reply(self) -> Json:
        try:
            return obj(getattr(self._last_item, "current_message_snapshot", self._last_item))
        except AssertionError:
            return {}  # A stream of which nothing was read has no snapshot.

    def before_end(self) -> None:
        reply, runner = self.last_reply(), self.instance
        if reply.get("stop_reason") == "tool_use" and runner._iteration_count == runner._max_iterations:
            self.record.step_limit_hit = True
        if reply and self.wants_content:
            content, reason = blocks.parts(reply.get("content")), messages.finish_reason(reply["stop_reason"])
            self.record.output_messages = [messages.message("assistant", content, None, reason)]


class _Function(tool.ToolCall):
    """An older runner, which does not trace itself, calls its tools with no span in between."""

    def start(self) -> Tool | None:
        if _Run.current() is None:
            return None
        return self.calling(self.instance.name, self.argument("input"), None, self.instance.description)

    def read_result(self, result: Any) -> None:
        tool.read_result(self.operation, result, blocks.tool_output)


def _skip_native_run_span(wrapped: Any, runner: Any, args: Args, kwargs: Kwargs) -> Any:
    run = _runs.get(id(runner))
    return None if run is not None and run.operation.recording else wrapped(*args, **kwargs)


def _replace_tool_span(runtime: extend.Runtime, wrapped: Any, runner: Any, args: Args, kwargs: Kwargs) -> Any:
    operation = guarded(_start_tool, runtime, runner, args, kwargs)
    if operation is None:
        return wrapped(*args, **kwargs)
    return _running(operation, None if operation.recording else wrapped(*args, **kwargs))


def _start_tool(runtime: extend.Runtime, runner: Any, args: Args, kwargs: Kwargs) -> Any:
    if runner is None:  # a session's tool
        name, call_id, arguments = kwargs["tool_name"], kwargs["tool_use_id"], kwargs["input"]
    else:
        name, call_id, arguments = args[2].name, args[2].id, args[2].input
    run, record = _runs.get(id(runner)), tool.record(name, call_id, declared=args[1] is not None)
    if (operation := runtime.start(record, run.operation.context() if run else None)) is not None:
        guarded(tool.read_request, operation, arguments, getattr(args[1], "description", None))
    return operation


@contextmanager
def _running(operation: extend.Operation[Tool], native: Any) -> Iterator[Any]:
    """Yields the object that the SDK gives the result. `native` is the SDK's span, if ours is unsampled."""
    token = attach(operation.context())
    try:
        with native or nullcontext(SimpleNamespace(result=None, content=None)) as outcome:
            yield outcome
        if operation.observed and (result := obj(outcome.result)):
            if result.get("is_error"):
                tool.failed(operation)
            guarded(tool.read_result, operation, result.get("content"), blocks.tool_output)
        operation.end()
    except BaseException as error:
        operation.end(error)
        raise
    finally:
        detach(token)


def _note_unknown_tools(call: Invocation) -> None:
    """Unknown tools are found in the results. A hook on the look-up would move the SDK's warning."""
    if (run := _runs.get(id(call.instance))) is None:
        return
    results = (each for message in objs(call.args) for each in objs(message.get("content")))
    answers = {each.get("tool_use_id"): each.get("content") for each in results}
    for use in objs(run.last_reply().get("content")):
        is_unknown = answers.get(use.get("id")) == f"Error: Tool '{use.get('name')}' not found"
        if is_unknown and use["id"] not in run.reported_unknown_ids:
            run.reported_unknown_ids += (use["id"],)
            tool.not_found(call.runtime, use["name"], use["id"], use["input"], run.operation.context())


def _replace_native_spans(patcher: extend.Patcher, runtime: extend.Runtime) -> None:
    patcher.wrap(
        f"{_TOOLS}_runner:BaseToolRunner._start_tool_runner_span", _skip_native_run_span, optional=True
    )
    for target in ("_runner:BaseToolRunner._tool_use_span", "_session_runner:tool_use_span"):
        patcher.wrap(_TOOLS + target, partial(_replace_tool_span, runtime), optional=True)


_TOOLS = "anthropic.lib.tools._beta"
# All are optional: older releases have no runner, or one that does not trace itself.
HOOKS: list[extend.Installer] = [
    Hook(_TOOLS + "_runner:Base{Sync,Async}ToolRunner.__run__", _Run, optional=True),
    Hook(_TOOLS + "_functions:Beta{,Async}FunctionTool.call", _Function, optional=True),
    Listener(
        _TOOLS + "_runner:BaseToolRunner.{_append_tool_results,append_messages}",
        _note_unknown_tools,
        optional=True,
    ),
    Listener(
        f"{_TOOLS}_runner:tool_error_content", lambda call: tool.note_caught(call.args[0]), optional=True
    ),
    _replace_native_spans,
]
