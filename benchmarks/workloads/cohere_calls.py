"""Calls on the bare Cohere client."""

from __future__ import annotations

from typing import Any

import httpx
from cohere import AsyncClientV2, ClientV2

from benchmarks.workloads import Workload
from benchmarks.workloads.text import Conversation, Prose
from benchmarks.workloads.wire import Reply, Wire, events, whole


def _client(wire: Wire, is_async: bool) -> Any:
    return (AsyncClientV2 if is_async else ClientV2)(api_key="unused", httpx_client=wire.client(is_async))


def rerank(documents: int = 20, is_async: bool = False) -> Workload:
    prose, wire = Prose(), Wire(httpx)
    client, top_n = _client(wire, is_async), documents // 4

    def prepare() -> dict[str, Any]:
        chosen = enumerate(prose.random.sample(range(documents), top_n), 1)
        results = [{"index": index, "relevance_score": 0.97 / rank} for rank, index in chosen]
        meta = {"billed_units": {"search_units": 1}}
        wire.queue(whole({"id": prose.identifier(""), "results": results, "meta": meta}))
        return {"query": prose(60), "documents": [prose(600) for _ in range(documents)]}

    return Workload(prepare, lambda sent: client.rerank(model="rerank-v3.5", top_n=top_n, **sent), is_async)


def chat(messages: int = 2, chunks: int = 0, is_async: bool = False) -> Workload:
    prose, wire = Prose(), Wire(httpx)
    client, conversation = _client(wire, is_async), Conversation(prose, messages)

    def prepare() -> list[dict[str, Any]]:
        sent, answer = conversation.turn()
        message = {"role": "assistant", "content": [{"type": "text", "text": answer}]}
        body = {"id": prose.identifier(""), "message": message, **_ending(prose)}
        wire.queue(_stream(prose, chunks) if chunks else whole(body))
        return [{"role": "system", "content": conversation.system}, *sent]

    def call(sent: list[dict[str, Any]]) -> Any:
        return (client.chat_stream if chunks else client.chat)(model="command-r-08-2024", messages=sent)

    return Workload(prepare, call, is_async, bool(chunks))


def _ending(prose: Prose) -> dict[str, Any]:
    tokens = {
        "input_tokens": prose.random.randrange(20, 9000),
        "output_tokens": prose.random.randrange(10, 900),
    }
    return {"finish_reason": "COMPLETE", "usage": {"billed_units": tokens, "tokens": tokens}}


def _stream(prose: Prose, chunks: int) -> Reply:
    def content(kind: str, **fields: str) -> dict[str, Any]:
        return {"type": f"content-{kind}", "index": 0, "delta": {"message": {"content": fields}}}

    opening = {"message": {"role": "assistant", "content": [], "tool_plan": "", "tool_calls": []}}
    return events(
        [
            {"type": "message-start", "id": prose.identifier(""), "delta": opening},
            content("start", type="text", text=""),
            *(content("delta", text=piece) for piece in prose.pieces(chunks)),
            {"type": "content-end", "index": 0},
            {"type": "message-end", "delta": _ending(prose)},
        ]
    )
