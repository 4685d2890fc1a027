"""An OpenAI-compatible server on loopback that plays one scripted turn, so the examples need no key.

It keeps no conversation state: each reply follows from its request, so turns may run at the same time.

    with scripted_server() as server:
        client = OpenAI(base_url=server.base_url, api_key="unused")
"""

from __future__ import annotations

import base64
import json
import math
import re
import struct
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

Json = dict[str, Any]

# The model calls those of these tools that the request offers.
PLAN = {
    "search_docs": {"query": "How is revenue defined, and what do we do when it is below plan?"},
    "run_sql": {
        "query": "SELECT revenue, plan FROM fct_revenue WHERE region = 'EMEA' AND quarter = '2026-Q4'"
    },
    "create_ticket": {"title": "EMEA revenue is below plan in 2026-Q4"},
}
REWRITTEN_QUERY = "quarter revenue region below plan"
ANSWER = "EMEA revenue in 2026-Q4 was 4.2 million against a plan of 4.5 million, so I opened a ticket."
DIMENSIONS = 256


class ScriptedServer(ThreadingHTTPServer):
    """`input_tokens` and `output_tokens` add up all the usage that it has reported."""

    request_queue_size = 128

    def __init__(self, pause: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.base_url = f"http://127.0.0.1:{self.server_port}/v1"
        self.pause = pause
        self.input_tokens = self.output_tokens = 0
        self._lock = threading.Lock()

    def bill(self, request: object, reply: object = None) -> tuple[int, int]:
        """Count a token for every four characters."""
        used_in, used_out = (len(json.dumps(value)) // 4 if value else 0 for value in (request, reply))
        with self._lock:
            self.input_tokens += used_in
            self.output_tokens += used_out
        return used_in, used_out


@contextmanager
def scripted_server(pause: float = 0.0) -> Iterator[ScriptedServer]:
    """`pause` is the seconds that each chunk takes. A reply begins after ten of them."""
    with ScriptedServer(pause) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


class _Call(NamedTuple):
    id: str
    name: str
    arguments: str


def _new_id(prefix: str) -> str:
    return prefix + uuid.uuid4().hex[:20]


def _decide(history: list[Json] | str, tools: list[Json] | None) -> tuple[str, list[_Call]]:
    """The model's text and tool calls."""
    last = history[-1] if isinstance(history, list) else {}
    if last.get("role") == "tool" or last.get("type") == "function_call_output":
        return ANSWER, []
    if not tools:
        return (REWRITTEN_QUERY if "search query" in json.dumps(history) else ANSWER), []
    offered = {tool.get("function", tool).get("name") for tool in tools}
    calls = [_Call(_new_id("call_"), name, json.dumps(PLAN[name])) for name in PLAN if name in offered]
    return ("" if calls else ANSWER), calls


def _words(text: str) -> list[str]:
    return re.findall(r"\S+\s*", text)


def _chat(server: ScriptedServer, request: Json) -> Json | list[Json]:
    text, calls = _decide(request["messages"], request.get("tools"))
    tool_calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in calls
    ]
    reason = "tool_calls" if calls else "stop"
    envelope = {"id": _new_id("chatcmpl-"), "created": int(time.time()), "model": request["model"]}

    def usage() -> Json:
        used = server.bill([request["messages"], request.get("tools")], text or calls)
        return {"prompt_tokens": used[0], "completion_tokens": used[1], "total_tokens": sum(used)}

    if not request.get("stream"):
        message = {"role": "assistant", "content": text or None} | (
            {"tool_calls": tool_calls} if calls else {}
        )
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return envelope | {"object": "chat.completion", "choices": [choice], "usage": usage()}

    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    deltas += [{"content": word} for word in _words(text)]
    deltas += [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(tool_calls)]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": reason})
    envelope["object"] = "chat.completion.chunk"
    chunks = [envelope | {"choices": [choice]} for choice in choices]
    if (request.get("stream_options") or {}).get("include_usage"):
        chunks.append(envelope | {"choices": [], "usage": usage()})
    return chunks


def _responses(server: ScriptedServer, request: Json) -> Json | list[Json]:
    text, calls = _decide(request["input"], request.get("tools"))
    used = server.bill([request.get("instructions"), request["input"], request.get("tools")], text or calls)
    part = {"type": "output_text", "text": text, "annotations": []}
    items: list[Json] = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call in calls
    ] or [{"type": "message", "role": "assistant", "content": [part]}]
    response = {
        "id": _new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": request["model"],
        "status": "completed",
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "output": [item | {"id": _new_id("item_"), "status": "completed"} for item in items],
        "usage": {
            "input_tokens": used[0],
            "output_tokens": used[1],
            "total_tokens": sum(used),
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }
    if not request.get("stream"):
        return response
    return [
        {"type": f"response.{kind}", "sequence_number": number} | members
        for number, (kind, members) in enumerate(_response_events(response))
    ]


def _response_events(response: Json) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        opening = item | {"content": []} if "content" in item else item
        yield "output_item.added", {"output_index": index, "item": opening}
        for part in item.get("content", ()):
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            yield "content_part.added", place | {"part": part | {"text": ""}}
            for word in _words(part["text"]):
                yield "output_text.delta", place | {"delta": word, "logprobs": []}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}


def _vector(text: object) -> list[float]:
    """Hashed word counts, so that texts which share words lie close together."""
    counts = [0.0] * DIMENSIONS
    for word in re.findall(r"\w+", str(text).lower()) or [""]:
        counts[zlib.crc32(word.encode()) % DIMENSIONS] += 1
    length = math.hypot(*counts)
    return [count / length for count in counts]


def _embeddings(server: ScriptedServer, request: Json) -> Json:
    texts = request["input"] if isinstance(request["input"], list) else [request["input"]]
    vectors: list[Any] = [_vector(text) for text in texts]
    if request.get("encoding_format") == "base64":
        vectors = [base64.b64encode(struct.pack(f"<{DIMENSIONS}f", *vector)).decode() for vector in vectors]
    used, _ = server.bill(texts)
    return {
        "object": "list",
        "model": request["model"],
        "data": [{"object": "embedding", "index": n, "embedding": item} for n, item in enumerate(vectors)],
        "usage": {"prompt_tokens": used, "total_tokens": used},
    }


_ROUTES = {"/v1/chat/completions": _chat, "/v1/responses": _responses, "/v1/embeddings": _embeddings}


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedServer
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path not in _ROUTES:
            self.send_error(404, f"The scripted server has only {', '.join(_ROUTES)}")
            return
        reply = _ROUTES[self.path](self.server, json.loads(body))
        time.sleep(10 * self.server.pause)
        try:
            self._send(reply)
        except ConnectionError:
            pass  # The client stopped reading.

    def _send(self, reply: Json | list[Json]) -> None:
        self.send_response(200)
        self.send_header("X-Request-Id", _new_id("req_"))
        self.send_header(
            "Content-Type", "application/json" if isinstance(reply, dict) else "text/event-stream"
        )
        self.end_headers()
        if isinstance(reply, dict):
            self.wfile.write(json.dumps(reply).encode())
            return
        for event in reply:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            time.sleep(self.server.pause)
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass
