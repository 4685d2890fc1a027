"""Calls on the bare Google GenAI client."""

from __future__ import annotations

from typing import Any

import httpx2
from google import genai

from benchmarks.workloads import Workload
from benchmarks.workloads.text import Conversation, Prose
from benchmarks.workloads.wire import Wire, events, whole

MODEL = "gemini-2.5-flash"


def chat(messages: int = 2, chunks: int = 0, is_async: bool = False) -> Workload:
    prose, wire = Prose(), Wire(httpx2)
    client = make_client(wire)
    conversation = Conversation(prose, messages)
    config = genai.types.GenerateContentConfig(system_instruction=conversation.system, temperature=0.2)

    def prepare() -> list[dict[str, Any]]:
        sent, answer = conversation.turn()
        bodies = make_bodies(prose, prose.pieces(chunks) if chunks else [answer])
        wire.queue(events(bodies) if chunks else whole(bodies[0]))
        return [_content("user" if each["role"] == "user" else "model", each["content"]) for each in sent]

    def call(sent: Any) -> Any:
        models = client.aio.models if is_async else client.models
        generate = models.generate_content_stream if chunks else models.generate_content
        return generate(model=MODEL, contents=sent, config=config)

    return Workload(prepare, call, is_async, bool(chunks))


def make_client(wire: Wire) -> Any:
    transports = genai.types.HttpOptions(
        httpx_client=wire.client(False), httpx_async_client=wire.client(True)
    )
    return genai.Client(api_key="unused", http_options=transports)


def _content(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "parts": [{"text": text}]}


def make_bodies(prose: Prose, pieces: list[str]) -> list[dict[str, Any]]:
    identity, read = prose.identifier(""), prose.random.randrange(20, 9000)
    bodies: list[dict[str, Any]] = [
        {
            "candidates": [{"content": _content("model", piece), "index": 0}],
            "usageMetadata": {
                "promptTokenCount": read,
                "candidatesTokenCount": n,
                "totalTokenCount": read + n,
            },
            "modelVersion": MODEL,
            "responseId": identity,
        }
        for n, piece in enumerate(pieces, 1)
    ]
    bodies[-1]["candidates"][0]["finishReason"] = "STOP"
    return bodies
