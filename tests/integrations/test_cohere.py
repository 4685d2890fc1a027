import json

import pytest
from opentelemetry.context import attach, detach

from spanloom.runtime import active
from spanloom.runtime.operation import Layer
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Rerank
from tests.support import cohere_replies as replies
from tests.support.http import Script
from tests.support.modes import done, read_all
from tests.support.openai_replies import tool_call
from tests.support.telemetry import PRICED

cohere = pytest.importorskip("cohere")

SERVER = {"gen_ai.provider.name": "cohere", "server.address": "llm.test", "server.port": 80}
versions = pytest.mark.parametrize("version", [1, 2])
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


async def ask(client, stream, **arguments):
    if stream:
        return await read_all(client.chat_stream(model=replies.MODEL, **arguments))
    return await done(client.chat(model=replies.MODEL, **arguments))


def content(telemetry, key):
    return json.loads(telemetry.attributes()[f"gen_ai.{key}"])


def rerank(client, documents=("red", "green", "blue"), model=replies.RERANK_MODEL):
    return done(client.rerank(model=model, query="sky?", documents=list(documents), top_n=2))


@versions
async def test_rerank(telemetry, is_async, version):
    telemetry.instrument()
    await rerank(replies.client(Script(replies.rerank((2, 0.9), (0, 0.25))), is_async, version))
    assert telemetry.tree() == ["rerank rerank-v3.5"]
    assert telemetry.attributes() == SERVER | {
        "gen_ai.operation.name": "rerank",
        "gen_ai.request.model": replies.RERANK_MODEL,
        "gen_ai.response.id": "rr-1",
        "app.reranker.model": replies.RERANK_MODEL,
        "app.rerank.top_n": 2,
        "app.cost_partial": True,  # Search units have no listed price.
        "gen_ai.retrieval.documents": '[{"id":"2","score":0.9},{"id":"0","score":0.25}]',
        "spanloom.input_documents": '[{"id":"0"},{"id":"1"},{"id":"2"}]',
        "app.rerank.input_doc_ids": ("0", "1", "2"),
        "app.rerank.output_doc_ids": ("2", "0"),
        "app.rerank.output_scores": (0.9, 0.25),
    }


async def test_rerank_content_and_the_documents_own_ids(telemetry):
    telemetry.instrument(convention="openinference", capture_content=True)
    documents = [{"id": "a", "text": "red"}, {"id": "b", "text": "blue"}]
    await rerank(replies.client(Script(replies.rerank((1, 0.9), (7, 0.5))), version=1), documents)
    assert {
        k: v for k, v in telemetry.attributes().items() if k.startswith(("reranker.out", "reranker.q"))
    } == {
        "reranker.query": "sky?",
        "reranker.output_documents.0.document.id": "b",
        "reranker.output_documents.0.document.score": 0.9,
        "reranker.output_documents.0.document.content": "blue",
    }


async def test_rerank_that_is_billed_by_the_token(telemetry):
    telemetry.instrument()
    script = Script(replies.rerank((0, 0.5), billed={"input_tokens": 1000.0}))
    await rerank(replies.client(script), model="rerank-v5.0-pro")
    assert telemetry.attributes()["app.cost_usd"] == pytest.approx(1000 * 0.05 / 1e6)


async def test_rerank_beneath_a_framework_keeps_its_documents(telemetry):
    telemetry.instrument()
    record = Rerank(input_documents=[messages.document(name) for name in "abc"])
    host = active.latest().runtime().start(record, layer=Layer.FRAMEWORK)
    token = attach(host.context())
    await rerank(replies.client(Script(replies.rerank((2, 0.9)))))
    detach(token)
    record.documents = [messages.document("c", 0.9)]
    host.end()
    attributes = telemetry.attributes("rerank rerank-v3.5")
    assert len(telemetry.spans) == 1
    assert attributes["app.rerank.input_doc_ids"] == ("a", "b", "c")
    assert (attributes["app.rerank.output_doc_ids"], attributes["gen_ai.response.id"]) == (("c",), "rr-1")


@versions
async def test_embed(telemetry, is_async, version):
    telemetry.instrument()
    client = replies.client(Script(replies.embeddings()), is_async, version)
    arguments = {"input_type": "search_query", "embedding_types": ["float"]}
    await done(client.embed(model=replies.EMBED_MODEL, texts=["one", "two"], **arguments))
    assert telemetry.attributes() == SERVER | PRICED | {
        "gen_ai.operation.name": "embeddings",
        "gen_ai.request.model": replies.EMBED_MODEL,
        "gen_ai.request.encoding_formats": ("float",),
        "gen_ai.response.id": "em-1",
        "gen_ai.embeddings.dimension.count": 3,
        "gen_ai.usage.input_tokens": 10,
        "spanloom.input_count": 2,
    }


