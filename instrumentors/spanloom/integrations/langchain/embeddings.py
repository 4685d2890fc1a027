"""Every `Embeddings` class."""

from __future__ import annotations

from functools import partial
from typing import Any

from spanloom.formats.members import strings
from spanloom.integrations.langchain import calls, objects
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.operation import Layer
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Embeddings

_METHODS = ("embed_query", "aembed_query", "embed_documents", "aembed_documents")


class _Embedding(calls.Call[Embeddings]):
    def read(self, result: Any) -> None:
        if isinstance(result, list) and result:
            self.operation.record.dimensions = len(result[0] if hasattr(result[0], "__len__") else result)


def _begin(runtime: Runtime, model: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    outer = calls.current(_Embedding)
    is_cache = "underlying_embeddings" in objects.fields_of(model)
    if is_cache or (outer is not None and outer.instance is model):
        return None
    kind: type = type(model)
    record = Embeddings(provider=objects.provider_of_class(kind), request_model=objects.model_name(model))
    operation = runtime.start(record, layer=Layer.FRAMEWORK)
    if operation is None:
        return None
    if operation.observed and (texts := strings(objects.first_argument(args, kwargs))):
        record.input_count = len(texts)
        if operation.wants_content:
            record.texts = texts
    return _Embedding(operation, model)


def install(patcher: Patcher, runtime: Runtime) -> None:
    methods = dict.fromkeys(_METHODS, partial(_begin, runtime))
    calls.observe_family(patcher, "langchain_core.embeddings.embeddings:Embeddings", methods)
