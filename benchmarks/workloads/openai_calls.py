"""Calls on the bare OpenAI client."""

from __future__ import annotations

import base64
import json
from typing import Any

import httpx2
import openai
import openai.resources  # Loaded on first use otherwise, again in every fork.

from benchmarks.workloads import Workload
from benchmarks.workloads.openai_replies import EMBEDDING_MODEL, MODEL, Replies
from benchmarks.workloads.text import Conversation, Prose, tool_schemas
from benchmarks.workloads.tool_loop import TOOL, Loop
from benchmarks.workloads.wire import Wire

STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


class Server:
    def __init__(self, is_ascii: bool = True, dimensions: int = 8) -> None:
        self.prose = Prose(is_ascii)
        self.replies = Replies(self.prose, dimensions)
        self.wire = Wire(httpx2)

    def client(self, is_async: bool = False) -> Any:
        make = openai.AsyncOpenAI if is_async else openai.OpenAI
        return make(api_key="unused", max_retries=0, http_client=self.wire.client(is_async))


def chat(
    messages: int = 2,
    tools: int = 0,
    chunks: int = 0,
    tool_calls: int = 0,
    is_async: bool = False,
    is_ascii: bool = True,
    is_kept: bool = True,
    wait: float = 0,
) -> Workload:
    server = Server(is_ascii)
    server.wire.wait = wait
    client, conversation = server.client(is_async), Conversation(server.prose, messages, is_kept)
    options: dict[str, Any] = {"model": MODEL, "temperature": 0.2, **(STREAMED if chunks else {})}
    if tools:
        options["tools"] = [{"type": "function", "function": f} for f in tool_schemas(server.prose, tools)]

    def prepare() -> list[dict[str, Any]]:
        sent, answer = conversation.turn()
        if tool_calls:
            server.wire.queue(server.replies.tool_call_stream(tool_calls, chunks))
        else:
            server.wire.queue(server.replies.chat_stream(chunks) if chunks else server.replies.chat(answer))
        return [{"role": "system", "content": conversation.system}, *sent]

    def call(sent: list[dict[str, Any]]) -> Any:
        return client.chat.completions.create(messages=sent, **options)

    return Workload(prepare, call, is_async, bool(chunks))


def responses(messages: int = 2, chunks: int = 0) -> Workload:
    server = Server()
    client, conversation = server.client(), Conversation(server.prose, messages)
    options = {"model": MODEL, "instructions": conversation.system, "stream": bool(chunks)}

    def prepare() -> list[dict[str, Any]]:
        sent, answer = conversation.turn()
        replies = server.replies
        server.wire.queue(replies.response_stream(chunks) if chunks else replies.response(answer))
        return sent

    return Workload(prepare, lambda sent: client.responses.create(input=sent, **options), False, bool(chunks))


def tool_loop(exchanges: int = 15) -> Workload:
    server = Server()
    client, loop = server.client(), Loop(server.prose, exchanges)
    tools = [{"type": "function", "function": tool} for tool in loop.tools]

    def prepare() -> list[dict[str, Any]]:
        server.wire.queue(server.replies.tool_call(TOOL, query=server.prose(60)))
        sent: list[dict[str, Any]] = [{"role": "user", "content": loop.task}]
        for each in loop.step():
            function = {"name": TOOL, "arguments": json.dumps(each.arguments)}
            calls = [{"id": each.id, "type": "function", "function": function}]
            sent.append({"role": "assistant", "content": None, "tool_calls": calls})
            sent.append({"role": "tool", "tool_call_id": each.id, "content": each.result})
        return sent

    return Workload(
        prepare, lambda sent: client.chat.completions.create(model=MODEL, messages=sent, tools=tools)
    )


def responses_tool_loop(exchanges: int = 15) -> Workload:
    server = Server()
    client, loop = server.client(), Loop(server.prose, exchanges)
    tools = [{"type": "function", "strict": False, **tool} for tool in loop.tools]

    def prepare() -> list[dict[str, Any]]:
        server.wire.queue(server.replies.response(server.prose(400)))
        sent: list[dict[str, Any]] = [{"role": "user", "content": loop.task}]
        for each in loop.step():
            call = {"name": TOOL, "arguments": json.dumps(each.arguments)}
            sent.append({"type": "function_call", "call_id": each.id, **call})
            sent.append({"type": "function_call_output", "call_id": each.id, "output": each.result})
        return sent

    return Workload(prepare, lambda sent: client.responses.create(model=MODEL, input=sent, tools=tools))


def reasoning_stream(chunks: int = 200) -> Workload:
    server = Server()
    client = server.client()

    def prepare() -> list[dict[str, Any]]:
        server.wire.queue(server.replies.reasoning_stream(chunks))
        return [{"role": "user", "content": [{"type": "text", "text": server.prose(900)} for _ in range(3)]}]

    def call(sent: list[dict[str, Any]]) -> Any:
        return client.chat.completions.create(model=MODEL, messages=sent, **STREAMED)

    return Workload(prepare, call, is_streamed=True)


def extraction(rows: int = 40) -> Workload:
    """One long document in, and JSON out."""
    server = Server()
    client, prose = server.client(), server.prose
    options = {"model": MODEL, "response_format": {"type": "json_object"}}

    def prepare() -> list[dict[str, Any]]:
        facts = [{"page": number, "claim": prose(60)} for number in range(rows)]
        server.wire.queue(server.replies.chat(json.dumps({"facts": facts})))
        return [{"role": "user", "content": prose(500 * rows)}]

    return Workload(prepare, lambda sent: client.chat.completions.create(messages=sent, **options))


def embeddings(texts: int = 16, is_async: bool = False) -> Workload:
    server = Server(dimensions=1536)
    client = server.client(is_async)

    def prepare() -> list[str]:
        server.wire.queue(server.replies.embeddings(texts))
        return [server.prose(400) for _ in range(texts)]

    return Workload(
        prepare, lambda sent: client.embeddings.create(model=EMBEDDING_MODEL, input=sent), is_async
    )


def image(size: int) -> Workload:
    server = Server()
    client, pixels = server.client(), base64.b64encode(server.prose.random.randbytes(size)).decode()

    def prepare() -> list[dict[str, Any]]:
        server.wire.queue(server.replies.chat(server.prose(200)))
        url = f"data:image/png;base64,{server.prose.identifier('')}{pixels}"
        parts = [{"type": "text", "text": server.prose(60)}, {"type": "image_url", "image_url": {"url": url}}]
        return [{"role": "user", "content": parts}]

    return Workload(prepare, lambda sent: client.chat.completions.create(model=MODEL, messages=sent))
