"""Chat and completion models. If a traced client beneath fills in the span, little is left to do here."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from time import time_ns
from typing import Any
from weakref import WeakKeyDictionary

from spanloom.diagnostics import guarded
from spanloom.formats.members import NUMBER, copy_members, obj, string, strings
from spanloom.http.streams import ChunkClock
from spanloom.integrations.langchain import calls, content, objects, prompts
from spanloom.integrations.langchain.objects import is_a
from spanloom.integrations.langchain.replies import Reply, read_replies
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.inspection import argument
from spanloom.patching.patcher import Patcher
from spanloom.runtime.operation import Operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.providers import provider_named
from spanloom_conventions.model.records import Inference

_CHAT = "langchain_core.language_models.chat_models:BaseChatModel"
_COMPLETION = "langchain_core.language_models.llms:BaseLLM"
_PARAMETERS = {
    **{name: (name, NUMBER) for name in ("temperature", "top_p", "frequency_penalty", "presence_penalty")},
    **{name: (name, (int,)) for name in ("top_k", "seed", "max_tokens")},
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens", "num_predict"), ("max_tokens", (int,))),
}
_providers: WeakKeyDictionary[type, str | None] = WeakKeyDictionary()


class _Generation(calls.Call[Inference]):
    """A call that returns its whole reply, although the model may stream it to callbacks."""

    # Whether LangChain may still pass this same call through another of the wrapped methods.
    may_reenter = False

    def __init__(self, operation: Operation[Inference], model: Any, options: Kwargs) -> None:
        super().__init__(operation, model)
        self.options = options
        self.prompt: Sequence[Any] = ()
        self.pieces: list[Any] = []
        self._result: Any = None
        self._manager: Any = None
        self._clock = ChunkClock()
        self._last_token = 0
        if operation.observed:
            operation.before_end = self._before_end

    def read_prompt(self, prompt: Sequence[Any], metadata: Any) -> None:
        operation = self.operation
        if operation.wants_content:
            self.prompt = list(prompt)  # The caller may append to it before the reply is whole.
        if (stated := operation.model_fields) and any(field.startswith("prompt_") for field in stated):
            return
        if (template := prompts.template_of(prompt)) is not None:
            vars(operation.record).update(prompts.describe(template, operation.wants_content))
        vars(operation.record).update(prompts.stated_in(metadata))

    def follow_tokens(self, manager: Any) -> None:
        """Shadow the method of this one run's manager, so that other streams pay nothing for each token."""
        report = manager.on_llm_new_token

        def on_llm_new_token(*args: Any, **kwargs: Any) -> Any:
            if not self.operation.is_filled_in:
                guarded(self._add, getattr(kwargs.get("chunk"), "message", None), self._last_token)
                self._last_token = time_ns()
            return report(*args, **kwargs)

        self._manager = manager
        manager.on_llm_new_token = on_llm_new_token

    def _add(self, piece: Any, asked_at: int) -> None:
        if not self.operation.is_filled_in and self.operation.observed:
            self._clock.tick(asked_at)
            if piece is not None:
                self.pieces.append(piece)

    def read(self, result: Any) -> None:
        self._result = result

    def _before_end(self) -> None:
        operation, record = self.operation, self.operation.record
        objects.fields_of(self._manager).pop("on_llm_new_token", None)
        if not operation.is_filled_in:
            self._read_request(record)
            if self._clock.chunks:
                record.stream = True
                self._clock.write_to(record, operation.started)
            if replies := self._replies():
                read_replies(record, replies, operation.wants_content)

    def _read_request(self, record: Inference) -> None:
        settings = objects.fields_of(self.instance) | self.options
        copy_members(record, settings, _PARAMETERS)
        if self.operation.wants_content:
            record.stop_sequences = strings(settings.get("stop"))
            record.tool_definitions = content.tool_definitions(self.options.get("tools"))
            record.input_messages = content.history(self.prompt)

    def _replies(self) -> list[Reply]:
        if (result := self._result) is None:
            return [Reply(self.pieces)] if self.pieces else []
        # A completion model has a list of choices for each prompt.
        choices = [one for item in result.generations for one in (item if type(item) is list else [item])]
        return [
            Reply([vars(one).get("message", one.text)], obj(result.llm_output) | obj(one.generation_info))
            for one in choices
        ]