async def test_batches_of_version_1_stay_in_the_trace(telemetry, is_async):
    telemetry.instrument()
    client = replies.client(Script(replies.embeddings()), is_async, version=1)
    with telemetry.tracer.start_as_current_span("index"):
        result = await done(client.embed(model=replies.EMBED_MODEL, texts=["text"] * 200))
    assert len(result.embeddings) == 200
    assert telemetry.tree() == ["index", *["  embeddings embed-v4.0"] * 3]
    assert sum(span.attributes["gen_ai.usage.input_tokens"] for span in telemetry.named("embed")) == 1000


@both_ways
async def test_tools_in_version_2(telemetry, is_async, stream):
    telemetry.instrument(capture_content=True)
    calls = [tool_call("t2", "weather", city="Oslo"), tool_call("t3", "clock", zone="CET")]
    history = [
        cohere.UserChatMessageV2(content="Weather?"),
        {
            "role": "tool",
            "tool_call_id": "t1",
            "content": [{"type": "document", "document": {"data": {"t": 3}}}],
        },
    ]
    tools = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
    client = replies.client(Script(replies.chat("I will look.", calls)), is_async)
    await ask(client, stream, messages=history, tools=tools, p=0.5)
    assert content(telemetry, "input.messages") == [
        {"role": "user", "parts": [{"type": "text", "content": "Weather?"}]},
        {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": "t1", "response": [{"data": {"t": 3}}]}],
        },
    ]
    parts = [
        {"type": "reasoning", "content": "I will look."},
        {"type": "tool_call", "id": "t2", "name": "weather", "arguments": {"city": "Oslo"}},
        {"type": "tool_call", "id": "t3", "name": "clock", "arguments": {"zone": "CET"}},
    ]
    assert content(telemetry, "output.messages") == [
        {"role": "assistant", "parts": parts, "finish_reason": "tool_call"}
    ]
    assert content(telemetry, "tool.definitions") == [{"type": "function"} | tools[0]["function"]]
    assert telemetry.attributes()["gen_ai.request.top_p"] == 0.5


@both_ways
async def test_tools_in_version_1(telemetry, stream):
    telemetry.instrument(capture_content=True)
    call = {"name": "weather", "parameters": {"city": "Oslo"}}
    await ask(
        replies.client(Script(replies.chat_v1("", tool_calls=[call])), version=1),
        stream,
        message="",
        preamble="Be brief.",
        conversation_id="c-1",
        chat_history=[
            {"role": "USER", "message": "Weather?"},
            {"role": "CHATBOT", "message": "", "tool_calls": [call]},
        ],
        tool_results=[{"call": call, "outputs": [{"t": 3}]}],
    )
    asked = {
        "role": "assistant",
        "parts": [{"type": "tool_call", "name": "weather", "arguments": {"city": "Oslo"}}],
    }
    assert content(telemetry, "input.messages") == [
        {"role": "user", "parts": [{"type": "text", "content": "Weather?"}]},
        asked,
        {"role": "tool", "parts": [{"type": "tool_call_response", "response": [{"t": 3}]}]},
    ]
    assert content(telemetry, "output.messages") == [asked | {"finish_reason": "tool_call"}]
    assert content(telemetry, "system_instructions") == [{"type": "text", "content": "Be brief."}]
    assert telemetry.attributes()["gen_ai.conversation.id"] == "c-1"


async def test_langchain_reranker(telemetry):
    langchain_cohere = pytest.importorskip("langchain_cohere")
    from langchain_core.documents import Document

    telemetry.instrument()
    client = replies.client(Script(replies.rerank((2, 0.9), (0, 0.25))))
    reranker = langchain_cohere.CohereRerank(client=client, model=replies.RERANK_MODEL, top_n=2)
    reranker.compress_documents([Document(f"text {name}", id=name) for name in "abc"], "sky?")
    assert telemetry.tree() == ["rerank rerank-v3.5"]
    attributes = telemetry.attributes()
    assert attributes["app.rerank.input_doc_ids"] == ("a", "b", "c")
    assert attributes["app.rerank.output_doc_ids"] == ("c", "a")
    assert (attributes["app.rerank.output_scores"], attributes["gen_ai.response.id"]) == ((0.9, 0.25), "rr-1")
