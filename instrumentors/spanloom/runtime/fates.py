"""Follows each retrieved document through its turn. The texts that it holds never leave the process."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any

from spanloom.runtime.operation import Operation
from spanloom_conventions.model.messages import Document
from spanloom_conventions.model.records import Retrieval

_MAX_DOCUMENTS = 512
_MAX_SEARCHES = 32


class Fates:
    """What one turn knows of its documents."""

    def __init__(self) -> None:
        self._by_text: dict[str, Document] = {}
        self._searches: deque[tuple[str, Retrieval]] = deque(maxlen=_MAX_SEARCHES)

    def saw(self, documents: Iterable[tuple[Document, str | None]]) -> None:
        for document, text in documents:
            if text and "id" in document and len(self._by_text) < _MAX_DOCUMENTS:
                self._by_text[text] = document

    def id_of(self, text: str, source: str) -> str | None:
        """Rerankers and frameworks often pass on a copy that has the text but not the id."""
        known = self._by_text.get(text)
        return known["id"] if known is not None and source in ("", known.get("source")) else None

    def searching(self, query: str, search: Retrieval) -> None:
        self._searches.append((query, search))

    def with_search_score(self, document: Document, query: str | None) -> Document:
        """LangChain's retrievers drop scores. The latest search for this query is believed first."""
        if "score" in document or "id" not in document:
            return document
        for _, search in reversed(sorted(self._searches.copy(), key=lambda each: each[0] == query)):  # noqa: C413
            for each in search.documents or ():
                if each.get("id") == document["id"] and "score" in each:
                    return document | {"score": each["score"]}
        return document


def fates_of(operation: Operation[Any]) -> Fates:
    fates: Fates = operation.memo.get(__name__) or operation.memo.setdefault(__name__, Fates())
    return fates