class _Stream(_Generation):
    may_reenter = True  # A model that cannot stream is invoked instead.

    def yielded(self, item: Any) -> None:
        if self.operation.is_filled_in:
            return
        if self.may_reenter:
            self._add(item, self.asked_at)
        else:
            self.pieces.append(item)


class _Events(_Generation):
    """`stream_events(version="v3")`, whose reader stops at the last event."""

    def yielded(self, item: Any) -> None:
        self._add(None, self.asked_at)
        if (message := self.options["stream"].output_message) is not None:
            self.pieces = [message]
            self.operation.end()


def _provider(model: Any) -> str | None:
    kind = type(model)
    if kind not in _providers:
        try:
            name = string(model._get_ls_params().get("ls_provider"))
        except Exception:
            name = None  # The application's own model may need arguments here.
        _providers[kind] = name and provider_named(name)
    return _providers[kind]


def _start(
    runtime: Runtime, kind: type[_Generation], model: Any, options: Kwargs, config: Any
) -> _Generation | None:
    outer = calls.current(_Generation)
    if outer is not None and outer.instance is model and (outer.may_reenter or kind is _Events):
        outer.may_reenter = False
        return None
    name = string(options.get("model")) or objects.model_name(model)
    record = Inference(provider=_provider(model), request_model=name)
    if not is_a(model, "BaseChatModel"):
        record.operation = "text_completion"
    if conversation := objects.conversation_id(config):
        record.conversation_id = conversation
    operation = calls.start(runtime, record, model, hosts=True)
    return None if operation is None else kind(operation, model, options)


def _generate(
    kind: type[_Generation], runtime: Runtime, model: Any, args: Args, kwargs: Kwargs
) -> CallObserver | None:
    manager = kwargs.get("run_manager") or (args[2][0] if len(args) > 2 and args[2] else None)
    metadata = getattr(manager, "metadata", None)
    call = _start(runtime, kind, model, kwargs, {"metadata": metadata})
    if call is not None and call.operation.observed:
        guarded(call.read_prompt, objects.first_argument(args, kwargs), metadata)
        if manager is not None:
            guarded(call.follow_tokens, manager)
    return call


def _stream(runtime: Runtime, model: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    config = argument(args, kwargs, 1, "config")
    call = _start(runtime, _Stream, model, kwargs, config)
    if call is not None and call.operation.observed:
        prompt = _as_prompt(argument(args, kwargs, 0, "input"))
        guarded(call.read_prompt, prompt, obj(config).get("metadata"))
    return call


def _as_prompt(value: Any) -> Sequence[Any]:
    """Tuples and dicts are left for later: converting them is wasted if a client reports the request."""
    if is_a(value, "PromptValue"):
        return value.to_messages()  # type: ignore[no-any-return]
    return value if isinstance(value, (list, tuple)) else [value]


def _look_up(cache: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    if (call := calls.current(_Generation)) is None:
        return None

    def looked_up(found: Any) -> None:
        if isinstance(found, list):
            call.operation.record.cache_hit = True

    return calls.OnResult(looked_up)


def install(patcher: Patcher, runtime: Runtime) -> None:
    generate, events = partial(_generate, _Generation, runtime), partial(_generate, _Events, runtime)
    for a in ("", "a"):
        patcher.observe(f"{_CHAT}._{a}generate_with_cache", generate)
        patcher.observe(f"{_CHAT}._{a}iter_v2_events", events, optional=True)
        patcher.observe(f"{_COMPLETION}._{a}generate_helper", generate)
        for model in (_CHAT, _COMPLETION):
            patcher.observe(f"{model}.{a}stream", partial(_stream, runtime))
    calls.observe_family(
        patcher, "langchain_core.caches:BaseCache", {"lookup": _look_up, "alookup": _look_up}
    )
