import asyncio
import json
import time
from unittest.mock import ANY

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.caches import InMemoryCache
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import FakeStreamingListLLM
from langchain_core.language_models.llms import LLM
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, SystemMessage, ToolMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.outputs import GenerationChunk
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_openai import OpenAIEmbeddings

import spanloom
from spanloom.integrations.langchain.replies import Reply
from spanloom.runtime import merging
from tests.support import langchain as lc
from tests.support import openai_replies as replies
from tests.support.http import STALL, Script, sse_reply
from tests.support.modes import collect_garbage, done, read_one
from tests.support.telemetry import PRICED, TIMED

LOCAL = {
    "app.cost_partial": True,
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "local",
    "gen_ai.request.model": "local-7b",
    "gen_ai.request.temperature": 0.5,
    "gen_ai.response.model": "local-7b-q4",
    "gen_ai.response.finish_reasons": ("stop",),
    "gen_ai.usage.input_tokens": 12,
    "gen_ai.usage.output_tokens": 3,
    "gen_ai.usage.cache_read.input_tokens": 8,
}
STREAMED = {"gen_ai.request.stream": True, **TIMED}
AT_ONCE = {"wait_exponential_jitter": False}


def said(role, text, **members):
    return {"role": role, "parts": [{"type": "text", "content": text}], **members}


@pytest.mark.parametrize("method", lc.METHODS)
async def test_model_and_its_client_are_one_span(telemetry, method):
    telemetry.instrument()
    await lc.run(lc.chat_model(), method, "Weather?", {"metadata": {"thread_id": "t"}})
    assert telemetry.attributes() == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.conversation.id": "t",
        "gen_ai.request.model": replies.MODEL,
        "server.address": "llm.test",
        "server.port": 80,
        "openai.api.type": "chat_completions",
        "gen_ai.response.id": "chatcmpl-1",
        "gen_ai.response.model": replies.SERVED_MODEL,
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 23,
        "gen_ai.usage.output_tokens": 7,
        **PRICED,
        **(STREAMED if "stream" in method else {}),
    }


@pytest.mark.parametrize("method", lc.METHODS)
async def test_model_with_no_client(telemetry, method):
    telemetry.instrument(capture_content=True)
    await lc.run(lc.ChatLocal(), method, [("system", "Be brief."), ("user", "Weather?")])
    attributes = telemetry.attributes()
    history = [said("system", "Be brief."), said("user", "Weather?")]
    assert json.loads(attributes.pop("gen_ai.input.messages")) == history
    answer = said("assistant", "Sunny today.", finish_reason="stop")
    assert json.loads(attributes.pop("gen_ai.output.messages")) == [answer]
    assert attributes == LOCAL | {"gen_ai.prompt.version": ANY} | (STREAMED if "stream" in method else {})


async def test_model_that_streams_to_callbacks_is_timed(telemetry, is_async):
    telemetry.instrument()
    await lc.invoke(lc.ChatLocal(), is_async, "Weather?", stream=True)
    assert telemetry.attributes() == LOCAL | STREAMED


@pytest.mark.parametrize("method", ["stream", "astream"])
async def test_model_that_cannot_stream_is_one_span(telemetry, method):
    telemetry.instrument()
    await lc.run(lc.ChatLocal(disable_streaming=True), method, "Weather?")
    assert telemetry.attributes() == LOCAL


@pytest.mark.skipif(not hasattr(lc.ChatLocal, "_iter_v2_events"), reason="needs event streams")
@pytest.mark.filterwarnings("ignore:.*(beta|deprecated)")
@pytest.mark.parametrize("model", [lc.ChatLocal, lc.chat_model])
async def test_event_stream(telemetry, is_async, model):
    telemetry.instrument()
    if is_async:
        await (await model().astream_events("Weather?", version="v3"))
    else:
        assert model().stream_events("Weather?", version="v3").output
    await collect_garbage(1)
    attributes = telemetry.attributes()
    assert attributes["gen_ai.usage.input_tokens"] in (12, 23)
    assert "spanloom.ended_early" not in attributes


