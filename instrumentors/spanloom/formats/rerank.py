"""Cohere's rerank API as others have copied it: Voyage, Jina, Together, vLLM and the like."""

from __future__ import annotations

from spanloom.formats.cohere import search as cohere
from spanloom.formats.members import Endpoint, Json, count, obj, string
from spanloom_conventions.model.records import Rerank


def _read_request(record: Rerank, body: Json, content: bool) -> None:
    cohere.RERANK.read_request(record, {"top_n": body.get("top_k"), **body}, content)


def _read_reply(record: Rerank, reply: Json, content: bool) -> None:
    cohere.RERANK.read_reply(record, {"results": reply.get("data"), **reply}, content)
    record.response_model = string(reply.get("model"))
    record.input_tokens = record.input_tokens or count(obj(reply.get("usage")).get("total_tokens"))


RERANK = Endpoint(Rerank, _read_request, _read_reply)
