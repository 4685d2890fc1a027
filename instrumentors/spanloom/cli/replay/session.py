"""Puts cases to the application, and sets what it does now beside what it did then."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from spanloom import finishing
from spanloom.cli import CommandError, units
from spanloom.cli.export.cases import Case, case_of
from spanloom.cli.replay.calling import GRACE_SECONDS, Application, Streamed
from spanloom.cli.replay.cases import checked
from spanloom.cli.replay.isolation import Isolation
from spanloom.cli.replay.tools import REFUSED, ToolGuard, ToolRefused
from spanloom.cli.turns.trace import Trace
from spanloom.cli.turns.turn import Turn
from spanloom.patching.patcher import Patcher
from spanloom.patching.substitute import Substitute
from spanloom.privacy.policy.policy import Treatment
from spanloom.privacy.redact.rules import Counts
from spanloom.runtime import active
from spanloom_conventions.model.records import Inference, Run

_NOT_COMPARED = "not compared, since a tool that did not run may have found some"
_SIDE_KEYS = (
    "answer", "documents", "tool_calls", "input_tokens", "output_tokens", "cost_usd", "cost_partial",
    "seconds",
)  # fmt: skip


@dataclass
class Side:
    """What a turn did, in the terms of an exported case."""

    answer: str | None
    documents: list[dict[str, Any]]
    tool_calls: list[dict[str, Any]]
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    cost_partial: bool
    seconds: float | None

    @classmethod
    def of(cls, case: Case) -> Side:
        return cls(**{key: case[key] for key in _SIDE_KEYS})

    @property
    def document_ids(self) -> list[str]:
        return [str(document.get("id", "?")) for document in self.documents]

    @property
    def tools(self) -> list[str]:
        return [call["name"] for call in self.tool_calls]


@dataclass
class Result:
    trace_id: str | None
    question: str | None
    before: Side
    after: Side
    changed: list[str] = field(default_factory=list)  # of answer, documents and tools
    not_run: list[dict[str, str]] = field(default_factory=list)  # each with `name`, `gave` and `why`
    untraced: list[str] = field(default_factory=list)  # tools that were traced then, and may have run now
    unfaithful: dict[str, str] = field(default_factory=dict)
    error: BaseException | None = None

    @property
    def refused(self) -> list[str]:
        return [call["name"] for call in self.not_run if call["gave"] == REFUSED]


class Session(ExitStack):
    """Inside its `with` block, no traced tool runs unless it is read-only, and no telemetry leaves."""

    def __init__(self, read_only: Iterable[str] = ()) -> None:
        super().__init__()
        self._patcher = Patcher()
        self.callback(self._patcher.undo)
        self.callback(finishing.drain)  # This comes first, while the content store is still out of reach.
        try:
            self._isolation = Isolation(self._patcher)
            self._guard = ToolGuard(self._patcher, [read_only] if isinstance(read_only, str) else read_only)
        except BaseException:
            self.close()
            raise

    def application(self, function: Callable[..., Any]) -> Application:
        return Application(function, self._patcher)

    def replay(self, case: Case, application: Application) -> Result:
        result = Result(case["trace_id"], case["question"], Side.of(case), Side.of(_NOTHING))
        result.unfaithful = dict(case["unfaithful"])
        if not case["question"]:
            result.error = CommandError("the case has no question; record with content on, or add one")
            return result
        if case["history"] and not application.takes_history:
            result.unfaithful["history"] = "not passed, since the function takes no `history`"
        self._isolation.take_trace()  # What came before is no part of this case.
        self._guard.expect(case["tool_calls"])
        returned, started = None, perf_counter()
        try:
            returned = application.ask(case)
        except Substitute as stopped:
            result.error = stopped.__cause__ or ToolRefused()
        except (Exception, BaseExceptionGroup, SystemExit, asyncio.CancelledError) as error:
            result.error = error
        seconds = perf_counter() - started
        if not application.wait_for_background():
            result.unfaithful["background work"] = f"still running after {GRACE_SECONDS} s"
        trace = self._isolation.take_trace()
        result.after = _after(trace, returned, seconds)
        result.not_run = list(self._guard.not_run)
        if result.not_run and set(result.after.document_ids) < set(result.before.document_ids):
            result.unfaithful["documents"] = _NOT_COMPARED
        result.changed = _changes(result.before, result.after, result.unfaithful)
        accounted_for = {*result.after.tools, *(call["name"] for call in result.not_run)}
        result.untraced = sorted(_requested(trace).intersection(result.before.tools) - accounted_for)
        return result


_NOTHING = checked({"question": None})


def redacted(text: str) -> str:
    return str(active.latest().runtime().pipeline.gate.redactor(Treatment.REDACT).value(text, Counts()))


def _after(trace: Trace | None, returned: Any, seconds: float) -> Side:
    gate = active.latest().runtime().pipeline.gate
    side = Side.of(case_of(Turn.of(trace), trace, gate) if trace else _NOTHING)
    side.seconds = round(seconds, 6)
    # A stream may be of frames, so a turn's own answer comes first.
    has_turn = trace is not None and isinstance(trace.main.record, Run) and side.answer is not None
    if isinstance(returned, Streamed) and not has_turn and all(isinstance(each, str) for each in returned):
        returned = "".join(returned)
    if isinstance(returned, str) or (side.answer is None and returned is not None):
        side.answer = redacted(units.as_text(returned))
    return side


def _text(side: Side) -> str:
    return (side.answer or "").strip()


def _changes(before: Side, after: Side, unfaithful: dict[str, str]) -> list[str]:
    """What was never recorded is not compared. Tools may run in parallel, so their order does not count."""

    def calls(side: Side) -> list[str]:
        keys = ["name"] if unfaithful.get("tool_calls") == "missing" else ["name", "arguments"]
        return sorted(units.as_text([call[key] for key in keys], sort_keys=True) for call in side.tool_calls)

    is_comparable = unfaithful.get("documents") != _NOT_COMPARED
    differs = {
        "answer": unfaithful.get("answer") != "missing" and _text(before) != _text(after),
        "documents": is_comparable and before.document_ids != after.document_ids,
        "tools": calls(before) != calls(after),
    }
    return [name for name, is_different in differs.items() if is_different]


def _parts(messages: Any, kind: str) -> list[Any]:
    return [part for message in messages or () for part in message["parts"] if part["type"] == kind]


def _requested(trace: Trace | None) -> set[str]:
    """The tools that a model asked for, and whose results a model was then sent."""
    records: list[Any] = [node.record for node in trace.calls(Inference)] if trace else []
    names: dict[Any, str] = {}
    answered: set[Any] = set()
    for record in records:
        names |= {part.get("id"): part.get("name") for part in _parts(record.output_messages, "tool_call")}
        answered |= {part.get("id") for part in _parts(record.input_messages, "tool_call_response")}
    return {name for call_id, name in names.items() if call_id in answered}


def untraced_warning(names: list[str]) -> str:
    return (
        f"{', '.join(names)} may really have run: the model asked for it, and it is not traced now. "
        "Give the replay the settings that the application has in production."
    )


def replay(case: Case, function: Callable[..., Any], *, read_only: Iterable[str] = ()) -> Result:
    """Put one case to the function, and raise what that raises. The tools in `read_only` really run."""
    __tracebackhide__ = True
    with Session(read_only) as session:
        result = session.replay(checked(case), session.application(function))
    if result.untraced:
        raise AssertionError(untraced_warning(result.untraced))
    if result.error is not None:
        raise result.error
    return result
