"""The embeddings API. Vectors are never recorded."""

from __future__ import annotations

from typing import Any

import msgspec

from spanloom.formats.billing import read_bill
from spanloom.formats.members import Endpoint, Json, count, dimensions, obj, string, strings
from spanloom_conventions.model.records import Embeddings


class _Vector(msgspec.Struct):
    embedding: msgspec.Raw = msgspec.Raw()


class _Reply(msgspec.Struct):
    model: Any = None
    usage: Any = None
    data: list[_Vector | None] | None = None


_decode_reply = msgspec.json.Decoder(_Reply).decode


def _decode(body: bytes) -> Json:
    """Skips the vectors, which are nearly all of the reply."""
    reply = _decode_reply(body)
    first = bytes(reply.data[0].embedding) if reply.data and reply.data[0] else b""
    return {"model": reply.model, "usage": reply.usage, "dimensions": dimensions(first)}


def _read_request(record: Embeddings, body: Json, content: bool) -> None:
    given = body.get("input")
    is_batch = isinstance(given, (list, tuple)) and not (given and type(given[0]) is int)
    record.input_count = len(given) if is_batch and given is not None else 1
    record.dimensions = count(body.get("dimensions"))
    record.encoding_formats = strings(body.get("encoding_format"))
    if content:
        record.texts = strings(given)


def _read_reply(record: Embeddings, reply: Json, content: bool) -> None:
    usage = obj(reply.get("usage"))
    record.response_model = string(reply.get("model"))
    record.input_tokens = count(usage.get("prompt_tokens")) or count(usage.get("total_tokens"))
    record.dimensions = count(reply.get("dimensions")) or record.dimensions
    read_bill(record, usage)


EMBEDDINGS = Endpoint(Embeddings, _read_request, _read_reply, decode=_decode)
