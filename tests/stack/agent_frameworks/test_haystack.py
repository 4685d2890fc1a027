import json

import pytest
from haystack import Document, Pipeline, component
from haystack.components.agents import Agent
from haystack.components.builders import ChatPromptBuilder
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.components.rankers import MetaFieldRanker
from haystack.components.retrievers import InMemoryBM25Retriever, MultiRetriever
from haystack.dataclasses import ChatMessage
from haystack.document_stores.in_memory import InMemoryDocumentStore
from haystack.tools import create_tool_from_function

from tests.stack.agent_frameworks.contract import (
    ANSWER,
    CHAT,
    QUESTION,
    WHO,
    App,
    RunContract,
    asks,
    lookup,
    said,
    turn,
)
from tests.support import openai_replies as replies
from tests.support.modes import done
from tests.support.replay_contract import ReplayContract
from tests.support.tool_contract import MARKER, Framework, ToolContract, assert_no_marker, root_of
from tests.support.unchanged import assert_unchanged

MESSAGES = [ChatMessage.from_user(QUESTION)]


def agent(function=lookup, **options):
    return Agent(
        chat_generator=OpenAIChatGenerator(model=replies.MODEL),
        tools=[create_tool_from_function(function)],
        state_schema={name: {"type": str} for name in WHO},
        **options,
    )


def plain(function):
    return agent(function).run(MESSAGES, **WHO)["last_message"].text


async def awaited(function):
    return (await agent(function).run_async(messages=MESSAGES, **WHO))["last_message"].text


def streamed(function):
    return agent(function).run(MESSAGES, streaming_callback=lambda chunk: None, **WHO)["last_message"].text


class TestContracts(RunContract, ToolContract, ReplayContract):
    @pytest.fixture(params=[plain, awaited, streamed])
    def app(self, request):
        return App(request.param, turn("invoke_agent Agent"))

    @pytest.fixture(params=[plain, awaited])
    def framework(self, request):
        return Framework(App(request.param, []).tool_driver())


def retriever():
    store = InMemoryDocumentStore()
    store.write_documents(
        [
            Document(id=f"d{n}", content=f"The weather in {MARKER} on day {n} is mild.", meta={"day": n})
            for n in (1, 2)
        ]
    )
    return InMemoryBM25Retriever(store, top_k=2)


def rag():
    template = [
        ChatMessage.from_user("{% for each in documents %}{{ each.content }} {% endfor %}{{ question }}")
    ]
    pipeline = Pipeline(metadata={"name": "rag", "tenant_id": "acme"})
    pipeline.add_component("search", retriever())
    pipeline.add_component("rank", MetaFieldRanker("day", top_k=1))
    pipeline.add_component("prompt", ChatPromptBuilder(template, required_variables="*"))
    pipeline.add_component("model", OpenAIChatGenerator(model=replies.MODEL))
    for sender, receiver in [("search", "rank.documents"), ("rank", "prompt.documents"), ("prompt", "model")]:
        pipeline.connect(sender, receiver)
    return pipeline


DATA = {"search": {"query": QUESTION}, "prompt": {"question": QUESTION}}


@pytest.mark.parametrize("content", [False, True])
@pytest.mark.parametrize("method", ["run", "run_async"])
def test_a_pipeline(telemetry, server, method, content):
    async def program():
        server.script(replies.chat(ANSWER))
        return (await done(getattr(rag(), method)(DATA)))["model"]["replies"][0].text

    assert assert_unchanged(telemetry, program, requests=server.requests, capture_content=content) == ANSWER
    parts = ["retrieval InMemoryBM25Retriever", "rerank MetaFieldRanker", CHAT]
    assert telemetry.tree() == ["invoke_workflow rag", *(f"  {name}" for name in parts)]
    found = json.loads(telemetry.attributes("retrieval")["gen_ai.retrieval.documents"]) if content else []
    assert all(document["score"] and MARKER in document["content"] for document in found)
    ranked = telemetry.attributes("rerank")
    assert (sorted(ranked["app.rerank.input_doc_ids"]), ranked["app.rerank.output_doc_ids"]) == (
        ["d1", "d2"],
        ("d2",),
    )
    root = root_of(telemetry)
    assert root.attributes["app.tenant"] == "acme"
    if content:
        assert (len(found), said(root, "input"), said(root, "output")) == (2, QUESTION, ANSWER)
    else:
        assert_no_marker(telemetry)


def test_abandoned(telemetry, server):
    async def program():
        server.script(replies.chat())
        outputs = rag().run_async_generator(DATA, include_outputs_from={"search"})
        first = await anext(outputs)
        await outputs.aclose()
        return list(first)

    assert assert_unchanged(telemetry, program) == ["search"]
    assert root_of(telemetry).attributes["app.outcome"] == "abandoned"


def test_retrievers_in_threads_and_one_defined_later(telemetry):
    telemetry.instrument()

    @component
    class WikiRetriever:
        @component.output_types(documents=list[Document])
        def run(self, query: str, filters: dict | None = None, top_k: int | None = None):
            return {"documents": [Document(id="w1", content="Rain.")]}

    MultiRetriever(retrievers={"store": retriever(), "wiki": WikiRetriever()}).run(QUESTION)
    assert sorted(telemetry.tree()) == [
        "  retrieval InMemoryBM25Retriever",
        "  retrieval WikiRetriever",
        "retrieval MultiRetriever",
    ]


def test_step_limit(telemetry, server):
    telemetry.instrument()
    server.script(asks())
    agent(max_agent_steps=1).run(MESSAGES)
    assert root_of(telemetry).attributes["app.outcome"] == "step_limit"