@pytest.mark.parametrize("method", lc.METHODS)
async def test_untraced_client_gives_the_same_content(telemetry, method):
    call = replies.tool_call("call_1", "weather", city="Oslo")
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    tool = {"type": "function", "function": {"name": "weather", "description": "Look.", "parameters": schema}}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}
    history = [
        SystemMessage("Be brief."),
        HumanMessage([{"type": "text", "text": "Here?"}, image]),
        AIMessage("", tool_calls=[{"id": "call_0", "name": "weather", "args": {"city": "Rome"}}]),
        ToolMessage("Rain.", tool_call_id="call_0"),
    ]
    model = lc.chat_model(replies.chat(tool_calls=[call, call | {"id": "call_2"}])).bind_tools([tool])
    telemetry.instrument(capture_content=True)
    await lc.run(model, method, history)
    spanloom.OpenAIInstrumentor().uninstrument()
    await lc.run(model, method, history)
    from_wire, from_langchain = (span.attributes for span in telemetry.spans)
    for key in ("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.definitions"):
        assert json.loads(from_langchain[key]) == json.loads(from_wire[key])
    for key in ("gen_ai.usage.input_tokens", "app.tool_calls_requested", "app.cost_usd"):
        assert from_langchain[key] == from_wire[key]


@given(st.lists(st.text(min_size=1), min_size=1), st.integers(1, 9))
def test_chunks_fold_to_the_whole_reply(words, size):
    arguments = json.dumps({"words": words})
    chunks = [AIMessageChunk(word) for word in words]
    for start in range(0, len(arguments), size):
        opening = {"id": "c", "name": "note"} if not start else {}
        piece = {"index": 0, "args": arguments[start : start + size], **opening}
        chunks.append(AIMessageChunk("", tool_call_chunks=[piece]))
    whole = AIMessage("".join(words), tool_calls=[{"id": "c", "name": "note", "args": {"words": words}}])
    assert Reply(chunks).message("stop") == Reply([whole]).message("stop")


class Completer(LLM):
    model_name: str = "completer"

    @property
    def _llm_type(self):
        return "completer"

    def _call(self, prompt, stop=None, run_manager=None, **options):
        return "Sunny."

    def _stream(self, prompt, stop=None, run_manager=None, **options):
        yield from (GenerationChunk(text=text) for text in ("Sun", "ny."))


@pytest.mark.parametrize("method", lc.METHODS)
async def test_completion_model(telemetry, method):
    telemetry.instrument(capture_content=True)
    await lc.run(Completer(), method, "Weather?")
    attributes = telemetry.attributes("text_completion completer")
    assert json.loads(attributes["gen_ai.input.messages"]) == [said("user", "Weather?")]
    assert json.loads(attributes["gen_ai.output.messages"]) == [
        said("assistant", "Sunny.", finish_reason="stop")
    ]


async def test_completion_model_with_its_own_stream_method(telemetry):
    telemetry.instrument()
    assert "".join(FakeStreamingListLLM(responses=["Sunny."]).stream("Weather?")) == "Sunny."
    assert telemetry.tree() == ["text_completion"]


async def test_cache_hit_is_not_billed(telemetry, is_async):
    telemetry.instrument()
    model = lc.chat_model(cache=InMemoryCache())
    await lc.invoke(model | StrOutputParser() | (lambda _: "Weather?") | model, is_async, "Weather?")
    root, _, hit = (span.attributes for span in telemetry.spans)
    assert (root["gen_ai.usage.input_tokens"], root["app.llm_calls"]) == (23, 1)
    assert hit["spanloom.cache_hit"]
    assert not [key for key in hit if "usage" in key or "cost" in key]


@pytest.mark.parametrize("model", [lc.ChatLocal, lc.chat_model])
async def test_abandoned_stream_keeps_what_arrived(telemetry, is_async, model):
    telemetry.instrument(capture_content=True)
    stream = model().astream("Weather?") if is_async else model().stream("Weather?")
    await read_one(stream)
    with telemetry.tracer.start_as_current_span("between"):
        pass
    await done(stream.aclose() if is_async else stream.close())
    await collect_garbage(1)
    assert [line.split()[0] for line in telemetry.tree()] == ["chat", "between"]
    span = telemetry.one("chat")
    assert (span.status.is_ok, span.attributes["spanloom.ended_early"]) == (True, "abandoned")
    assert "gen_ai.output.messages" in span.attributes


async def test_cancelled_chain(telemetry):
    telemetry.instrument()
    script = Script(sse_reply([*replies.chunks(replies.completion())[:2], STALL]))
    task = asyncio.create_task(lc.run(lc.chat_model(script) | StrOutputParser(), "astream", "Weather?"))
    await asyncio.wait_for(script.stalled.wait(), 30)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await collect_garbage(1)
    assert telemetry.tree() == ["invoke_workflow", f"  {lc.CHAT}"]
    assert [span.attributes["spanloom.ended_early"] for span in telemetry.spans] == ["cancelled"] * 2


