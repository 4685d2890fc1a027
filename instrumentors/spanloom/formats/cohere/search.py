"""Rerank and embed. Vectors are never recorded."""

from __future__ import annotations

from typing import Any

import msgspec

from spanloom.formats import members
from spanloom.formats.billing import note_units
from spanloom.formats.members import Endpoint, Json, count, obj, objs, string, strings, total
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Document
from spanloom_conventions.model.records import Embeddings, ModelCall, Rerank

_TOKENS = ("input_tokens", "output_tokens")
_UNITS = {"search_units": "rerank_searches", "image_tokens": "input_image_tokens"}
_BITS_TO_A_NUMBER = {"binary": 8, "ubinary": 8}


def read_usage(record: ModelCall, usage: Any) -> None:
    """The billed counts are preferred. They leave out Cohere's own prompt template."""
    given = members.members_of(usage)
    counts = members.members_of(given.get("billed_units") or given.get("tokens"))
    note_units(
        record,
        **{_UNITS.get(name, "unexplained"): n for name, n in counts.items() if n and name not in _TOKENS},
    )
    record.input_tokens = total(counts.get("input_tokens"), counts.get("image_tokens"))
    record.output_tokens = total(counts.get("output_tokens"))


def _read_envelope(record: ModelCall, reply: Json, content: bool) -> None:
    record.response_id = string(reply.get("id"))
    read_usage(record, reply.get("meta"))


def _read_query(record: Rerank, body: Json, content: bool) -> None:
    record.top_n = count(body.get("top_n"))
    if content:
        record.query = string(body.get("query"))


def _read_rerank_request(record: Rerank, body: Json, content: bool) -> None:
    _read_query(record, body, content)
    if isinstance(given := body.get("documents"), list):
        record.input_documents = [_document(position, item, content) for position, item in enumerate(given)]


def _document(position: int, item: Any, content: bool) -> Document:
    """A document without an id is known by its position, as it is in the reply."""
    if isinstance(item, str):
        return messages.document(position, content=item if content else None)
    fields = obj(item)
    known_as = fields["id"] if type(fields.get("id")) in (str, int) else position
    if not content:
        return messages.document(known_as)
    rest = {name: value for name, value in fields.items() if name not in ("id", "text")}
    return messages.document(known_as, content=string(fields.get("text")), metadata=rest)


def _read_rerank_reply(record: Rerank, reply: Json, content: bool) -> None:
    _read_envelope(record, reply, content)
    given = record.input_documents or []
    record.documents = [
        given[index] | messages.document(None, result.get("relevance_score"))
        for result in objs(reply.get("results"))
        if type(index := result.get("index")) is int and 0 <= index < len(given)
    ]


class _Vectors(msgspec.Struct):
    id: Any = None
    meta: Any = None
    embeddings: list[msgspec.Raw] | dict[str, list[msgspec.Raw] | None] | None = None


_decode_vectors = msgspec.json.Decoder(_Vectors).decode


def _decode(body: bytes) -> Json:
    """Skips the vectors, which are nearly all of the reply."""
    reply = _decode_vectors(body)
    by_type = reply.embeddings if isinstance(reply.embeddings, dict) else {"float": reply.embeddings}
    lengths = (
        (members.dimensions(bytes(vectors[0])) or 0) * _BITS_TO_A_NUMBER.get(kind, 1)
        for kind, vectors in by_type.items()
        if vectors
    )
    return {"id": reply.id, "meta": reply.meta, "dimensions": next(lengths, None)}


def _read_embed_request(record: Embeddings, body: Json, content: bool) -> None:
    given = body.get("texts") or body.get("inputs") or body.get("images")
    record.input_count = len(given) if isinstance(given, list) else None
    record.dimensions = count(body.get("output_dimension"))
    record.encoding_formats = strings(body.get("embedding_types"))
    if content:
        mixed = [part.get("text") for item in objs(body.get("inputs")) for part in objs(item.get("content"))]
        record.texts = strings(body.get("texts") or mixed)


def _read_embed_reply(record: Embeddings, reply: Json, content: bool) -> None:
    _read_envelope(record, reply, content)
    record.dimensions = reply["dimensions"] or record.dimensions


RERANK = Endpoint(Rerank, _read_rerank_request, _read_rerank_reply)
# The framework knows the documents' real ids, where the wire has only their positions.
RERANK_FOR_FRAMEWORK = Endpoint(Rerank, _read_query, _read_envelope)
EMBED = Endpoint(Embeddings, _read_embed_request, _read_embed_reply, decode=_decode)
