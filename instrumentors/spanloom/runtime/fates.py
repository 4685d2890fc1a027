"""Follows each retrieved document through its turn. The texts that it holds never leave the process."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from spanloom.runtime import quotes
from spanloom.runtime.operation import Operation
from spanloom_conventions.model.messages import Document
from spanloom_conventions.model.records import Evaluation, Guardrail, Inference, Rerank, Retrieval, Run

RETRIEVED, KEPT, DROPPED = "retrieved", "kept", "dropped"
IN_PROMPT, PARTLY_IN_PROMPT = "in_prompt", "partly_in_prompt"
IN_EARLIER_PROMPT, NOT_IN_PROMPT = "in_earlier_prompt", "not_in_prompt"

_MAX_DOCUMENTS = 256
_MAX_SEARCHES = 32
# A model call beneath one of these does not write the answer.
_SIDE_WORK = (Retrieval, Rerank, Guardrail, Evaluation)


class Fates:
    """What one turn knows of its documents. Several threads may use it, so its dicts are read from copies."""

    def __init__(self) -> None:
        self.last_search_started = 0
        self._by_text: dict[str, Document] = {}
        self._searches: deque[tuple[str, Retrieval]] = deque(maxlen=_MAX_SEARCHES)
        self._stages: dict[str, str] = {}  # by id: retrieved, kept or dropped
        self._last_prompt_started = 0
        self._in_last_prompt: dict[str, float] = {}  # by id: the share of its text, if that is known
        self._first_prompted: dict[str, int] = {}  # by id: when the first call that quotes it started

    def saw(self, documents: Iterable[tuple[Document, str | None]]) -> None:
        for document, text in documents:
            if text and "id" in document and len(self._by_text) < _MAX_DOCUMENTS:
                self._by_text[text.strip()] = document

    def document_with(self, text: str, source: str = "") -> Document | None:
        """Rerankers and frameworks often pass on a copy that has the text but not the id."""
        known = self._by_text.get(text.strip())
        return known if known is not None and source in ("", known.get("source")) else None

    def id_of(self, text: str) -> str | None:
        return (self.document_with(text) or {}).get("id")

    def searching(self, query: str, search: Retrieval) -> None:
        self._searches.append((query, search))

    def with_search_score(self, document: Document, query: str | None) -> Document:
        """LangChain's retrievers drop scores. The latest search for this query is believed first."""
        if "score" in document or "id" not in document:
            return document
        latest_first = list(self._searches)[::-1]
        for _, search in sorted(latest_first, key=lambda each: each[0] != query):
            for each in search.documents or ():
                if each.get("id") == document["id"] and "score" in each:
                    return document | {"score": each["score"]}
        return document

    def reached(self, stage: str, ids: Iterable[str]) -> None:
        for each in ids:
            if each in self._stages or len(self._stages) < _MAX_DOCUMENTS:
                self._stages[each] = stage

    def reranked(self, reranking: Rerank) -> None:
        kept = _ids(reranking.documents)
        # Without an id for each that was kept, any of the others may have been.
        if reranking.documents is not None and len(kept) == len(reranking.documents):
            self.reached(DROPPED, _ids(reranking.input_documents))
            self.reached(KEPT, kept)

    def graded(self, started: int, kept: list[str], dropped: list[str]) -> None:
        """A step that began at `started` has chosen. What it showed to a model was there to be graded."""
        self.reached(DROPPED, dropped)
        self.reached(KEPT, kept)
        self._first_prompted = {each: at for each, at in self._first_prompted.items() if at < started}
        # A step that showed several at once may have written the answer, and passed on those that it cites.
        if self._last_prompt_started >= started and sum(map(bool, self._in_last_prompt.values())) == 1 < len(
            kept + dropped
        ):
            self._in_last_prompt = {}

    def prompted(self, operation: Operation[Inference], prompt: Any) -> None:
        known = self._by_text.copy().items()
        ids = {
            text: each["id"] for text, each in known if each["id"] in self._stages and quotes.is_passage(text)
        }
        if not ids:
            return
        shares = quotes.shares_quoted(ids, quotes.text_of(prompt))
        operation.record.prompt_document_ids = [each for each in list(self._stages) if each in shares] or None
        if not any(isinstance(outer.record, _SIDE_WORK) for outer in operation.ancestors()):
            self._first_prompted = dict.fromkeys(shares, operation.started) | self._first_prompted
            if operation.started >= self._last_prompt_started:
                self._last_prompt_started = operation.started
                self._in_last_prompt = dict.fromkeys(ids.values(), 0.0) | shares

    def write_to(self, turn: Run) -> None:
        if stages := self._stages.copy():
            turn.document_ids = list(stages)
            turn.document_fates = [self._fate(each, stage) for each, stage in stages.items()]

    def _fate(self, document_id: str, stage: str) -> str:
        if share := self._in_last_prompt.get(document_id):
            return IN_PROMPT if share == 1 else PARTLY_IN_PROMPT
        if stage == DROPPED:
            return DROPPED  # although a model may have read it, to grade it
        if document_id in self._first_prompted:
            return IN_EARLIER_PROMPT
        return stage if share is None else NOT_IN_PROMPT


def _ids(documents: list[Document] | None) -> list[str]:
    return [each["id"] for each in documents or () if "id" in each]


def fates_of(operation: Operation[Any]) -> Fates:
    return existing_fates(operation) or operation.memo.setdefault(__name__, Fates())


def existing_fates(operation: Operation[Any]) -> Fates | None:
    return operation.memo.get(__name__)


def read_request(operation: Operation[Any], request: Any) -> None:
    """Look for the turn's documents in what goes to a model: a request's body, or a framework's messages."""
    if (fates := existing_fates(operation)) is None or not operation.recording:
        return
    if type(operation.record) is Inference:
        fates.prompted(operation, request)
    elif type(operation.record) is Rerank and isinstance(request, Mapping):
        # A rerank client is given bare texts, and so knows its documents only by position.
        texts = (
            each.get("text") if isinstance(each, dict) else each for each in request.get("documents", ())
        )
        ids = [fates.id_of(text) if isinstance(text, str) else None for text in texts]
        if all(ids) and len(given := operation.record.input_documents or []) == len(ids):
            for document, known_as in zip(given, ids, strict=True):
                document["id"] = str(known_as)
            operation.before_end = partial(fates.reranked, operation.record)


def finish(operation: Operation[Any]) -> None:
    """Note what a finished search found, and give the turn its documents' fates."""
    if (fates := existing_fates(operation)) is None:
        return
    record = operation.record
    if type(record) is Retrieval:
        fates.last_search_started = max(fates.last_search_started, operation.started)
        fates.reached(RETRIEVED, _ids(record.documents))
    elif operation.parent is None and isinstance(record, Run):
        fates.write_to(record)
