"""Query engines, chat engines and synthesizers, whose answer may be read after the call has returned."""

from __future__ import annotations

from types import AsyncGeneratorType, GeneratorType
from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.diagnostics import guarded
from spanloom.integrations.llama_index import content
from spanloom.integrations.llama_index.shared import carried, is_a, query_text, setting
from spanloom.patching.calls import Args, CallObserver, Kwargs, follow
from spanloom.patching.inspection import argument
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Agent, Record, Run, Step, Workflow

RUN_KEY = "spanloom.llama_index.run"
# LlamaIndex has no exception type of its own for this.
_STEP_LIMIT_MESSAGES = ("Max iterations of ", "Reached max iterations")


class OpenRun:
    """An operation that lasts until its call has returned and each stream of its answer has ended."""

    def __init__(self, operation: Operation[Any], owner: Any) -> None:
        self.operation = operation
        operation.call = owner
        self._holds = [True]  # Whoever pops the last one ends the run, on whichever thread.
        self.deltas: list[str] = []

    def context(self) -> Context:
        return self.operation.context({RUN_KEY: self})

    def hold(self) -> None:
        self._holds.append(False)

    def returned(self, result: Any) -> None:
        guarded(_follow_response, result, self)
        if self.operation.wants_content:
            guarded(self.read_answer, result)
        self.release()

    def read_answer(self, result: Any) -> None:
        answer = getattr(result, "response", result)
        if isinstance(answer, str) or is_a(answer, "ChatMessage"):
            self._set_answer(answer, "stop")
        elif _stream_of(result) is None:
            self.operation.record.output = content.snapshot(answer)

    def _set_answer(self, answer: Any, reason: str) -> None:
        record = self.operation.record
        if answer and isinstance(record, Run):
            record.output_messages = [content.message(answer, "assistant", reason)]
        elif answer:
            record.output = content.snapshot(answer)

    def release(self) -> None:
        if self._holds.pop():
            self.end()

    def end(self, error: BaseException | None = None, early: str | None = None) -> None:
        if self.operation.ended:
            return
        if self.deltas:
            guarded(self._set_answer, "".join(self.deltas), messages.finish_reason(not error and "stop"))
        if error is not None and isinstance(self.operation.record, Run) and _is_step_limit(error):
            self.operation.record.step_limit_hit = True
        self.operation.end(error, early=early)


def _is_step_limit(error: BaseException) -> bool:
    text = error.args[0] if error.args else None
    return isinstance(text, str) and any(words in text for words in _STEP_LIMIT_MESSAGES)


class _CallWatch(CallObserver):
    def __init__(self, run: OpenRun) -> None:
        self.context, self.run = run.context(), run

    def returned(self, result: Any) -> None:
        self.run.returned(result)

    def raised(self, error: BaseException) -> None:
        self.run.end(error)


class _AnswerWatch(_CallWatch):
    def __init__(self, run: OpenRun) -> None:
        super().__init__(run)
        run.hold()

    def yielded(self, item: Any) -> None:
        if self.run.operation.wants_content and isinstance(delta := getattr(item, "delta", item), str):
            self.run.deltas.append(delta)

    def returned(self, result: Any) -> None:
        self.run.release()


class _InnerWatch(CallObserver):
    """An engine with no span. The model call behind its stream still belongs where the engine was called."""

    def returned(self, result: Any) -> None:
        _follow_response(result, None)


def begin(runtime: Runtime, engine: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    outer = current_operation()
    if outer is not None and outer.call is engine:
        return None
    record: Record
    name = type(engine).__name__
    if is_a(engine, "BaseAgent"):
        record = Agent(name=name)
    elif outer is None:
        record = Workflow(name=name)
    elif runtime.settings.detail == "steps":
        record = Step(name=name)
    else:
        # An engine above either reads this one's stream at once, or has it followed as its own.
        return None if is_a(outer.call, "BaseQueryEngine") else _InnerWatch(None)
    note_conversation(record, vars(engine).get("_memory"))
    operation = runtime.start(record)
    if operation is None:
        return None
    if operation.wants_content:
        question = argument(args, kwargs, 0, "str_or_query_bundle", "message", "query")
        guarded(note_question, record, query_text(question) or question)
    return _CallWatch(OpenRun(operation, engine))


def note_conversation(record: Record, memory: Any) -> None:
    if session_id := setting(memory, str, "session_id"):
        record.conversation_id = session_id


def note_question(record: Record, question: Any) -> None:
    if question and isinstance(record, Run):
        record.input_messages = [content.message(question)]
    elif question:
        record.input = content.snapshot(question)


def _stream_of(response: Any) -> Any:
    return setting(response, (GeneratorType, AsyncGeneratorType), "response_gen")


def _follow_response(response: Any, run: OpenRun | None) -> None:
    if (stream := _stream_of(response)) is not None:
        response.response_gen = follow(
            CallObserver(get_current()) if run is None else _AnswerWatch(run), stream
        )


def follow_chat(response: Any, args: Args, kwargs: Kwargs) -> None:
    """A chat engine gives its stream to a thread or task before it returns, so this cannot wait till then."""
    run: OpenRun | None = carried(RUN_KEY)
    if (
        run is not None
        and run.operation is current_operation()
        and is_a(run.operation.call, "BaseChatEngine")
    ):
        for name in ("chat_stream", "achat_stream"):
            if (stream := getattr(response, name)) is not None:
                setattr(response, name, follow(_AnswerWatch(run), stream))
