"""Model and embedding calls. When a traced client runs beneath one, it fills in the span instead."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from spanloom.extend import (
    CallObserver,
    Embeddings,
    Hook,
    Inference,
    messages,
    model_call,
    origin_of,
    provider_named,
)
from spanloom.formats import any_provider
from spanloom.formats.members import note_tool_calls, obj, string, strings
from spanloom.integrations.llama_index import content, prompts
from spanloom.integrations.llama_index.shared import CORE, TaggedCall, setting

_PACKAGES = ("llama_index.llms.", "llama_index.embeddings.", "llama_index.multi_modal_llms.")


def _origin(model: Any) -> Mapping[str, Any]:
    """The provider and its server. A model class of the application's own has neither."""
    module = type(model).__module__
    if not module.startswith(_PACKAGES):
        return {}
    url = setting(model, str, "azure_endpoint", "api_base", "base_url") or ""
    return origin_of(url, provider_named(module.split(".")[2]))


def model_name(component: Any) -> str | None:
    name: str | None = setting(component, str, "model", "model_name", "model_id")
    return None if name == "unknown" else name


def _declared_name(llm: Any) -> str | None:
    """A custom model often has its name only here."""
    try:
        return model_name(llm.metadata)
    except Exception:
        return None  # It is the application's own code, which the call may never have needed.


def _read_metadata(record: Inference, reply: Any) -> None:
    """Read ids, usage and the finish reason from a reply or chunk, in the provider's own format."""
    raw = obj(getattr(reply, "raw", None))
    holders = (getattr(reply, "message", None), reply)
    any_provider.read_usage(record, *(getattr(each, "additional_kwargs", None) for each in holders), raw)
    record.response_id = string(raw.get("id")) or record.response_id
    record.response_model = string(raw.get("model")) or record.response_model
    if reason := any_provider.stated_reason(raw):
        record.finish_reasons = [messages.finish_reason(reason)]


class _Inference(TaggedCall[Inference], model_call.InferenceCall):
    _last_chunk: Any = None  # It should repeat all before it.

    def start(self) -> Inference | CallObserver | None:
        llm = self.instance
        if "output_cls" in vars(llm) and "llm" in vars(llm):
            return prompts.using(None)  # A StructuredLLM only passes the call to the model that it holds.
        if (outer := _Inference.current()) is not None and outer.instance is llm:
            return None  # Checked here, so that the application's `metadata` is read once.
        operation = "chat" if self.method.endswith("chat") else "text_completion"
        return Inference(
            operation=operation, request_model=model_name(llm) or _declared_name(llm), **_origin(llm)
        )

    def read_request(self) -> None:
        self._deltas: list[str] = []
        given = self.first_argument
        self._history = self.copy_prompt(given if isinstance(given, (list, tuple)) else strings(given) or [])
        if "stream" in self.method:
            self.record.stream = True
        if self.operation.recording:
            prompts.describe(self.operation, self.instance)

    def read_chunk(self, chunk: Any) -> None:
        self._last_chunk = chunk
        _read_metadata(self.record, chunk)
        if self.wants_content and (delta := string(getattr(chunk, "delta", None))):
            self._deltas.append(delta)

    def read_exchange(self) -> None:
        settings = vars(self.instance)
        self.read_parameters(settings, settings.get("additional_kwargs"), self.kwargs)
        history = [content.message(item) for item in self._history]
        self.read_history(
            history, content.tool_specs(self.kwargs.get("tools")) if self.wants_content else None
        )
        if (reply := self._last_chunk if self.result is None else self.result) is not None:
            self._read_reply(reply)

    def _read_reply(self, reply: Any) -> None:
        record = self.record
        _read_metadata(record, reply)
        item = getattr(reply, "message", None) or getattr(reply, "text", None)
        note_tool_calls(record, content.tool_calls(item))
        if not self.wants_content:
            return
        output = content.message(
            item, "assistant", self.finish_reason(next(iter(record.finish_reasons or ()), None))
        )
        if len(streamed := "".join(self._deltas)) > len(messages.text_of(output)):
            output["parts"] = [
                messages.text(streamed),
                *(part for part in output["parts"] if part["type"] != "text"),
            ]
        record.output_messages = [output]


class _Embedding(TaggedCall[Embeddings], model_call.EmbeddingCall):
    def start(self) -> Embeddings | None:
        if isinstance(given := self.inputs(), (list, tuple)) and not given:
            return None
        return Embeddings(request_model=model_name(self.instance), **_origin(self.instance))

    def read_request(self) -> None:
        super().read_request()
        if "image" in self.method:  # The inputs are paths or files, and no texts.
            self.record.input_count, self.record.texts = self.record.input_count or 1, None


_EMBEDDING_METHODS = "{,a}get_{query,text,image}_embedding{,_batch}"
HOOKS = [
    Hook(CORE + ".base.llms.base:BaseLLM.{,a}{,stream_}{chat,complete}", _Inference, subclasses=True),
    Hook(f"{CORE}.base.embeddings.base:BaseEmbedding.{_EMBEDDING_METHODS}", _Embedding, subclasses=True),
]
