"""Clients that Spanloom knows only by their HTTP requests."""

from __future__ import annotations

from typing import Any

import groq
import groq.resources  # Loaded on first use otherwise, again in every fork.
import httpx
import ollama

from benchmarks.workloads import Workload
from benchmarks.workloads.openai_replies import Replies
from benchmarks.workloads.text import Conversation, Prose
from benchmarks.workloads.wire import Wire, whole


def groq_chat() -> Workload:
    prose, wire, model = Prose(), Wire(httpx), "llama-3.3-70b-versatile"
    client = groq.Groq(api_key="unused", max_retries=0, http_client=wire.client(is_async=False))
    conversation, replies = Conversation(prose, 2), Replies(prose, dimensions=0, served=model)

    def prepare() -> list[Any]:
        sent, answer = conversation.turn()
        wire.queue(replies.chat(answer))
        return [{"role": "system", "content": conversation.system}, *sent]

    return Workload(prepare, lambda sent: client.chat.completions.create(model=model, messages=sent))


def ollama_chat() -> Workload:
    prose, wire, model = Prose(), Wire(httpx), "llama3.2"
    client, conversation = ollama.Client(transport=wire.transport()), Conversation(prose, 2)

    def prepare() -> list[Any]:
        sent, answer = conversation.turn()
        counts = {name: prose.random.randrange(20, 900) for name in ("prompt_eval_count", "eval_count")}
        message = {"role": "assistant", "content": answer}
        wire.queue(whole({"model": model, "message": message, "done": True, "done_reason": "stop", **counts}))
        return [{"role": "system", "content": conversation.system}, *sent]

    return Workload(prepare, lambda sent: client.chat(model=model, messages=sent))
