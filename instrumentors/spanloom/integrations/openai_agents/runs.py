"""A run is the span of its first agent. An agent that is handed to gets a span beneath it."""

from __future__ import annotations

import sys
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry.context import Context, attach, get_current, get_value

from spanloom.diagnostics import guarded
from spanloom.formats.members import obj, string
from spanloom.formats.openai.responses import RESPONSES
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime import failures
from spanloom.runtime.context import is_suppressed
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Agent, Inference, Workflow
from spanloom_conventions.model.values import dumps, plain

_RUN_KEY = "spanloom.openai_agents.run"
_LOOPS = ("agents.run", "agents.run_internal.run_loop")


def install(patcher: Patcher, runtime: Runtime) -> None:
    runs = _Runs(runtime)
    patcher.observe("agents.run:AgentRunner.run", runs.begin_run)
    patcher.observe("agents.run:start_streaming", runs.begin_streamed_run)
    for module in _LOOPS:
        patcher.before(f"{module}:agent_span", _note_agent)
        patcher.before(f"{module}:resolve_run_error_handler_result", _note_step_limit)
    patcher.wrap("agents.tracing.provider:DefaultTraceProvider.create_trace", runs.create_trace)
    for kind in ("TraceImpl", "NoOpTrace"):
        patcher.before(f"agents.tracing.traces:{kind}.__enter__", runs.enter_trace)
        patcher.before(f"agents.tracing.traces:{kind}.__exit__", runs.exit_trace)
    patcher.on_undo(runs.end_workflows)


class _Runs:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # By the SDK's trace, which forgets its name and group while the SDK's tracing is off.
        self._declared: WeakKeyDictionary[Any, tuple[str | None, str | None]] = WeakKeyDictionary()
        self._workflows: WeakKeyDictionary[Any, Operation[Workflow]] = WeakKeyDictionary()

    def begin_run(self, runner: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        given = dict(zip(("starting_agent", "input"), args, strict=False)) | kwargs
        return self._begin(given, given["input"], given["input"])

    def begin_streamed_run(self, _: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        return self._begin(kwargs, kwargs["starting_input"], kwargs.get("run_state"))

    def _begin(self, given: Kwargs, question: Any, state: Any) -> CallObserver | None:
        agent = getattr(state, "_current_agent", None) or given["starting_agent"]
        record = Agent(name=string(agent.name), conversation_id=self._conversation_id(given, state))
        operation = self._runtime.start(record)
        if operation is None:
            return None
        if operation.wants_content:
            request = Inference()
            RESPONSES.read_request(request, {"input": getattr(question, "_original_input", question)}, True)
            record.input_messages = request.input_messages
        return _Run(operation, given.get("streamed_result"))

    def _conversation_id(self, given: Kwargs, state: Any) -> str | None:
        config, trace = given.get("run_config"), sys.modules["agents.tracing"].get_current_trace()
        # A session's id can be a property that raises until the server has assigned one.
        session = getattr(given.get("session"), "__dict__", {})
        return (
            string(obj(config).get("group_id") or getattr(config, "group_id", None))
            or string(getattr(getattr(state, "_trace_state", None), "group_id", None))
            or (self._declared[trace][1] if trace is not None and trace in self._declared else None)
            or string(session.get("session_id") or session.get("_session_id"))
            or string(given.get("conversation_id"))
        )

    def create_trace(self, wrapped: Any, provider: Any, args: Args, kwargs: Kwargs) -> Any:
        trace = wrapped(*args, **kwargs)
        declared = string(args[0] if args else kwargs.get("name")), string(kwargs.get("group_id"))
        guarded(self._declared.__setitem__, trace, declared)
        return trace

    def enter_trace(self, trace: Any, args: Args, kwargs: Kwargs) -> None:
        """`with trace(...)` is the application's word that several runs are one piece of work."""
        if trace in self._workflows or trace not in self._declared:
            return
        name, group_id = self._declared[trace]
        if (operation := self._runtime.start(Workflow(name=name, conversation_id=group_id))) is not None:
            self._workflows[trace] = operation
            attach(operation.context())

    def exit_trace(self, trace: Any, args: Args, kwargs: Kwargs) -> None:
        if (operation := self._workflows.pop(trace, None)) is not None:
            _leave(operation, args[1])

    def end_workflows(self) -> None:
        while self._workflows:
            _leave(self._workflows.popitem()[1], GeneratorExit())


def _leave(operation: Operation[Workflow], error: BaseException | None) -> None:
    # No token is kept: a generator's `with` block can end in another task, where a token is refused.
    if current_operation(get_current()) is operation:
        attach(operation.parent_context)
    operation.end(error)


class _Run(CallObserver):
    def __init__(self, operation: Operation[Agent], streamed_result: Any) -> None:
        self._extra = {_RUN_KEY: self}
        super().__init__(operation.context(self._extra))
        self.operation = operation
        self.step_limit_error: BaseException | None = None
        self._streamed_result = streamed_result
        self._has_begun = False
        self._successor: Operation[Agent] | None = None

    def switch_to(self, name: str | None) -> None:
        """Called in the run's own loop. Its context is reset as a whole when the run ends."""
        if not self._has_begun:
            self._has_begun = True
            return
        if self._successor is not None:
            self._successor.end()
        context: Context = self.operation.context(self._extra)
        self._successor = self.operation.runtime.start(Agent(name=name), context)
        # What the loop's context has gained since the run began is kept.
        attach(Context(get_current() | (context if self._successor is None else self._successor.context())))

    def returned(self, result: Any) -> None:
        if (streamed := self._streamed_result) is not None:
            result = streamed
            # A streamed run leaves some errors for its reader to raise.
            error = streamed._stored_exception or (streamed.final_output is None and self.step_limit_error)
            if error:
                self.raised(error)
                return
        early = None
        if result.interruptions:
            early = failures.PAUSED
            caller = self.operation.parent
            if caller is not None and getattr(caller.call, "_is_agent_tool", False):
                caller.record.ended_early = early
        elif result.final_output is None and getattr(result, "_cancel_mode", "none") != "none":
            early = failures.CANCELLED
        for operation in filter(None, (self._successor, self.operation)):
            if operation.wants_content and early is None:
                guarded(_read_answer, operation.record, result.final_output)
        self._end(None, early)

    def raised(self, error: BaseException) -> None:
        self._end(error, None)

    def _end(self, error: BaseException | None, early: str | None) -> None:
        if self._successor is not None:
            self._successor.end(error, early=early)
        self.operation.end(error, early=early)
        self._extra.clear()
        self.context = self._streamed_result = self.step_limit_error = None


def _read_answer(record: Agent, answer: Any) -> None:
    if answer is not None:
        text = answer if isinstance(answer, str) else dumps(plain(answer))
        record.output_messages = [messages.message("assistant", [messages.text(text)], None, "stop")]


def _current_run() -> _Run | None:
    run: Any = get_value(_RUN_KEY)
    return None if run is None or run.operation.ended or is_suppressed(get_current()) else run


def _note_agent(_: Any, args: Args, kwargs: Kwargs) -> None:
    if (run := _current_run()) is not None:
        run.switch_to(string(kwargs["name"]))


def _note_step_limit(_: Any, args: Args, kwargs: Kwargs) -> None:
    if kwargs["error_kind"] == "max_turns" and (run := _current_run()) is not None:
        run.operation.record.step_limit_hit = True
        run.step_limit_error = kwargs["error"]
