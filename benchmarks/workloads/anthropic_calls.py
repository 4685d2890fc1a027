"""Calls on the bare Anthropic client."""

from __future__ import annotations

from typing import Any

import anthropic
import anthropic.resources  # Loaded on first use otherwise, again in every fork.
import httpx2

from benchmarks.workloads import Workload
from benchmarks.workloads.text import Conversation, Prose, tool_schemas
from benchmarks.workloads.tool_loop import TOOL, Loop
from benchmarks.workloads.wire import Reply, Wire, events, whole

MODEL = "claude-haiku-4-5"


def chat(messages: int = 2, tools: int = 0, chunks: int = 0, is_async: bool = False) -> Workload:
    prose, wire = Prose(), Wire(httpx2)
    client, conversation = make_client(wire, is_async), Conversation(prose, messages)
    options = {"model": MODEL, "max_tokens": 1024, "system": conversation.system, "stream": bool(chunks)}
    if tools:
        options["tools"] = _tools(tool_schemas(prose, tools))

    def prepare() -> list[dict[str, Any]]:
        sent, answer = conversation.turn()
        wire.queue(_stream(prose, chunks) if chunks else whole(make_message(prose, answer)))
        return sent

    def call(sent: list[dict[str, Any]]) -> Any:
        return client.messages.create(messages=sent, **options)

    return Workload(prepare, call, is_async, bool(chunks))


def tool_loop(exchanges: int = 15) -> Workload:
    prose, wire = Prose(), Wire(httpx2)
    client, loop = make_client(wire, is_async=False), Loop(prose, exchanges)
    options = {"model": MODEL, "max_tokens": 1024, "tools": _tools(loop.tools)}

    def prepare() -> list[dict[str, Any]]:
        wire.queue(whole(make_message(prose, prose(400))))
        sent: list[dict[str, Any]] = [{"role": "user", "content": loop.task}]
        for each in loop.step():
            call = {"type": "tool_use", "id": each.id, "name": TOOL, "input": each.arguments}
            result = {"type": "tool_result", "tool_use_id": each.id, "content": each.result}
            sent += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        return sent

    return Workload(prepare, lambda sent: client.messages.create(messages=sent, **options))


def make_client(wire: Wire, is_async: bool) -> Any:
    make = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
    return make(api_key="unused", max_retries=0, http_client=wire.client(is_async))


def _tools(schemas: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
        for tool in schemas
    ]


def make_message(prose: Prose, text: str) -> dict[str, Any]:
    usage = {
        "input_tokens": prose.random.randrange(20, 9000),
        "output_tokens": prose.random.randrange(10, 900),
    }
    return {
        "id": prose.identifier("msg_"),
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": usage | {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0},
    }


def _stream(prose: Prose, chunks: int) -> Reply:
    message = make_message(prose, "")
    deltas = [{"type": "text_delta", "text": piece} for piece in prose.pieces(chunks)]
    return events(
        [
            {"type": "message_start", "message": message | {"content": [], "stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": message["content"][0]},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": message["usage"]},
            {"type": "message_stop"},
        ]
    )
