"""Shapes that nothing was tuned to. Do not read or profile these while tuning."""

from __future__ import annotations

import json
from typing import Any

import httpx2
import sqlalchemy
from google import genai
from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from benchmarks.workloads import Workload, anthropic_calls, google_calls, langchain_apps, sql
from benchmarks.workloads.openai_calls import Server
from benchmarks.workloads.openai_replies import MODEL
from benchmarks.workloads.text import Prose, tool_schemas
from benchmarks.workloads.wire import Wire, whole


def label() -> Workload:
    server = Server()
    client, prose = server.client(), server.prose
    options = {"model": MODEL, "max_completion_tokens": 1, "temperature": 0, "seed": 7, "stop": ["\n"]}

    def prepare() -> list[dict[str, Any]]:
        server.wire.queue(server.replies.chat(prose.random.choice(["billing", "sales", "other"])))
        return [{"role": "user", "content": f"Label this: {prose(1)}"}]

    return Workload(prepare, lambda sent: client.chat.completions.create(messages=sent, **options))


def code_review(files: int = 12) -> Workload:
    prose, wire = Prose(), Wire(httpx2)
    client = anthropic_calls.make_client(wire, is_async=False)
    system = [{"type": "text", "text": prose(6000), "cache_control": {"type": "ephemeral"}}]
    thinking = {"type": "enabled", "budget_tokens": 2048}
    options = {"model": anthropic_calls.MODEL, "max_tokens": 4096, "system": system, "thinking": thinking}

    def function() -> str:
        name, limit = prose.identifier("check_")[:12], prose.random.randrange(5000)
        body = f'    url = f"https://crm.example/v2/{{key}}?limit={limit}"\n    return rows[key].get(url)\n'
        return f"def {name}(rows: dict, key: str):\n    # {prose(1)}\n{body}"

    def prepare() -> list[dict[str, Any]]:
        reply = anthropic_calls.make_message(prose, prose(2500))
        reply["content"].insert(0, {"type": "thinking", "thinking": prose(3000), "signature": "c2ln" * 90})
        wire.queue(whole(reply))
        sources = ["\n\n".join(function() for _ in range(18)) for _ in range(files)]
        return [{"role": "user", "content": [{"type": "text", "text": source} for source in sources]}]

    return Workload(prepare, lambda sent: client.messages.create(messages=sent, **options))


def function_calls(calls: int = 2) -> Workload:
    prose, wire = Prose(), Wire(httpx2)
    client = google_calls.make_client(wire)
    config = genai.types.GenerateContentConfig(tools=[{"function_declarations": tool_schemas(prose, 5)}])

    def prepare() -> str:
        [body] = google_calls.make_bodies(prose, [""])
        asked = [{"name": f"look_up_{n}", "args": {"query": prose(40), "limit": n}} for n in range(calls)]
        body["candidates"][0]["content"]["parts"] = [{"functionCall": each} for each in asked]
        wire.queue(whole(body))
        return prose(150)

    def call(question: str) -> Any:
        return client.models.generate_content(model=google_calls.MODEL, contents=question, config=config)

    return Workload(prepare, call)


class _Ticket(BaseModel):
    summary: str
    priority: int


def structured_output() -> Workload:
    server = Server()
    prose, prompt = server.prose, ChatPromptTemplate([("user", "File a ticket for this email:\n{email}")])
    chain = prompt | langchain_apps.make_model(server).with_structured_output(_Ticket)

    def prepare() -> dict[str, str]:
        server.wire.queue(server.replies.chat(json.dumps({"summary": prose(80), "priority": 2})))
        return {"email": f"From: {prose.identifier('')[:8]}@example.com\n\n{prose(1500)}"}

    return Workload(prepare, lambda sent: chain.invoke(sent))


def id_list() -> Workload:
    prose, connection = Prose(), sql.connect(is_async=False)
    table = sqlalchemy.Table("fct_revenue", sqlalchemy.MetaData(), autoload_with=connection)

    def call(amounts: list[int]) -> Any:
        return connection.execute(table.select().where(table.c.amount.in_(amounts)).limit(50)).all()

    return Workload(lambda: prose.random.sample(range(10**6), prose.random.randrange(20, 200)), call)
