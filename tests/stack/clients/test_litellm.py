"""LiteLLM on the routes that use a client, that use httpx alone, and that use neither."""

import contextlib
import inspect
from unittest.mock import ANY

import litellm
import pytest

import spanloom
from tests.support import anthropic_replies, google_replies
from tests.support import openai_replies as replies
from tests.support.bedrock_clients import tokens
from tests.support.http import json_reply, sse_reply
from tests.support.live_models import (
    ANSWER,
    DROP,
    MESSAGES,
    QUESTION,
    Client,
    Contract,
    ConverseFormat,
    OllamaFormat,
    both_ways,
    said,
)
from tests.support.modes import done, read_all

litellm.suppress_debug_info = True
CLAUDE = "claude-sonnet-4-5"


class OpenAI(Client):
    route, retries = "openai", True

    @contextlib.asynccontextmanager
    async def opened(self, url, retries):
        send = litellm.acompletion if self.is_async else litellm.completion
        options = {"api_base": url, "api_key": "unused", "num_retries": retries, "max_retries": 0}
        yield lambda stream: send(f"{self.route}/{self.model}", MESSAGES, stream=stream, **options)

    def comparable(self, result):
        """LiteLLM makes up ids and times."""
        return [(type(each), each.choices) for each in (result if type(result) is list else [result])]


class Vllm(OpenAI):
    route, provider, model, is_priced = "hosted_vllm", "hosted_vllm", "small", False


class Anthropic(OpenAI):
    route, provider, model = "anthropic", "anthropic", CLAUDE
    particular = {"gen_ai.response.id": ANY, "gen_ai.request.max_tokens": ANY}  # noqa: RUF012

    def whole(self):
        return anthropic_replies.message(ANSWER) | {"model": CLAUDE}

    def events(self):
        return anthropic_replies.events(self.whole())

    def streamed(self, events, is_whole=False):
        return sse_reply(events)


class Gemini(Anthropic):
    route, provider, model = "gemini", "gcp.gemini", google_replies.MODEL

    def whole(self):
        return google_replies.content(ANSWER)

    def events(self):
        return google_replies.chunks(self.whole())


class Bedrock(ConverseFormat, OpenAI):
    route = "bedrock/converse"


class Ollama(OllamaFormat, OpenAI):
    route = "ollama_chat"


ROUTES = [kind(is_async) for kind in (OpenAI, Vllm, Anthropic, Bedrock, Ollama) for is_async in (False, True)]


@pytest.mark.parametrize("client", ROUTES, ids=repr)
class TestRoutes(Contract):
    pass


async def answer(result, stream):
    if inspect.isasyncgen(result):
        return await read_all(result)
    if not inspect.isawaitable(result):
        return list(result) if stream else result
    return await read_all(await result) if stream else await result


@both_ways
async def test_gemini_which_sends_a_stream_only_when_it_is_read(telemetry, server, stream, is_async):
    telemetry.instrument()
    client = Gemini(is_async)
    server.replies = [client.reply(stream)]
    await client.ask(server, stream)
    assert telemetry.tree() == [f"generate_content {client.model}"] and tokens(telemetry.one()) == (23, 7)


@both_ways
async def test_a_route_that_sends_nothing_we_know(telemetry, stream, is_async):
    telemetry.instrument(capture_content=True)
    send = litellm.acompletion if is_async else litellm.completion
    options = {"mock_response": ANSWER, "stream": stream, "metadata": {"session_id": "s-7"}}
    await answer(send("anthropic/" + CLAUDE, MESSAGES, **options), stream)
    span = telemetry.one(f"chat {CLAUDE}")
    assert (said(span), span.attributes["gen_ai.provider.name"]) == (ANSWER, "anthropic")
    assert (
        span.attributes["gen_ai.conversation.id"] == "s-7"
        and QUESTION in span.attributes["gen_ai.input.messages"]
    )
    assert span.attributes["app.cost_partial"] if stream else span.attributes["app.cost_usd"]


@both_ways
async def test_responses_and_messages(telemetry, server, stream, is_async):
    telemetry.instrument(capture_content=True)
    options = {"api_base": server.url, "api_key": "unused", "stream": stream}
    server.replies = [replies.responses(ANSWER), Anthropic().reply(stream)]
    await answer(
        (litellm.aresponses if is_async else litellm.responses)(
            QUESTION, "openai/" + replies.MODEL, **options
        ),
        stream,
    )
    send = litellm.anthropic.messages.acreate  # It has no sync form.
    await answer(send(model="anthropic/" + CLAUDE, messages=MESSAGES, max_tokens=9, **options), stream)
    assert telemetry.tree() == [f"chat {replies.MODEL}", f"chat {CLAUDE}"]
    for span in telemetry.spans:
        assert (tokens(span), said(span)) == ((23, 7), ANSWER)
        assert span.attributes["app.cost_usd"] and not span.attributes.keys() & {
            "app.cost_partial",
            "spanloom.ended_early",
        }


