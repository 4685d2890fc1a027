"""A run is the span of its first agent. After a handoff, the next agent gets a span beneath it."""

from __future__ import annotations

from typing import Any

from opentelemetry.context import Context, attach, get_current

from spanloom import extend
from spanloom.extend import Agent, Call, Hook, Installer, Invocation, Listener, Operation, messages, run
from spanloom.formats.members import obj, string
from spanloom.formats.openai.responses import RESPONSES
from spanloom.integrations.openai_agents.tools import AgentsToolCall
from spanloom.integrations.openai_agents.traces import current_trace

_SDK = extend.Framework("agents")


class _Run(Call[Agent]):
    layer = extend.Layer.FRAMEWORK
    step_limit_error: BaseException | None = None
    _has_agent = False
    _successor: Operation[Agent] | None = None

    def start(self) -> Agent:
        state = self.argument("run_state", "input")  # A resumed run is given its state as input.
        agent = getattr(state, "_current_agent", None) or self.argument("starting_agent")
        config, trace = _stored(self.argument("run_config")), current_trace()
        resumed, session = _stored(getattr(state, "_trace_state", None)), _stored(self.argument("session"))
        conversations = (
            *(source.get("group_id") for source in (config, resumed, trace)),
            session.get("session_id") or session.get("_session_id"),
            self.argument("conversation_id"),
        )
        record = Agent(name=string(agent.name))
        if conversation := next(filter(string, conversations), None):
            record.conversation_id = conversation
        context: Any = self.argument("context_wrapper", "context") or getattr(state, "_context", None)
        if _SDK.is_a(context, "RunContextWrapper"):
            context = context.context
        metadata = config.get("trace_metadata") or resumed.get("metadata") or trace.get("metadata")
        run.identify(self.runtime, record, context, metadata=metadata)
        return record

    def is_part_of(self, outer: Call[Any]) -> bool:
        return False  # All runs share one runner.

    def read_request(self) -> None:
        if self.wants_content:
            question, request = self.argument("starting_input", "input"), extend.Inference()
            RESPONSES.read_request(request, {"input": getattr(question, "_original_input", question)}, True)
            self.record.input_messages = request.input_messages

    def switch_agent(self, call: Invocation) -> None:
        """Called in the run's own loop, whose context is reset as a whole when the run ends."""
        if not self._has_agent:
            self._has_agent = True
            return
        if self._successor is not None:
            self._successor.end()
        self._successor = self.runtime.start(
            Agent(name=string(call.argument("name"))), self.operation.context()
        )
        # What the loop's context has gained since the run began is kept.
        attach(Context(get_current() | (self._successor or self.operation).context()))

    def note_run_error(self, call: Invocation) -> None:
        if call.argument("error_kind") == "max_turns":
            self.record.step_limit_hit, self.step_limit_error = True, call.argument("error")

    def returned(self, result: Any) -> None:
        streamed = self.argument("streamed_result")
        # A streamed run leaves some errors for its reader to raise.
        if streamed and (
            error := streamed._stored_exception or (streamed.final_output is None and self.step_limit_error)
        ):
            self.raised(error)
        else:
            super().returned(streamed or result)

    def read_result(self, result: Any) -> None:
        if result.interruptions:
            self._read_pause([obj(each.raw_item) for each in result.interruptions])
        elif result.final_output is None and getattr(result, "_cancel_mode", "none") != "none":
            self.record.ended_early = extend.CANCELLED
        elif self.wants_content:
            run.read_answer(self.record, extend.as_text(result.final_output))

    def _read_pause(self, waiting: list[dict[str, Any]]) -> None:
        self.record.ended_early = extend.PAUSED
        caller = self.operation.parent and self.operation.parent.call
        if isinstance(caller, AgentsToolCall) and caller.is_agent:
            caller.record.ended_early = extend.PAUSED
        if self.wants_content:
            calls = [messages.tool_call(*map(each.get, ("call_id", "name", "arguments"))) for each in waiting]
            self.record.output_messages = [messages.message("assistant", calls, None, "tool_call")]

    def end(self, error: BaseException | None = None) -> None:
        record, parent = self.record, self.operation.parent
        if self._successor is not None:
            self._successor.record.output_messages = record.output_messages
            self._successor.end(error, early=record.ended_early)
        if parent is not None and parent.runtime is self.runtime and type(parent.record) is extend.Workflow:
            # A `with trace(...)` block has no arguments or result, so it takes those of its runs.
            parent.record.input_messages = parent.record.input_messages or record.input_messages
            parent.record.output_messages = record.output_messages
        self.step_limit_error = None
        super().end(error)


def _stored(source: Any) -> dict[str, Any]:
    """An object's stored fields. Properties are avoided: a session's id raises until it is assigned."""
    return obj(source) or getattr(source, "__dict__", {})


def _current_run() -> _Run | None:
    return None if extend.is_suppressed(get_current()) else _Run.enclosing()


_LOOPS = "agents.{run,run_internal.run_loop}"
HOOKS: list[Installer] = [
    Hook("agents.run:{AgentRunner.run,start_streaming}", _Run),
    Listener(f"{_LOOPS}:agent_span", _Run.switch_agent, within=_current_run),
    Listener(f"{_LOOPS}:resolve_run_error_handler_result", _Run.note_run_error, within=_current_run),
]
