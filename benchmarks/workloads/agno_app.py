"""An Agno agent's run: a model call, a function tool and a second model call."""

from __future__ import annotations

from agno.agent import Agent
from agno.models.openai import OpenAIChat

from benchmarks.workloads import Workload
from benchmarks.workloads.openai_calls import Server
from benchmarks.workloads.openai_replies import MODEL
from benchmarks.workloads.tools import search_docs


def run() -> Workload:
    server = Server()
    replies, prose = server.replies, server.prose
    model = OpenAIChat(MODEL, client=server.client())
    agent = Agent(
        name="assistant", model=model, instructions=prose(300), tools=[search_docs], telemetry=False
    )

    def prepare() -> str:
        server.wire.queue(replies.tool_call("search_docs", query=prose(60)), replies.chat(prose(400)))
        return prose(60)

    return Workload(prepare, lambda question: agent.run(question))
