"""Embeddings, which have one shape on the Gemini API and two on Vertex AI. Vectors are never recorded."""

from __future__ import annotations

from typing import Any

import msgspec

from spanloom.formats.gemini.usage import note_modalities
from spanloom.formats.members import Endpoint, Json, count, dimensions, obj, objs, string, total
from spanloom_conventions.model.records import Embeddings


class _Vector(msgspec.Struct):
    values: msgspec.Raw = msgspec.Raw()
    statistics: Any = None


class _Prediction(msgspec.Struct):
    embeddings: _Vector | None = None


class _Reply(msgspec.Struct, rename="camel"):
    embedding: _Vector | None = None
    embeddings: list[_Vector | None] | None = None
    predictions: list[_Prediction] | None = None
    usage_metadata: Any = None


_decode_reply = msgspec.json.Decoder(_Reply).decode


def _decode(body: str) -> Json:
    """Skips the vectors, which are nearly all of the reply."""
    reply = _decode_reply(body)
    found = reply.embeddings or [item.embeddings for item in reply.predictions or ()] or [reply.embedding]
    vectors = [vector for vector in found if vector is not None]
    tokens = total(obj(reply.usage_metadata).get("promptTokenCount"))
    return {
        "usage": obj(reply.usage_metadata),
        "tokens": tokens or total(*[obj(vector.statistics).get("token_count") for vector in vectors]),
        "dimensions": dimensions(bytes(vectors[0].values)) if vectors else None,
    }


def _read_request(record: Embeddings, body: Json, content: bool) -> None:
    inputs = objs(body.get("requests") or body.get("instances")) or [body]
    record.input_count = len(inputs)
    settings = obj(body.get("parameters") or body.get("embedContentConfig")) or inputs[0]
    record.dimensions = count(settings.get("outputDimensionality"))
    if content:
        record.texts = [text for item in inputs if (text := _text(item.get("content")))] or None


def _text(content: Any) -> str:
    return string(content) or "".join(string(p.get("text")) or "" for p in objs(obj(content).get("parts")))


def _read_reply(record: Embeddings, reply: Json, content: bool) -> None:
    record.input_tokens, usage = reply["tokens"], reply["usage"]
    note_modalities(
        record, "input_{}_tokens", usage.get("promptTokensDetails") or usage.get("promptTokenDetails")
    )
    record.dimensions = reply["dimensions"] or record.dimensions


EMBED = Endpoint(Embeddings, _read_request, _read_reply, decode=_decode)
