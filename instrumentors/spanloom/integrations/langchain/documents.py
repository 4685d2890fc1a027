"""LangChain's documents, and their scores, which its retrievers drop."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

from spanloom.integrations.langchain.objects import first_identifier, is_a
from spanloom.runtime.operation import Operation
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Document

# `source` is not among them: a path or URL can name a person.
_ID_KEYS = ("id", "chunk_id", "doc_id", "document_id", "_id", "pk")
_VERSION_KEYS = ("version", "doc_version", "document_version")
SCORE_KEYS = ("relevance_score", "rerank_score", "score")
_REMEMBERED_SEARCHES = 32
_MIN_VECTOR_LENGTH = 32

# By a document's `id()`. The document is kept so that no other can take it.
Scores = dict[int, tuple[Any, Any]]


class _Search(NamedTuple):
    query: object
    scores: Scores


def documents_in(value: Any) -> list[Any] | None:
    """The documents of a list, which may pair them with scores. An iterator is left unread."""
    if not isinstance(value, (list, tuple)):
        return None
    items = [item[0] if type(item) is tuple and item else item for item in value]
    return [item for item in items if is_a(item, "Document")]


def identifier(document: Any) -> str | None:
    return document.id or first_identifier(document.metadata, _ID_KEYS)


def stated_score(document: Any, keys: tuple[str, ...] = SCORE_KEYS) -> Any:
    metadata = document.metadata
    for key in keys:
        if key in metadata:
            return metadata[key]
    return None


def _without_vectors(metadata: dict[str, Any]) -> dict[str, Any]:
    """Some stores return the embedding among the metadata."""
    return {
        key: value
        for key, value in metadata.items()
        if not (type(value) is list and len(value) >= _MIN_VECTOR_LENGTH and type(value[0]) is float)
    }


def convert(document: Any, score: Any, content: bool, known_as: str | None = None) -> Document:
    return messages.document(
        identifier(document) or known_as,
        score,
        version=first_identifier(document.metadata, _VERSION_KEYS),
        content=document.page_content if content else None,
        metadata=_without_vectors(document.metadata) if content else None,
    )


def convert_scored(documents: list[Any], scores: Scores, content: bool) -> list[Document]:
    return [
        convert(item, scores[id(item)][1] if id(item) in scores else stated_score(item), content)
        for item in documents
    ]


def remember(operation: Operation[Any], query: object, scores: Scores) -> None:
    """Keep the scores for a reranker later in the turn."""
    if scores and operation.parent is not None:
        searches = operation.memo.setdefault(__name__, deque(maxlen=_REMEMBERED_SEARCHES))
        searches.append(_Search(query, scores))


def recall(operation: Operation[Any], query: object) -> Scores:
    """A store may hand the same objects to several searches. The one with this query is believed first."""
    searches = list(operation.memo.get(__name__, ()))
    searches.sort(key=lambda search: search.query == query)
    return {key: scored for search in searches for key, scored in search.scores.items()}
