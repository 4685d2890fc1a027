"""An OpenAI Agents run: a model call, a function tool and a second model call."""

from __future__ import annotations

from collections.abc import AsyncIterator

import agents

from benchmarks.workloads import Workload
from benchmarks.workloads.openai_calls import Server
from benchmarks.workloads.openai_replies import MODEL
from benchmarks.workloads.tools import search_docs_async

agents.set_trace_processors([])  # Removes the uploader, before any suite adds its own processor.


def run(chunks: int = 0) -> Workload:
    server = Server()
    model = agents.OpenAIChatCompletionsModel(MODEL, server.client(is_async=True))
    tool = agents.function_tool(search_docs_async, name_override="look_up_0")
    agent = agents.Agent(name="assistant", instructions=server.prose(300), model=model, tools=[tool])

    def prepare() -> str:
        replies, prose = server.replies, server.prose
        if chunks:
            server.wire.queue(replies.tool_call_stream(1, 15), replies.chat_stream(chunks))
        else:
            server.wire.queue(replies.tool_call(tool.name, query=prose(60)), replies.chat(prose(400)))
        return prose(60)

    def stream(question: str) -> AsyncIterator[object]:
        return agents.Runner.run_streamed(agent, question).stream_events()

    call = stream if chunks else lambda question: agents.Runner.run(agent, question)
    return Workload(prepare, call, is_async=True, is_streamed=bool(chunks))
