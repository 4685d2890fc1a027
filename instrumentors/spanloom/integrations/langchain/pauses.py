"""Links a resumed run to the run that paused, through the checkpointer, which both of them can reach.

The span ids go in a pending write of the paused checkpoint, under a task id that no task has. LangGraph
looks such writes up by task, so state, metadata, history and streams are what they are untraced.
"""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple
from uuid import UUID

from opentelemetry.trace import SpanContext, TraceFlags

from spanloom.extend import Marker, Operation, Tool, contain, guarded
from spanloom.formats.members import obj, objs
from spanloom.integrations.langchain.objects import is_a

_CHANNEL = "__spanloom_paused__"
_VERDICTS = {
    **dict.fromkeys(("true", "yes", "y", "approve", "approved", "accept", "accepted", "edit"), "approved"),
    **dict.fromkeys(("false", "no", "n", "reject", "rejected", "deny", "denied", "respond"), "rejected"),
}
_VERDICT_MEMBERS = ("type", "action", "decision", "approved")


class _Pause(NamedTuple):
    """The span that paused. Every field is text, which any checkpointer can store."""

    trace_id: str
    span_id: str
    flags: str
    tool_call: str  # its id, or else the tool's name; empty for the run itself
    interrupt_id: str

    def link_from(self, operation: Operation[Any]) -> None:
        flags = TraceFlags(int(self.flags, 16))
        operation.link_to(SpanContext(int(self.trace_id, 16), int(self.span_id, 16), True, flags))


def _pause(operation: Operation[Any], tool_call: str = "", interrupt_id: str = "") -> _Pause:
    span = operation.span_context
    return _Pause(
        f"{span.trace_id:032x}", f"{span.span_id:016x}", f"{span.trace_flags:02x}", tool_call, interrupt_id
    )


class Pauses(Marker):
    """The pauses of this run and of the run that it resumes. A graph shares them with its subgraphs."""

    def __init__(self, run: Operation[Any]) -> None:
        super().__init__(run.context())
        self.new: list[_Pause] = []
        self.earlier: dict[str, _Pause] = {}  # by tool call
        self.verdicts: dict[str, str | None] = {}  # by tool call
        self._answer: Any = None

    def load(self, loop: Any, run: Operation[Any]) -> None:
        writes = loop.checkpoint_pending_writes
        ours = [value for _, channel, value in writes if channel == _CHANNEL]
        if not ours:
            return
        writes[:] = [write for write in writes if write[1] != _CHANNEL]
        if loop.input is None or is_a(loop.input, "Command"):  # New input starts afresh.
            self._answer = getattr(loop.input, "resume", None)
            # A node with several interrupts pauses again and again at one checkpoint.
            _, own, *tools = max(ours, key=lambda value: int(value[0]))
            _Pause(*own).link_from(run)
            self.earlier = {pause.tool_call: pause for pause in map(_Pause._make, tools)}

    def save(self, loop: Any, run: Operation[Any]) -> None:
        span = run.span_context
        if loop.checkpointer_put_writes is None or not span.is_valid or not run.runtime.settings.link_pauses:
            return
        value = [str(run.started), *map(list, (_pause(run), *self.new))]
        where = {"checkpoint_ns": loop.config["configurable"].get("checkpoint_ns", "")}
        where["checkpoint_id"] = loop.checkpoint["id"]
        config = {**loop.checkpoint_config, "configurable": loop.checkpoint_config["configurable"] | where}
        write = _write_async if inspect.iscoroutinefunction(loop.checkpointer_put_writes) else guarded
        task_id = str(UUID(int=span.span_id))
        # The loop waits for what it has submitted before the run returns.
        loop.submit(write, loop.checkpointer_put_writes, config, [(_CHANNEL, value)], task_id)

    def verdict_on(self, pause: _Pause) -> str | None:
        answer = self._answer
        if isinstance(answer, dict) and pause.interrupt_id in answer:
            answer = answer[pause.interrupt_id]
        return verdict(answer)


async def _write_async(put_writes: Any, *args: Any) -> None:
    try:
        await put_writes(*args)
    except Exception as error:
        contain(error)


def verdict(answer: Any) -> str | None:
    """What a resume value says, if it is one of the usual ways to say yes or no."""
    if isinstance(answer, list) and len(answer) == 1:
        answer = objs(answer)[0]
    members = obj(answer)
    answer = next((members[name] for name in _VERDICT_MEMBERS if name in members), answer)
    return _VERDICTS.get(str(answer).strip().lower()) if isinstance(answer, (str, bool)) else None


def is_interrupt(error: BaseException | None) -> bool:
    return is_a(error, "GraphInterrupt")


def note_pause(tool: Operation[Tool], error: BaseException) -> None:
    if is_interrupt(error) and (pauses := Pauses.current()) is not None:
        interrupt_id = getattr(error.args[0][0], "id", "") if error.args and error.args[0] else ""
        pauses.new.append(_pause(tool, tool.record.call_id or tool.record.name or "", interrupt_id))


def note_resumed(tool: Operation[Tool]) -> None:
    if (pauses := Pauses.current()) is None:
        return
    record = tool.record
    key = record.call_id or record.name or ""
    status = pauses.verdicts.get(key)
    if (pause := pauses.earlier.pop(key, None)) is not None:
        pause.link_from(tool)
        status = status or pauses.verdict_on(pause)
    if status is not None and record.approval_status is None:
        record.approval_required, record.approval_status = True, status
