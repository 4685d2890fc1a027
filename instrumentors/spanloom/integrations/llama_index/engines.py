"""Query engines, chat engines and synthesizers, whose answer may be read after the call has returned."""

from __future__ import annotations

from types import AsyncGeneratorType, GeneratorType
from typing import Any

from spanloom.extend import (
    Agent,
    Call,
    CallObserver,
    Hook,
    Invocation,
    Listener,
    OnReturn,
    Record,
    Run,
    Step,
    Workflow,
    current_context,
    current_operation,
    follow,
    guarded,
    run,
)
from spanloom.integrations.llama_index import content
from spanloom.integrations.llama_index.shared import CORE, TaggedCall, is_a, query_text, setting

# LlamaIndex has no exception type of its own for this.
_STEP_LIMIT_MESSAGES = ("Max iterations of ", "Reached max iterations")


class AnsweringCall(TaggedCall[Any], run.RunCall[Any]):
    """An engine's or a workflow's call. It lasts until each stream of its answer has ended."""

    def read_question(self, question: Any) -> None:
        if isinstance(self.record, Run) and is_a(question, "ChatMessage"):
            self.record.input_messages = [content.message(question)]
        elif question:
            run.read_question(self.record, content.snapshot(question))

    def text_of(self, item: Any) -> object:
        return getattr(item, "delta", item)

    def returned(self, result: Any) -> None:
        if (stream := _stream_of(result)) is not None:
            guarded(setattr, result, "response_gen", self.follow_answer(stream))
        super().returned(result)

    def read_result(self, result: Any) -> None:
        if not self.wants_content or _stream_of(result) is not None:
            return
        answer = getattr(result, "response", result)
        if isinstance(self.record, Run) and is_a(answer, "ChatMessage"):
            self.record.output_messages = [content.message(answer, "assistant", "stop")]
        elif isinstance(answer, str):
            run.read_answer(self.record, answer)
        else:
            self.record.output = content.snapshot(answer)

    def read_error(self, error: BaseException) -> None:
        text = error.args[0] if error.args else None
        if (
            isinstance(self.record, Run)
            and isinstance(text, str)
            and any(words in text for words in _STEP_LIMIT_MESSAGES)
        ):
            self.record.step_limit_hit = True


def _stream_of(response: Any) -> Any:
    return setting(response, (GeneratorType, AsyncGeneratorType), "response_gen")


class _Engine(AnsweringCall):
    def start(self) -> Record | CallObserver | None:
        outer: Call[Any] | None = Call.current()
        name = type(self.instance).__name__
        if outer is not None and outer.instance is self.instance:
            return None
        if is_a(self.instance, "BaseAgent"):
            return Agent(name=name)
        if (operation := current_operation()) is None or operation.is_over:
            return Workflow(name=name)
        if self.runtime.settings.detail == "steps":
            return Step(name=name)
        # An engine above either reads this one's stream at once, or has it followed as its own.
        return None if outer and is_a(outer.instance, "BaseQueryEngine") else OnReturn(_follow_inner_stream)

    def identity_sources(self) -> list[Any]:
        memory = vars(self.instance).get("_memory")
        return [] if memory is None else [memory]

    def read_request(self) -> None:
        if self.wants_content:
            self.read_question(query_text(self.first_argument) or self.first_argument)


def _follow_inner_stream(result: Any) -> None:
    """For an engine with no span. The model call behind its stream belongs where the engine was called."""
    if (stream := _stream_of(result)) is not None:
        result.response_gen = follow(CallObserver(current_context()), stream)


def _follow_chat(engine: _Engine, call: Invocation) -> None:
    """Wrap a chat stream as soon as it exists, since a thread or task reads it before the call returns."""
    if is_a(engine.instance, "BaseChatEngine"):
        for name in ("chat_stream", "achat_stream"):
            if (stream := getattr(call.instance, name)) is not None:
                setattr(call.instance, name, engine.follow_answer(stream))


_TARGETS = (
    "base.base_query_engine:BaseQueryEngine.{,a}query",
    "chat_engine.types:BaseChatEngine.{,a}{chat,stream_chat}",
    "response_synthesizers.base:BaseSynthesizer.{,a}synthesize",
)
HOOKS = [
    Hook([f"{CORE}.{target}" for target in _TARGETS], _Engine, subclasses=True),
    Listener(
        f"{CORE}.chat_engine.types:StreamingAgentChatResponse.__post_init__",
        _follow_chat,
        within=_Engine.current,
    ),
]
