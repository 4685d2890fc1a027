"""What an OpenAI server sends."""

from __future__ import annotations

import base64
import json
import struct
from typing import Any

from benchmarks.workloads.text import Prose
from benchmarks.workloads.wire import Reply, events, whole

MODEL, EMBEDDING_MODEL = "gpt-4o-mini", "text-embedding-3-small"
_SERVED = "gpt-4o-mini-2024-07-18"


class Replies:
    """Ids and token counts change from call to call, as real ones do."""

    def __init__(self, prose: Prose, dimensions: int = 1536, served: str = _SERVED) -> None:
        self._prose, self._served = prose, served
        vectors = [[prose.random.uniform(-0.1, 0.1) for _ in range(dimensions)] for _ in range(16)]
        self._vectors = [base64.b64encode(struct.pack(f"{dimensions}f", *v)).decode() for v in vectors]

    def chat(self, text: str) -> Reply:
        return self._completion({"content": text}, "stop")

    def tool_call(self, name: str, **arguments: object) -> Reply:
        return self._completion({"content": None, "tool_calls": [self._call(name, arguments)]}, "tool_calls")

    def chat_stream(self, chunks: int) -> Reply:
        return self._stream([{"content": piece} for piece in self._prose.pieces(chunks)], "stop")

    def reasoning_stream(self, chunks: int) -> Reply:
        thought = [{"content": None, "reasoning_content": piece} for piece in self._prose.pieces(chunks // 2)]
        answer = [{"content": piece, "reasoning_content": None} for piece in self._prose.pieces(chunks // 2)]
        return self._stream(thought + answer, "stop")

    def tool_call_stream(self, calls: int, chunks: int) -> Reply:
        deltas = []
        for index in range(calls):
            call = self._call(f"look_up_{index}", {"query": self._prose(4 * chunks // calls)})
            text, call["function"]["arguments"] = call["function"]["arguments"], ""
            parts = [call, *({"function": {"arguments": text[n : n + 4]}} for n in range(0, len(text), 4))]
            deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
        return self._stream(deltas, "tool_calls")

    def embeddings(self, count: int) -> Reply:
        vectors = self._prose.random.choices(self._vectors, k=count)
        data = [{"object": "embedding", "index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        tokens = self._prose.random.randrange(50, 150) * count
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return whole({"object": "list", "model": EMBEDDING_MODEL, "data": data, "usage": usage})

    def response(self, text: str) -> Reply:
        return whole(self._response(text))

    def response_stream(self, chunks: int) -> Reply:
        pieces = self._prose.pieces(chunks)
        response = self._response("".join(pieces))
        item = response["output"][0]
        part, place = item["content"][0], {"item_id": item["id"], "output_index": 0, "content_index": 0}
        steps = [
            ("created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}),
            ("output_item.added", {"output_index": 0, "item": item | {"content": []}}),
            ("content_part.added", place | {"part": part | {"text": ""}}),
            *(("output_text.delta", place | {"delta": piece, "logprobs": []}) for piece in pieces),
            ("output_text.done", place | {"text": part["text"], "logprobs": []}),
            ("content_part.done", place | {"part": part}),
            ("output_item.done", {"output_index": 0, "item": item}),
            ("completed", {"response": response}),
        ]
        return events(
            {"type": f"response.{kind}", "sequence_number": n, **rest} for n, (kind, rest) in enumerate(steps)
        )

    def refusal(self) -> Reply:
        return whole({"error": {"message": self._prose(60), "type": "invalid_request_error"}}, 400)

    def _call(self, name: str, arguments: object) -> dict[str, Any]:
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"id": self._prose.identifier("call_"), "type": "function", "function": function}

    def _head(self, kind: str) -> dict[str, Any]:
        identity = {"id": self._prose.identifier("chatcmpl-"), "object": kind, "created": 1_790_000_000}
        return identity | {
            "model": self._served,
            "service_tier": "default",
            "system_fingerprint": "fp_560af6e559",
        }

    def _usage(self, sent: str = "prompt", received: str = "completion") -> dict[str, Any]:
        read, written = self._prose.random.randrange(20, 9000), self._prose.random.randrange(10, 900)
        return {
            f"{sent}_tokens": read,
            f"{received}_tokens": written,
            "total_tokens": read + written,
            f"{sent}_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            f"{received}_tokens_details": {"reasoning_tokens": 0},
        }

    def _completion(self, message: dict[str, Any], reason: str) -> Reply:
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
        return whole(self._head("chat.completion") | {"choices": [choice], "usage": self._usage()})

    def _stream(self, deltas: list[dict[str, Any]], reason: str) -> Reply:
        head = self._head("chat.completion.chunk")
        steps = [({"role": "assistant", "content": ""}, None), *((d, None) for d in deltas), ({}, reason)]
        chunks = [
            head | {"choices": [{"index": 0, "delta": delta, "finish_reason": why}], "usage": None}
            for delta, why in steps
        ]
        return events([*chunks, head | {"choices": [], "usage": self._usage()}], b"data: [DONE]\n\n")

    def _response(self, text: str) -> dict[str, Any]:
        part = {"type": "output_text", "text": text, "annotations": []}
        item = {"id": self._prose.identifier("msg_"), "type": "message", "role": "assistant"}
        return {
            "id": self._prose.identifier("resp_"),
            "object": "response",
            "created_at": 1_790_000_000,
            "model": self._served,
            "status": "completed",
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "output": [item | {"status": "completed", "content": [part]}],
            "usage": self._usage("input", "output"),
        }
