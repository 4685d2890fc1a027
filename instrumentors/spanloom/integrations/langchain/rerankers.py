"""Every `BaseDocumentCompressor`."""

from __future__ import annotations

from collections.abc import Sized
from numbers import Real
from typing import Any

from spanloom.extend import Call, Hook, Invocation, Layer, Listener, Rerank, rerank
from spanloom.formats.members import obj
from spanloom.integrations.langchain import objects
from spanloom.integrations.langchain.objects import fields_of

_TOP_N = ("top_n", "top_k", "k")
_MIN_SCORE = ("score_threshold", "similarity_threshold", "min_score")
_MODEL_HOLDERS = ("model", "embeddings", "llm")
_SCORES = ("relevance_score", "rerank_score", "score")
_ENCODERS = "{langchain_core.cross_encoders,langchain.retrievers.document_compressors.cross_encoder}"


class _Reranking(Call[Rerank]):
    layer = Layer.FRAMEWORK
    encoder_scores: Any = ()

    def start(self) -> Rerank:
        fields = fields_of(self.instance)
        holders = (self.instance, *(fields[name] for name in _MODEL_HOLDERS if name in fields))
        model = next(filter(None, map(objects.model_name, holders)), None)
        kind: type = type(self.instance)
        return rerank.record(self.instance, model, objects.provider_of_class(kind))

    def read_request(self) -> None:
        fields, given = fields_of(self.instance), self.first_argument
        self.given = list(given) if isinstance(given, (list, tuple)) else []
        self.scores_before = {_first_number(_metadata(item), ("score",)) for item in self.given}
        rerank.read_request(
            self.operation,
            given,
            self.argument("query"),
            _first_number(fields, _TOP_N),
            _first_number(fields, _MIN_SCORE),
        )

    def read_result(self, result: Any) -> None:
        if isinstance(result, (list, tuple)):
            encoded = dict(zip(map(id, self.given), self.encoder_scores, strict=False))
            rerank.read_result(
                self.operation, [(item, encoded.get(id(item), self._score(item))) for item in result]
            )

    def _score(self, document: Any) -> Any:
        """A plain `score` that has not changed is the retriever's, and not this reranker's."""
        metadata = _metadata(document)
        is_stale = _first_number(metadata, ("score",)) in self.scores_before
        score = _first_number(metadata, _SCORES[:-1] if is_stale else _SCORES)
        return obj(fields_of(document).get("state")).get("query_similarity_score") if score is None else score


def _metadata(document: Any) -> dict[str, Any]:
    return obj(fields_of(document).get("metadata"))


def _first_number(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if isinstance(fields.get(name), Real)), None)


def _note_scores(call: Invocation, scores: Any) -> None:
    reranking = _Reranking.current()
    # Only this reranker is known to score its documents in the order in which it got them.
    if reranking and objects.is_a(reranking.instance, "CrossEncoderReranker") and isinstance(scores, Sized):
        reranking.encoder_scores = scores


HOOKS = [
    Hook(
        "langchain_core.documents.compressor:BaseDocumentCompressor.{,a}compress_documents",
        _Reranking,
        subclasses=True,
    ),
    Listener(f"{_ENCODERS}:BaseCrossEncoder.score", result=_note_scores, subclasses=True, optional=True),
    rerank.name_after_cross_encoder,
]
