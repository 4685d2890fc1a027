"""The rules for an agent's or workflow's run: whose it is, what came in, what went out and when it ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.patching.calls import CallObserver, follow
from spanloom.runtime.hooks import Call, Listener, R
from spanloom.runtime.operation import Layer, Operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Record, Run
from spanloom_conventions.model.values import plain

_MAX_PATH = 500


def identify(runtime: Runtime, record: Record, *sources: Any, tags: Any = None, metadata: Any = None) -> None:
    """Before the span starts, read the user, tenant and conversation, and carry over tags and metadata.

    The sources are mappings or objects. An earlier one wins, and the metadata comes last.
    """
    runtime.identities.read(record, *sources, metadata)
    if tags or metadata:
        runtime.identities.read_labels(record, tags, metadata)


def read_question(record: Record, question: Any) -> None:
    """A run's text is the user's message. Any other value, and a step's text, is recorded as data."""
    if isinstance(record, Run) and isinstance(question, str):
        record.input_messages = [messages.said("user", question)] if question else None
    else:
        record.input = plain(question)


def read_answer(record: Record, answer: Any, reason: str = "stop") -> None:
    """A run's text is the assistant's message. Any other value, and a step's text, is recorded as data."""
    if isinstance(record, Run) and isinstance(answer, str):
        reply = messages.message("assistant", [messages.text(answer)], None, reason)
        record.output_messages = [reply] if answer else None
    else:
        record.output = plain(answer)


def note_step(record: Run, name: str) -> None:
    """Add a step to the path that the run has taken."""
    path = vars(record).setdefault("graph_path", [])
    if len(path) < _MAX_PATH:
        path.append(name)


def note_limit(record: Run, reason: str) -> None:
    """A limit on steps or calls has stopped the run."""
    record.step_limit_hit, record.stop_reason = True, reason


def limit_listener(target: str, within: Callable[[], Call[Any] | None], reason: str) -> Listener:
    """For a function that a framework calls only when its limit on steps has stopped the run."""
    return Listener(target, lambda running, _: note_limit(running.record, reason), within=within)


def hand_up_tool_calls(step: Operation[Any], run: Operation[Any]) -> None:
    """Copy the tool call ids that a step got from the model to the run, where a later step finds them."""
    if step.requested_calls:
        run.requested_calls = step.requested_calls


class RunCall(Call[R]):
    """An agent's or workflow's call. Override `start`, `question` and `answer`.

    The run may outlive the call: it ends once the call has returned and every `hold` is released.
    """

    layer = Layer.FRAMEWORK

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._holds = [True]  # Whoever pops the last one ends the run, on whichever thread.
        self._deltas: list[str] = []

    def question(self) -> Any:
        """What the run was given. Asked only if content is wanted, as `answer` is."""

    def answer(self, result: Any) -> Any:
        return result

    def read_request(self) -> None:
        if self.wants_content:
            read_question(self.record, self.question())

    def read_result(self, result: Any) -> None:
        if self.wants_content and result is not None:
            read_answer(self.record, self.answer(result))

    def hold(self) -> None:
        self._holds.append(False)

    def release(self) -> None:
        if self._holds.pop():
            self.end()

    def follow_answer(self, stream: Any) -> Any:
        """Wrap a generator, so that the run lasts until it ends and records its text as the answer."""
        self.hold()
        return follow(_AnswerStream(self), stream)

    def text_of(self, item: Any) -> object:
        """The text that an item of the stream adds to the answer, if any."""
        return item

    def read_item(self, item: Any) -> None:
        if self.wants_content and isinstance(text := self.text_of(item), str):
            self._deltas.append(text)

    def returned(self, result: Any) -> None:
        if self.operation.observed:
            guarded(self.read_result, result)
        self.release()

    def before_end(self) -> None:
        if self._deltas:
            is_whole = not (self.record.error_type or self.record.ended_early)
            read_answer(self.record, "".join(self._deltas), messages.finish_reason(is_whole and "stop"))


class _AnswerStream(CallObserver):
    def __init__(self, run: RunCall[Any]) -> None:
        self.context, self._run = run.context, run

    def yielded(self, item: Any) -> None:
        self._run.yielded(item)

    def returned(self, result: Any) -> None:
        self._run.release()

    def raised(self, error: BaseException) -> None:
        self._run.raised(error)
