"""Cohere's rerank API, also as others have copied it: Voyage, Jina, Together, vLLM and the like."""

from __future__ import annotations

from typing import Any

from spanloom.formats.billing import read_billed_units
from spanloom.formats.members import Endpoint, Json, count, obj, objs, string
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Document
from spanloom_conventions.model.records import Rerank


def _read_request(record: Rerank, body: Json, content: bool) -> None:
    record.top_n = count(body.get("top_n", body.get("top_k")))
    if content:
        record.query = string(body.get("query"))
    if isinstance(given := body.get("documents"), list):
        record.input_documents = [_document(position, item, content) for position, item in enumerate(given)]


def _document(position: int, item: Any, content: bool) -> Document:
    """A document without an id is known by its position, as it is in the reply."""
    fields = {"text": item} if isinstance(item, str) else obj(item)
    known_as = fields["id"] if type(fields.get("id")) in (str, int) else position
    if not content:
        return messages.document(known_as)
    rest = {name: value for name, value in fields.items() if name not in ("id", "text")}
    return messages.document(known_as, content=string(fields.get("text")), metadata=rest)


def _read_reply(record: Rerank, reply: Json, content: bool) -> None:
    record.response_id, record.response_model = string(reply.get("id")), string(reply.get("model"))
    read_billed_units(record, reply.get("meta"))
    record.input_tokens = record.input_tokens or count(obj(reply.get("usage")).get("total_tokens"))
    given = record.input_documents or []
    record.documents = [
        given[index] | messages.document(None, result.get("relevance_score", result.get("relevanceScore")))
        for result in objs(reply.get("results", reply.get("data")))
        if type(index := result.get("index")) is int and 0 <= index < len(given)
    ]


RERANK = Endpoint(Rerank, _read_request, _read_reply)
