"""LiteLLM calling Anthropic, which it does with its own HTTP client and no provider SDK."""

from __future__ import annotations

from typing import Any

import httpx
import litellm
from litellm.llms.custom_httpx.http_handler import HTTPHandler

from benchmarks.workloads import Workload
from benchmarks.workloads.anthropic_calls import MODEL, make_message
from benchmarks.workloads.text import Conversation, Prose
from benchmarks.workloads.wire import Wire, whole


def chat(messages: int = 2) -> Workload:
    prose, wire = Prose(), Wire(httpx)
    conversation, client = Conversation(prose, messages), HTTPHandler(client=wire.client(is_async=False))
    options = {"model": f"anthropic/{MODEL}", "api_key": "unused", "max_tokens": 1024, "client": client}

    def prepare() -> list[dict[str, Any]]:
        sent, answer = conversation.turn()
        wire.queue(whole(make_message(prose, answer)))
        return [{"role": "system", "content": conversation.system}, *sent]

    return Workload(prepare, lambda sent: litellm.completion(messages=sent, **options))
