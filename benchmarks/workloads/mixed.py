"""A long-lived service's traffic, with failed calls and streams that nobody finishes."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

import openai

from benchmarks.workloads import Workload, langchain_apps, openai_calls, sql, tools


def traffic(is_traced: bool) -> Workload:
    shares = [
        (openai_calls.chat(), 15),
        (openai_calls.chat(messages=10, tools=2), 2),
        (_failed(), 8),
        (_abandoned(reads=0), 4),
        (_abandoned(reads=2), 4),
        (langchain_apps.rag(), 1),
        (sql.statement(), 21),
        (sql.statement(repeats=False), 20),
        (tools.registry(is_traced), 15),
        (tools.turn(is_traced), 10),
    ]
    order = itertools.cycle([workload for workload, share in shares for _ in range(share)])

    def prepare() -> tuple[Workload, Any]:
        workload = next(order)
        return workload, workload.prepare()

    return Workload(prepare, lambda sent: sent[0].call(sent[1]))


def _failed() -> Workload:
    server = openai_calls.Server()
    client = server.client()

    def prepare() -> str:
        server.wire.queue(server.replies.refusal())
        return server.prose.identifier("model-")  # A new name each time tests the bounds of caches.

    def call(model: str) -> None:
        with contextlib.suppress(openai.BadRequestError):
            client.chat.completions.create(model=model, messages=[{"role": "user", "content": "Hello"}])

    return Workload(prepare, call)


def _abandoned(reads: int) -> Workload:
    stream = openai_calls.chat(chunks=10)
    return Workload(stream.prepare, lambda sent: list(itertools.islice(stream.call(sent), reads)))
