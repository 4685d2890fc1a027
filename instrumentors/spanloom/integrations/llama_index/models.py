"""Model and embedding calls. When a traced SDK runs beneath one, it fills in the span instead."""

from __future__ import annotations

from collections.abc import Mapping, Sized
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.formats.members import NUMBER, copy_members, obj, strings
from spanloom.http.hosts import origin_of
from spanloom.http.streams import ChunkClock
from spanloom.integrations.llama_index import content, prompts, replies
from spanloom.integrations.llama_index.shared import is_reentry, setting
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.inspection import argument
from spanloom.runtime.hooks import OperationObserver
from spanloom.runtime.operation import Layer, Operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.providers import provider_named
from spanloom_conventions.model.records import Embeddings, Inference

_PACKAGES = ("llama_index.llms.", "llama_index.embeddings.", "llama_index.multi_modal_llms.")
_PARAMETERS = {
    "temperature": ("temperature", NUMBER),
    "top_p": ("top_p", NUMBER),
    "top_k": ("top_k", (int,)),
    "seed": ("seed", (int,)),
    "max_tokens": ("max_tokens", (int,)),
    "max_new_tokens": ("max_tokens", (int,)),
}


def _origin(model: Any) -> Mapping[str, Any]:
    """The provider and its server. A model class of the application's own has neither."""
    module = type(model).__module__
    if not module.startswith(_PACKAGES):
        return {}
    package = module.split(".")[2]
    url = setting(model, str, "azure_endpoint", "api_base", "base_url") or ""
    return origin_of(url, provider_named(package))


def model_name(component: Any) -> str | None:
    name: str | None = setting(component, str, "model", "model_name", "model_id")
    return None if name == "unknown" else name


def _declared_name(llm: Any) -> str | None:
    """A custom model often has its name only here."""
    try:
        return model_name(llm.metadata)
    except Exception:
        return None  # It is the application's own code, which the call may never have needed.


def begin_inference(
    kind: str, stream: bool, runtime: Runtime, llm: Any, args: Args, kwargs: Kwargs
) -> CallObserver | None:
    if is_reentry(llm):
        return None
    if "output_cls" in vars(llm) and "llm" in vars(llm):
        return prompts.using(None)  # A StructuredLLM only passes the call to the model that it holds.
    name = model_name(llm) or _declared_name(llm)
    record = Inference(operation=kind, request_model=name, **_origin(llm))
    operation = runtime.start(record, layer=Layer.FRAMEWORK)
    if operation is None:
        return None
    operation.call = llm
    if not operation.observed:
        return OperationObserver(operation)
    if stream:
        record.stream = True
    return _InferenceWatch(operation, llm, argument(args, kwargs, 0, "messages", "prompt"), kwargs)


class _InferenceWatch(OperationObserver):
    """Keeps what it sees, and reads it at the end only if no SDK has given a better account."""

    def __init__(self, operation: Operation[Inference], llm: Any, request: Any, options: Kwargs) -> None:
        super().__init__(operation)
        self.call = _Call(operation, llm, list(request) if isinstance(request, list) else request, options)
        operation.before_end = self.call.before_end
        if operation.recording:
            guarded(prompts.describe, operation, llm)

    def yielded(self, item: Any) -> None:
        if not self.operation.is_filled_in:
            self.call.add_chunk(item, self.asked_at)

    def returned(self, result: Any) -> None:
        if result is not None:
            self.call.reply = result
        self.operation.end()


class _Call:
    def __init__(self, operation: Operation[Inference], llm: Any, request: Any, options: Kwargs) -> None:
        self.operation, self.llm, self.request, self.options = operation, llm, request, options
        self.reply: Any = None
        self.deltas: list[str] = []
        self.clock = ChunkClock()

    def add_chunk(self, chunk: Any, asked_at: int) -> None:
        operation = self.operation
        self.clock.tick(asked_at)
        self.reply = chunk
        replies.read_metadata(operation.record, chunk)
        if operation.wants_content and (delta := getattr(chunk, "delta", None)):
            self.deltas.append(delta)

    def before_end(self) -> None:
        operation, record = self.operation, self.operation.record
        if operation.is_filled_in:
            return
        self.clock.write_to(record, operation.started)
        settings = vars(self.llm)
        for source in (settings, obj(settings.get("additional_kwargs")), self.options):
            copy_members(record, source, _PARAMETERS)
        if self.reply is not None:
            replies.read(record, self.reply, "".join(self.deltas), operation.wants_content)
        if operation.wants_content:
            items = self.request if isinstance(self.request, (list, tuple)) else strings(self.request)
            record.input_messages = [content.message(item) for item in items or ()] or None
            record.tool_definitions = content.tool_definitions(self.options.get("tools"))


def begin_embeddings(runtime: Runtime, model: Any, args: Args, kwargs: Kwargs) -> OperationObserver | None:
    given = _inputs(args, kwargs)
    is_batch = isinstance(given, (list, tuple))
    if is_reentry(model) or (is_batch and not given):
        return None
    record = Embeddings(request_model=model_name(model), **_origin(model))
    operation = runtime.start(record, layer=Layer.FRAMEWORK)
    if operation is None:
        return None
    operation.call = model
    record.input_count = len(given) if is_batch else 1
    return OperationObserver(operation, _read_vectors)


def begin_text_embeddings(runtime: Runtime, model: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    observer = begin_embeddings(runtime, model, args, kwargs)
    if observer is not None and observer.operation.wants_content:
        observer.operation.record.texts = strings(_inputs(args, kwargs))
    return observer


def _inputs(args: Args, kwargs: Kwargs) -> Any:
    return argument(args, kwargs, 0, "query", "text", "texts", "img_file_paths")


def _read_vectors(operation: Operation[Embeddings], result: Any) -> None:
    if isinstance(result, list) and result:
        operation.record.dimensions = len(result[0] if isinstance(result[0], Sized) else result)
