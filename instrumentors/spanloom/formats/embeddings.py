"""The embeddings APIs of OpenAI, Cohere, Ollama and Bedrock, which differ only in the names of members.

Vectors are never recorded.
"""

from __future__ import annotations

from typing import Any

import msgspec

from spanloom.formats.billing import read_bill, read_billed_units
from spanloom.formats.members import Endpoint, Json, count, dimensions, obj, objs, string, strings
from spanloom_conventions.model.records import Embeddings

_INPUTS = ("input", "texts", "inputs", "images", "prompt", "inputText")
_BITS_TO_A_NUMBER = {"binary": 8, "ubinary": 8}


class _Vector(msgspec.Struct):
    embedding: msgspec.Raw = msgspec.Raw()


class _Reply(_Vector, rename={"titan_tokens": "inputTextTokenCount", "ollama_tokens": "prompt_eval_count"}):
    id: Any = None
    model: Any = None
    usage: Any = None
    meta: Any = None
    titan_tokens: Any = None
    ollama_tokens: Any = None
    data: list[_Vector | None] | None = None
    embeddings: list[msgspec.Raw] | dict[str, list[msgspec.Raw] | None] | None = None


_decode_reply = msgspec.json.Decoder(_Reply).decode


def _decode(body: bytes) -> Json:
    """Skips the vectors, which are nearly all of the reply."""
    reply = _decode_reply(body)
    by_type = reply.embeddings if isinstance(reply.embeddings, dict) else {"float": reply.embeddings}
    only = ((reply.data and reply.data[0]) or reply).embedding
    kind, first = next(((kind, vectors[0]) for kind, vectors in by_type.items() if vectors), ("float", only))
    length = (dimensions(bytes(first)) or 0) * _BITS_TO_A_NUMBER.get(kind, 1)
    return msgspec.structs.asdict(reply) | {"dimensions": length}


def _read_request(record: Embeddings, body: Json, content: bool) -> None:
    given = next(filter(None, map(body.get, _INPUTS)), ())
    # A list of numbers is one text, as tokens.
    is_batch = isinstance(given, (list, tuple)) and not (given and type(given[0]) is int)
    record.input_count = (len(given) or None) if is_batch else 1
    record.dimensions = count(body.get("dimensions") or body.get("output_dimension"))
    record.encoding_formats = strings(body.get("encoding_format") or body.get("embedding_types"))
    if content and given is not body.get("images"):
        record.texts = strings(given) or strings(
            [part.get("text") for item in objs(given) for part in objs(item.get("content"))]
        )


def _read_reply(record: Embeddings, reply: Json, content: bool) -> None:
    usage = obj(reply["usage"])
    record.response_model = string(reply["model"])
    record.dimensions = reply["dimensions"] or record.dimensions
    if reply["embeddings"] is not None:  # Cohere's shape. OpenAI's has no id.
        record.response_id = string(reply["id"])
        read_billed_units(record, reply["meta"])
    stated = usage.get("prompt_tokens") or usage.get("total_tokens")
    record.input_tokens = record.input_tokens or count(
        stated or reply["titan_tokens"] or reply["ollama_tokens"]
    )
    read_bill(record, usage)


EMBEDDINGS = Endpoint(Embeddings, _read_request, _read_reply, decode=_decode)