async def test_embedding_batches_are_one_span(telemetry, is_async):
    telemetry.instrument()
    options = {"model": "text-embedding-3-small", "chunk_size": 2, "check_embedding_ctx_length": False}
    model = OpenAIEmbeddings(**lc.connection(replies.embeddings()), **options)
    await done((model.aembed_documents if is_async else model.embed_documents)(["a", "b", "c"]))
    attributes = telemetry.attributes("embeddings text-embedding-3-small")
    assert (attributes["gen_ai.usage.input_tokens"], attributes["spanloom.input_count"]) == (15, 3)


def test_embedding_batches_that_end_on_several_threads_all_count(telemetry, monkeypatch):
    client = replies.client(Script(replies.embeddings()), False)

    class Parallel(Embeddings):
        def embed_query(self, text):
            return []

        def embed_documents(self, texts):
            with ContextThreadPoolExecutor(len(texts)) as pool:
                list(pool.map(lambda text: client.embeddings.create(model="m", input=[text]), texts))
            return []

    class Dawdling(tuple):
        """Lets another thread in while one is adding up."""

        def __iter__(self):
            for name in super().__iter__():
                yield name
                time.sleep(0.005)

    monkeypatch.setattr(merging, "_SUMMED_OVER_BATCHES", Dawdling(merging._SUMMED_OVER_BATCHES))
    telemetry.instrument()
    Parallel().embed_documents(list("abcdef"))
    assert telemetry.attributes()["spanloom.input_count"] == 6


def prompt_of(span):
    return span.attributes.get("gen_ai.prompt.name"), span.attributes.get("gen_ai.prompt.version")


@pytest.mark.parametrize("method", [*lc.METHODS, "batch"])
@pytest.mark.parametrize("make", [PromptTemplate.from_template, ChatPromptTemplate.from_template])
async def test_prompt_version_follows_the_template_and_not_its_values(telemetry, method, make):
    telemetry.instrument()
    for text, city in [("Weather in {city}?", "Oslo"), ("Weather in {city}?", "Rome"), ("{city}?", "Oslo")]:
        value = {"city": city}
        await lc.run(make(text) | lc.ChatLocal(), method, [value] if method == "batch" else value)
    first, second, third = (prompt_of(span)[1] for span in telemetry.named("chat"))
    assert first == second != third
    assert None not in (first, third)


def test_prompt_is_named_only_on_the_call_that_it_fed(telemetry):
    telemetry.instrument()
    metadata = {"lc_hub_repo": "forecast", "lc_hub_commit_hash": "9f2c"}
    messages = ChatPromptTemplate(["Weather in {city}?"], metadata=metadata).format_messages(city="Oslo")
    model = lc.chat_model()
    model.invoke(messages)
    model.invoke([*messages, HumanMessage("And tomorrow?")])
    model.invoke("Weather?", {"metadata": {"prompt_name": "short", "prompt_version": 4}})
    assert list(map(prompt_of, telemetry.spans)) == [("forecast", "9f2c"), (None, None), ("short", "4")]


def attempts(telemetry):
    spans = telemetry.named("attempt")
    assert len({span.attributes["app.operation_id"] for span in spans}) == 1
    return [span.attributes.get("error.type") for span in spans]


async def test_retried_model_is_one_operation(telemetry, is_async):
    telemetry.instrument()
    model = lc.chat_model(replies.refusal(429), replies.refusal(500), replies.chat())
    await lc.invoke(model.bind(seed=1).with_retry(**AT_ONCE), is_async, "Weather?")
    assert telemetry.tree() == [lc.CHAT, "  attempt 1", "  attempt 2", "  attempt 3"]
    first, second, third = attempts(telemetry)
    assert ("RateLimit" in first, second in (first, None), third) == (True, False, None)
    span = telemetry.one("chat")
    assert span.status.is_ok
    assert (span.attributes["app.retry_count"], span.attributes["gen_ai.usage.input_tokens"]) == (2, 23)


async def test_retries_of_client_and_langchain_are_counted_together(telemetry, is_async):
    telemetry.instrument()
    model = lc.chat_model(replies.refusal(429), max_retries=1).with_retry(stop_after_attempt=2, **AT_ONCE)
    with pytest.raises(openai.RateLimitError):
        await lc.invoke(model, is_async, "Weather?")
    assert telemetry.tree() == [lc.CHAT, *(f"  attempt {number}" for number in (1, 2, 3, 4))]
    assert all(attempts(telemetry))
    assert not telemetry.one("chat").status.is_ok


