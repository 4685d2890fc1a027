"""Work that is no AI call, but passes through Spanloom's hooks. The untraced twin makes the same spans."""

from __future__ import annotations

import json
from typing import Any

import httpx
from opentelemetry import trace

from benchmarks.workloads import Workload
from benchmarks.workloads.text import Prose
from benchmarks.workloads.wire import Wire, whole


def http_request() -> Workload:
    prose, wire = Prose(), Wire(httpx)
    client = wire.client(is_async=False)

    def prepare() -> tuple[str, dict[str, str]]:
        wire.queue(whole({"id": prose.identifier("note_")}))
        return f"https://crm.example/v1/accounts/{prose.identifier('')}/notes", {"text": prose(200)}

    return Workload(prepare, lambda sent: client.post(sent[0], json=sent[1]).json())


def web_span() -> Workload:
    prose = Prose()

    def prepare() -> dict[str, Any]:
        return {
            "http.request.method": "GET",
            "http.route": "/accounts/{id}",
            "http.response.status_code": 200,
            "url.scheme": "https",
            "url.path": f"/accounts/{prose.identifier('')}",
            "url.query": f"page={prose.random.randrange(90)}&sort=date",
            "server.address": "crm.example",
            "server.port": 443,
            "client.address": f"192.0.2.{prose.random.randrange(255)}",
            "user_agent.original": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
        }

    return Workload(prepare, _span("opentelemetry.instrumentation.asgi", "GET /accounts/{id}"))


def ai_span() -> Workload:
    prose = Prose()

    def said(role: str, characters: int) -> str:
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": prose(characters)}]}])

    def prepare() -> dict[str, Any]:
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "acme",
            "gen_ai.request.model": "acme-small",
            "gen_ai.response.id": prose.identifier("reply_"),
            "gen_ai.usage.input_tokens": prose.random.randrange(20, 9000),
            "gen_ai.usage.output_tokens": prose.random.randrange(10, 900),
            "gen_ai.input.messages": said("user", 1000),
            "gen_ai.output.messages": said("assistant", 400),
        }

    return Workload(prepare, _span("acme.agents", "chat acme-small"))


def _span(library: str, name: str) -> Any:
    tracer = trace.get_tracer(library)

    def call(attributes: dict[str, Any]) -> None:
        with tracer.start_as_current_span(name, attributes=attributes):
            pass

    return call
