"""Chat, completion and embedding models."""

from __future__ import annotations

from collections.abc import Sequence
from time import time_ns
from typing import Any
from weakref import WeakKeyDictionary

from spanloom.extend import (
    Call,
    Embeddings,
    Hook,
    Inference,
    Invocation,
    Listener,
    Marker,
    Record,
    batch,
    current_operation,
    guarded,
    model_call,
    provider_named,
)
from spanloom.formats.members import obj, string
from spanloom.integrations.langchain import configs, content, objects, prompts
from spanloom.integrations.langchain.calls import RetriableCall
from spanloom.integrations.langchain.objects import fields_of, is_a
from spanloom.integrations.langchain.replies import Reply, append_chunk, read_replies

_CHAT = "langchain_core.language_models.chat_models:BaseChatModel"
_COMPLETION = "langchain_core.language_models.llms:BaseLLM"
_providers: WeakKeyDictionary[type, str | None] = WeakKeyDictionary()
# By its stream, the config of a `stream_events` call, whose request starts only when that is read.
_stream_configs: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class _InvokeConfig(Marker):
    """Keeps the config of a model's `invoke` or `batch`, of which LangChain passes on only a part."""

    def __init__(self, call: Invocation, config: Any) -> None:
        context = None
        if isinstance(config, (list, tuple)):  # A completion model makes one request for a whole batch.
            owners = [Record() for _ in config]
            for owner, each in zip(owners, config, strict=True):
                configs.read(call.runtime, owner, [each], None, None)
            config, context = (
                (config[0], None) if batch.have_one_owner(owners) else (None, batch.ownerless_context())
            )
        super().__init__(context)
        self.model, self.config = call.instance, config

    @classmethod
    def of(cls, model: Any) -> _InvokeConfig | None:
        invoked = cls.current()
        return (
            invoked if invoked and invoked.model is model and invoked.parent is current_operation() else None
        )


def _keep_config(call: Invocation) -> _InvokeConfig | None:
    return _InvokeConfig(call, config) if (config := call.argument("config")) else None


def _keep_metadata(call: Invocation) -> _InvokeConfig | None:
    """A completion model's `generate` takes metadata for each prompt."""
    if (
        isinstance(metadata := call.kwargs.get("metadata"), list)
        and metadata
        and not _InvokeConfig.of(call.instance)
    ):
        return _InvokeConfig(call, [{"metadata": each} for each in metadata])
    return None


def _keep_stream_config(call: Invocation, stream: Any) -> None:
    if config := call.argument("config"):
        _stream_configs[stream] = config


class _Generation(RetriableCall[Inference], model_call.InferenceCall):
    """A call that returns its whole reply, although the model may stream it to callbacks."""

    # Whether LangChain may still pass this same call through another of the hooked methods.
    may_reenter = False
    _prompt: Sequence[Any] = ()
    _manager: Any = None

    def start(self) -> Inference:
        model, managers = self.instance, self.args[2] if len(self.args) > 2 else None
        self._manager = self.kwargs.get("run_manager") or (
            managers[0] if type(managers) is list and managers else None
        )
        self.pieces: list[Any] = []
        name = string(self.kwargs.get("model")) or objects.model_name(model)
        operation = "chat" if is_a(model, "BaseChatModel") else "text_completion"
        return Inference(operation=operation, provider=_provider(model), request_model=name)

    def is_part_of(self, outer: Call[Any]) -> bool:
        if isinstance(outer, _Generation) and outer.instance is self.instance and outer.may_reenter:
            outer.may_reenter = False
            return True
        return False

    def configs(self) -> list[Any]:
        if (invoked := _InvokeConfig.of(self.instance)) is not None:
            return [invoked.config, configs.labels_in(fields_of(self.instance))]
        return [configs.labels_in(fields_of(self._manager))]

    def read_request(self) -> None:
        self._read_prompt(self.first_argument, getattr(self._manager, "metadata", None))
        if self._manager is not None:
            self._follow_tokens(self._manager)

    def _read_prompt(self, prompt: Sequence[Any], metadata: Any) -> None:
        self._prompt = self.copy_prompt(prompt)
        prompts.describe(self.operation, prompts.template_of(prompt), metadata)

    def _follow_tokens(self, manager: Any) -> None:
        """Shadow the method of this one run's manager, so that other streams pay nothing for each token."""
        report = manager.on_llm_new_token

        def on_llm_new_token(*args: Any, **kwargs: Any) -> Any:
            if not self.operation.is_filled_in:
                guarded(
                    model_call.InferenceCall.read_item, self, getattr(kwargs.get("chunk"), "message", None)
                )
                self.asked_at = time_ns()
            return report(*args, **kwargs)

        manager.on_llm_new_token = on_llm_new_token

    def read_chunk(self, chunk: Any) -> None:
        if chunk is not None:
            append_chunk(self.pieces, chunk)

    def before_end(self) -> None:
        fields_of(self._manager).pop("on_llm_new_token", None)
        super().before_end()

    def read_exchange(self) -> None:
        self.read_parameters(fields_of(self.instance), self.kwargs)
        self.read_history(content.history(self._prompt), self.kwargs.get("tools"))
        if self.result is not None:
            # A completion model has a list of choices for each prompt.
            choices = [
                one for each in self.result.generations for one in (each if type(each) is list else [each])
            ]
            shared = obj(self.result.llm_output)
            replies = [
                Reply([vars(one).get("message", one.text)], shared | obj(one.generation_info))
                for one in choices
            ]
        else:
            replies = [Reply(self.pieces)] if self.pieces else []
        if replies:
            read_replies(self, replies)