@pytest.mark.parametrize("is_outermost", [True, False])
async def test_retried_chain_bills_each_request(telemetry, is_async, is_outermost):
    telemetry.instrument()
    chain = (lc.chat_model(replies.chat("no"), replies.chat("{}")) | JsonOutputParser()).with_retry(**AT_ONCE)
    await lc.invoke(chain if is_outermost else chain | str, is_async, "Weather?")
    assert attempts(telemetry) == ["langchain_core.exceptions.OutputParserException", None]
    assert len(telemetry.named("execute_step retry")) == (not is_outermost)
    root = telemetry.attributes("invoke_workflow")
    assert (root["gen_ai.usage.input_tokens"], root["app.outcome"]) == (46, "success")


def test_retry_that_was_not_needed_leaves_no_trace(telemetry):
    telemetry.instrument()
    (lc.chat_model().with_retry() | RunnableLambda(str).with_retry()).invoke("Weather?")
    assert telemetry.tree() == ["invoke_workflow", f"  {lc.CHAT}"]


@pytest.mark.parametrize("method", [*lc.METHODS, "batch", "abatch"])
async def test_fallback_is_marked(telemetry, method):
    telemetry.instrument()
    model = lc.chat_model(replies.refusal(500)).with_fallbacks([lc.ChatLocal()])
    await lc.run(model, method, ["Weather?"])
    assert telemetry.tree() == ["invoke_workflow", f"  {lc.CHAT}", "  chat local-7b"]
    root, first, second = (span.attributes for span in telemetry.spans)
    assert (first.get("app.fallback_used"), first["error.type"]) == (None, ANY)
    assert second["app.fallback_used"] is True
    assert (root["app.outcome"], root["app.keep_reasons"]) == ("success", ("error", "fallback"))


@pytest.mark.parametrize(("status", "is_used"), [(500, True), (200, None)])
def test_canned_fallback_marks_the_chain(telemetry, status, is_used):
    telemetry.instrument()
    answer = replies.chat() if status == 200 else replies.refusal(status)
    lc.chat_model(answer).with_fallbacks([RunnableLambda(lambda _: "Sorry.")]).invoke("Weather?")
    assert telemetry.attributes("invoke_workflow").get("app.fallback_used") is is_used


async def test_retry_and_fallback_middleware(telemetry, is_async):
    middleware = pytest.importorskip("langchain.agents.middleware")
    telemetry.instrument()
    layers = [
        middleware.ModelFallbackMiddleware(lc.ChatLocal()),
        middleware.ModelRetryMiddleware(max_retries=1, initial_delay=0, on_failure="error"),
    ]
    await lc.invoke(
        lc.agent(lc.chat_model(replies.refusal(500)), [], middleware=layers), is_async, lc.QUESTION
    )
    tries = ["    attempt 1", "    attempt 2"]
    assert telemetry.tree() == ["invoke_agent helper", f"  {lc.CHAT}", *tries, "  chat local-7b"]
    assert [span.attributes.get("app.fallback_used") for span in telemetry.named("chat")] == [None, True]


@pytest.mark.parametrize("method", lc.METHODS)
async def test_anthropic_gives_the_same_facts_with_or_without_its_client_traced(telemetry, method):
    partner = pytest.importorskip("langchain_anthropic")
    from tests.support import anthropic_replies

    blocks = [
        {"type": "text", "text": "Looking."},
        anthropic_replies.tool_use("toolu_1", "weather", city="Oslo"),
    ]
    script = Script(anthropic_replies.messages(content=blocks))
    model = partner.ChatAnthropic(model=anthropic_replies.MODEL, api_key="test-key", max_tokens=64)
    vars(model).update(
        _client=anthropic_replies.client(script), _async_client=anthropic_replies.client(script, True)
    )
    telemetry.instrument(capture_content=True)
    await lc.run(model, method, "Weather?")
    spanloom.AnthropicInstrumentor().uninstrument()
    await lc.run(model, method, "Weather?")
    from_wire, from_langchain = (span.attributes for span in telemetry.spans)
    for key in ("gen_ai.input.messages", "gen_ai.output.messages"):
        assert json.loads(from_langchain[key]) == json.loads(from_wire[key])
    facts = ["gen_ai.provider.name", "gen_ai.usage.output_tokens", "gen_ai.response.finish_reasons"]
    if "stream" not in method:  # LangChain ignores the usage at the start of a stream.
        facts += ["gen_ai.usage.input_tokens", "app.cost_usd"]
    assert [from_langchain.get(key) for key in facts] == [from_wire[key] for key in facts]
