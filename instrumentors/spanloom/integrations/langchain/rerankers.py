"""Every `BaseDocumentCompressor`."""

from __future__ import annotations

from collections.abc import Sized
from functools import partial
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.formats.members import NUMBER, copy_members, obj, string
from spanloom.integrations.langchain import calls, documents, objects
from spanloom.integrations.langchain.objects import fields_of
from spanloom.kinds import cross_encoder
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.inspection import argument
from spanloom.patching.patcher import Patcher
from spanloom.runtime.operation import Layer, Operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Rerank

_SETTINGS = {
    **dict.fromkeys(("top_n", "top_k", "k"), ("top_n", (int,))),
    **dict.fromkeys(("score_threshold", "similarity_threshold", "min_score"), ("min_score", NUMBER)),
}
_MODEL_HOLDERS = ("model", "embeddings", "llm")
_CROSS_ENCODERS = ("langchain_core.cross_encoders", "langchain.retrievers.document_compressors.cross_encoder")


class _Reranking(calls.Call[Rerank]):
    def __init__(self, operation: Operation[Rerank], compressor: Any) -> None:
        super().__init__(operation, compressor)
        self._given: list[Any] = []
        self._encoder_scores: dict[int, Any] = {}

    def read_input(self, given: Any, query: str | None) -> None:
        """Now, because some rerankers write their scores over the old ones."""
        operation, record = self.operation, self.operation.record
        copy_members(record, fields_of(self.instance), _SETTINGS)
        if operation.wants_content:
            record.query = query
        if (found := documents.documents_in(given)) is not None:
            self._given = found
            scores = documents.recall(operation, query)
            record.input_documents = documents.convert_scored(found, scores, operation.wants_content)

    def note_scores(self, scores: Any) -> None:
        if isinstance(scores, Sized) and len(scores) == len(self._given):
            self._encoder_scores = dict(zip(map(id, self._given), scores, strict=True))  # type: ignore[call-overload]

    def read(self, result: Any) -> None:
        operation, record = self.operation, self.operation.record
        if (found := documents.documents_in(result)) is None:
            return
        # Many rerankers return copies that have the text but not the id.
        earlier = zip(self._given, record.input_documents or (), strict=False)
        by_text = {given.page_content: converted for given, converted in earlier}
        record.documents = []
        for item in found:
            before = by_text.get(item.page_content, {})
            score = self._score(item, before.get("score"))
            record.documents.append(documents.convert(item, score, operation.wants_content, before.get("id")))

    def _score(self, document: Any, score_before: float | None) -> Any:
        if id(document) in self._encoder_scores:
            return self._encoder_scores[id(document)]
        score = documents.stated_score(document, documents.SCORE_KEYS[:-1])
        if (
            score is None
            and isinstance(plain := document.metadata.get("score"), float)
            and plain != score_before
        ):
            return plain  # Unchanged, it would be the retriever's.
        return obj(fields_of(document).get("state")).get("query_similarity_score") if score is None else score


def _model_name(compressor: Any) -> str | None:
    fields = fields_of(compressor)
    holders = (compressor, *(fields[name] for name in _MODEL_HOLDERS if name in fields))
    return next(filter(None, map(objects.model_name, holders)), None)


def _compress(runtime: Runtime, compressor: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    outer = calls.current(_Reranking)
    if outer is not None and outer.instance is compressor:
        return None
    kind: type = type(compressor)
    record = Rerank(provider=objects.provider_of_class(kind), request_model=_model_name(compressor))
    if record.request_model is None:
        record.name = kind.__name__
    operation = runtime.start(record, layer=Layer.FRAMEWORK)
    if operation is None:
        return None
    reranking = _Reranking(operation, compressor)
    if operation.observed:
        query = string(argument(args, kwargs, 1, "query"))
        guarded(reranking.read_input, argument(args, kwargs, 0, "documents"), query)
    return reranking


def _encode(encoder: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    reranking = calls.current(_Reranking)
    # Only this reranker is known to score its documents in the order in which it got them.
    if reranking is None or not objects.is_a(reranking.instance, "CrossEncoderReranker"):
        return None
    return calls.OnResult(reranking.note_scores)


def install(patcher: Patcher, runtime: Runtime) -> None:
    methods = dict.fromkeys(("compress_documents", "acompress_documents"), partial(_compress, runtime))
    calls.observe_family(patcher, "langchain_core.documents.compressor:BaseDocumentCompressor", methods)
    cross_encoder.install(patcher)
    for module in _CROSS_ENCODERS:
        calls.observe_family(patcher, f"{module}:BaseCrossEncoder", {"score": _encode}, optional=True)