class _Stream(_Generation):
    may_reenter = True  # A model that cannot stream is invoked instead.

    def configs(self) -> list[Any]:
        return RetriableCall.configs(self)

    def read_request(self) -> None:
        """The prompt is converted only at the end, since that is wasted if a client reports the request."""
        given = self.first_argument
        given = given.to_messages() if is_a(given, "PromptValue") else given
        metadata = obj(self.argument("config")).get("metadata")
        self._read_prompt(given if isinstance(given, (list, tuple)) else [given], metadata)

    def yielded(self, item: Any) -> None:
        if self.operation.is_filled_in:
            return
        if self.may_reenter:
            super().yielded(item)
        else:
            self.pieces.append(item)


class _Events(_Generation):
    """`stream_events(version="v3")`, whose reader stops at the last event."""

    def is_part_of(self, outer: Call[Any]) -> bool:
        return super().is_part_of(outer) or outer.instance is self.instance

    def configs(self) -> list[Any]:
        return [_stream_configs.pop(self.kwargs["stream"], None), *super().configs()]

    def read_chunk(self, chunk: Any) -> None:
        """Only the message that LangChain assembles is read."""

    def yielded(self, item: Any) -> None:
        super().yielded(item)
        if (message := self.kwargs["stream"].output_message) is not None:
            self.pieces = [message]
            self.end()


def _provider(model: Any) -> str | None:
    kind = type(model)
    if kind not in _providers:
        try:
            name = string(model._get_ls_params().get("ls_provider"))
        except Exception:
            name = None  # The application's own model may need arguments here.
        _providers[kind] = name and provider_named(name)
    return _providers[kind]


def _note_cache_hit(call: _Generation, _: Invocation, found: Any) -> None:
    if isinstance(found, list):
        call.record.cache_hit = True


class _Embedding(model_call.EmbeddingCall):
    def start(self) -> Embeddings | None:
        if "underlying_embeddings" in fields_of(self.instance):
            return None  # It is a cache, and the model beneath gets the span.
        kind: type = type(self.instance)
        return Embeddings(
            provider=objects.provider_of_class(kind), request_model=objects.model_name(self.instance)
        )


HOOKS = [
    Hook([_CHAT + "._{,a}generate_with_cache", _COMPLETION + "._{,a}generate_helper"], _Generation),
    Hook([_CHAT + ".{,a}stream", _COMPLETION + ".{,a}stream"], _Stream),
    Hook(_CHAT + "._{,a}iter_v2_events", _Events, optional=True),
    Listener([_CHAT + ".{,a}invoke", _COMPLETION + ".{,a}{invoke,batch}"], _keep_config),
    Listener(_COMPLETION + ".{,a}generate", _keep_metadata),
    Listener(_CHAT + "._{,a}chat_model_stream_v3", result=_keep_stream_config, optional=True),
    Listener(
        "langchain_core.caches:BaseCache.{,a}lookup",
        result=_note_cache_hit,
        within=_Generation.current,
        subclasses=True,
    ),
    Hook(
        "langchain_core.embeddings.embeddings:Embeddings.{,a}embed_{query,documents}",
        _Embedding,
        subclasses=True,
    ),
]
