"""`HumanInTheLoopMiddleware`, which pauses or rejects a tool call before the tool starts."""

from __future__ import annotations

from typing import Any

from spanloom.extend import Invocation, Listener, Marker, Runtime, after_import, guarded, tool
from spanloom.integrations.langchain import pauses
from spanloom.integrations.langchain.objects import is_a

_MODULE = "langchain.agents.middleware.human_in_the_loop"
_MIDDLEWARE = f"{_MODULE}:HumanInTheLoopMiddleware."


def _record_held_back(runtime: Runtime, asked: Any, interrupt: BaseException | None = None) -> None:
    """A span for a tool call that the interrupt paused, or else that a person rejected."""
    record = tool.record(asked.get("name"), asked.get("id"))
    if (operation := runtime.start(record)) is None:
        return
    guarded(tool.read_arguments, operation, asked.get("args"))
    if interrupt is None:
        record.approval_required, record.approval_status = True, "rejected"
        guarded(pauses.note_resumed, operation)
    else:
        guarded(pauses.note_pause, operation, interrupt)
    operation.end(interrupt)


class _Review(Marker):
    """The tool calls that the middleware is asking a person about."""

    def __init__(self, call: Invocation, *tool_calls: Any) -> None:
        super().__init__()
        self._runtime, self.tool_calls = call.runtime, list(tool_calls)

    def returned(self, result: Any) -> None:
        if is_a(result, "ToolMessage"):
            _record_held_back(self._runtime, self.tool_calls[0])

    def raised(self, error: BaseException) -> None:
        for asked in self.tool_calls if pauses.is_interrupt(error) else ():
            _record_held_back(self._runtime, asked, error)

    def note_request(self, call: Invocation) -> None:
        if all(call.first_argument is not known for known in self.tool_calls):
            self.tool_calls.append(call.first_argument)


def _note_decision(call: Invocation) -> None:
    verdict, asked = pauses.verdict(call.argument("decision")), call.argument("tool_call")
    if verdict == "rejected":
        _record_held_back(call.runtime, asked)
    elif (state := pauses.Pauses.current()) is not None:
        state.verdicts[asked["id"]] = verdict


HOOKS = [
    after_import(  # LangChain 0.3 has no middleware.
        _MODULE,
        Listener(_MIDDLEWARE + "after_model", _Review),
        Listener(_MIDDLEWARE + "_create_action_and_config", _Review.note_request, within=_Review.current),
        Listener(_MIDDLEWARE + "_process_decision", _note_decision),
        Listener(
            _MIDDLEWARE + "_resolve_per_call",
            lambda call: _Review(call, call.first_argument.tool_call),
            optional=True,
        ),
    )
]