async def test_embeddings_and_rerank(telemetry, server, is_async):
    telemetry.instrument()
    options, prefix = {"api_base": server.url, "api_key": "unused"}, "a" * is_async
    ranked = {
        "id": "r1",
        "results": [{"index": 1, "relevance_score": 0.5}],
        "meta": {"billed_units": {"search_units": 1}},
    }
    titan = json_reply({"embedding": [0.5], "inputTextTokenCount": 5})
    server.replies = [replies.embeddings(), titan, json_reply(ranked)]
    for model in ("voyage/voyage-3", "bedrock/amazon.titan-embed-text-v2:0"):
        await done(getattr(litellm, prefix + "embedding")(model, [QUESTION], **options))
    await done(getattr(litellm, prefix + "rerank")("cohere/rerank-v3.5", QUESTION, ["a", "b"], **options))
    assert [
        (span.name, span.attributes["gen_ai.provider.name"], tokens(span)[0]) for span in telemetry.spans
    ] == [
        ("embeddings voyage-3", "voyageai", 5),
        ("embeddings amazon.titan-embed-text-v2:0", "aws.bedrock", 5),
        ("rerank rerank-v3.5", "cohere", None),
    ]
    assert telemetry.attributes("rerank")["app.cost_partial"] and b"MARKER" not in telemetry.otlp_bytes()


@both_ways
def test_a_cached_reply_is_not_billed(telemetry, server, stream, monkeypatch):
    telemetry.instrument()
    monkeypatch.setattr(litellm, "cache", litellm.Cache())
    server.replies = [replies.chat()]
    options = {"api_base": server.url, "api_key": "unused"}
    with spanloom.turn("assistant"):
        litellm.completion(replies.MODEL, MESSAGES, **options)
        litellm.cache.get_cache_key = lambda **_: next(iter(litellm.cache.cache.cache_dict))
        list(litellm.completion(replies.MODEL, MESSAGES, stream=stream, **options))
    assert [tokens(span)[0] for span in telemetry.spans] == [23, 23, None]
    assert len(server.requests) == 1 and "app.cost_partial" not in telemetry.attributes("invoke")


def router(url, **options):
    place = {"api_base": url, "api_key": "unused"}
    models = {"main": "openai/" + replies.MODEL, "spare": "anthropic/" + CLAUDE}
    listed = [
        {"model_name": name, "litellm_params": place | {"model": model}} for name, model in models.items()
    ]
    return litellm.Router(listed, fallbacks=[{"main": ["spare"]}], **options)


def assert_fell_back(telemetry, failures):
    attempts = [f"    attempt {n + 1}" for n in range(failures + 1)]
    assert telemetry.tree() == ["invoke_agent assistant", f"  chat {CLAUDE}", *attempts]
    assert [span.status.is_ok for span in telemetry.named("attempt")] == [*[False] * failures, True]
    assert telemetry.one("chat").status.is_ok
    turn, call = telemetry.attributes("invoke"), telemetry.attributes("chat")
    assert (call["gen_ai.provider.name"], call["app.fallback_used"]) == ("anthropic", True)
    assert (turn["gen_ai.usage.input_tokens"], turn["app.cost_usd"]) == (23, call["app.cost_usd"])
    assert b"MARKER" not in telemetry.otlp_bytes()


@both_ways
@pytest.mark.parametrize("retries", [0, 1])
async def test_router_falls_back(telemetry, server, stream, is_async, retries):
    telemetry.instrument()
    server.replies = [*[replies.refusal(500, QUESTION)] * (retries + 1), Anthropic().reply(stream)]
    routed = router(server.url, num_retries=retries)
    with spanloom.turn("assistant"):
        await answer(
            (routed.acompletion if is_async else routed.completion)("main", MESSAGES, stream=stream), stream
        )
    assert_fell_back(telemetry, retries + 1)


async def test_router_falls_back_after_the_stream_began(telemetry, server, is_async):
    telemetry.instrument()
    server.replies = [sse_reply([b": wait\n\n", DROP]), Anthropic().reply(True)]
    routed = router(server.url, num_retries=0)
    with spanloom.turn("assistant"):
        await answer(
            (routed.acompletion if is_async else routed.completion)("main", MESSAGES, stream=True), True
        )
    assert_fell_back(telemetry, 1)


async def test_fallbacks_without_a_router(telemetry, server, is_async):
    telemetry.instrument()
    server.replies = [replies.refusal(500), Anthropic().reply(False)]
    options = {"api_base": server.url, "api_key": "unused", "max_retries": 0}
    spare = [{"model": "anthropic/" + CLAUDE, **options}]
    with spanloom.turn("assistant"):
        send = litellm.acompletion if is_async else litellm.completion
        await done(send("openai/" + replies.MODEL, MESSAGES, fallbacks=spare, **options))
    assert_fell_back(telemetry, 1)


@both_ways
async def test_router_beneath_langchain(telemetry, server, stream, is_async):
    from langchain_litellm import ChatLiteLLMRouter

    telemetry.instrument()
    server.replies = [replies.refusal(500), Anthropic().reply(stream)]
    model = ChatLiteLLMRouter(router=router(server.url, num_retries=0), model_name="main")
    with spanloom.turn("assistant"):
        await answer(getattr(model, "a" * is_async + ("stream" if stream else "invoke"))(QUESTION), stream)
    assert_fell_back(telemetry, 1)


@both_ways
async def test_beneath_the_agents_sdk(telemetry, server, stream):
    import agents
    from agents.extensions.models.litellm_model import LitellmModel

    agents.set_trace_processors([])
    telemetry.instrument()
    server.replies = [Anthropic().reply(stream)]
    agent = agents.Agent("helper", model=LitellmModel("anthropic/" + CLAUDE, server.url, "unused"))
    await (
        read_all(agents.Runner.run_streamed(agent, QUESTION).stream_events())
        if stream
        else agents.Runner.run(agent, QUESTION)
    )
    assert [tokens(span) for span in telemetry.spans if span.parent is None] == [(23, 7)]
    assert tokens(telemetry.one("chat")) == (23, 7), telemetry.attributes("chat")
    assert telemetry.attributes("chat")["gen_ai.provider.name"] == "anthropic"
