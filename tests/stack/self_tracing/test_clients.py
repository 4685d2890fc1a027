"""LiteLLM and Mistral's client write spans of their own only if the application says so."""

import asyncio
import time

import pytest
from opentelemetry import trace

import spanloom
from spanloom_conventions import read
from tests.stack.self_tracing.frameworks import ADK
from tests.stack.self_tracing.script import ANSWER, INSTRUCTIONS, QUESTION, USER
from tests.support import anthropic_replies, bedrock_replies
from tests.support import openai_replies as replies
from tests.support.http import json_reply

MESSAGES = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": QUESTION}]


@pytest.fixture
def litellm(telemetry, monkeypatch):
    import litellm
    from litellm.integrations.opentelemetry import OpenTelemetry

    class Counting(OpenTelemetry):
        """LiteLLM writes its spans after the call has returned."""

        def _handle_success(self, *arguments):
            super()._handle_success(*arguments)
            litellm.written.append(True)

        def _handle_failure(self, *arguments):
            super()._handle_failure(*arguments)
            litellm.written.append(False)

    monkeypatch.setattr(litellm, "written", [], raising=False)
    litellm.callbacks = [Counting(tracer_provider=telemetry.provider)]
    yield litellm
    litellm.logging_callback_manager._reset_all_callbacks()


async def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)


def billed(telemetry):
    """The name and input tokens of each span that has any."""
    usage = [(span.name, getattr(read(span.attributes), "input_tokens", None)) for span in telemetry.spans]
    return [pair for pair in usage if pair[1]]


@pytest.mark.parametrize("convention", ["genai", "openinference"])
@pytest.mark.parametrize("stream", [False, True])
async def test_litellm_over_a_traced_client(telemetry, litellm, model, is_async, stream, convention):
    telemetry.instrument(convention=convention)
    request = {"api_base": model.url, "api_key": "unused", "user": USER, "stream": stream}
    request |= {"stream_options": {"include_usage": True}} if stream else {}
    with spanloom.turn("assistant"):
        if is_async:
            reply = await litellm.acompletion(f"openai/{replies.MODEL}", MESSAGES, **request)
            _ = [chunk async for chunk in reply] if stream else reply
        else:
            list(litellm.completion(f"openai/{replies.MODEL}", MESSAGES, **request))
        await until(lambda: litellm.written)
    assert telemetry.tree() == ["invoke_agent assistant", f"  chat {replies.MODEL}"]
    assert billed(telemetry) == [("invoke_agent assistant", 23), (f"chat {replies.MODEL}", 23)]
    assert b"MARKER" not in telemetry.otlp_bytes()


@pytest.mark.parametrize("fails", [False, True])
async def test_litellm_outside_any_turn(telemetry, litellm, model, fails):
    telemetry.instrument()
    if fails:
        model.reply = lambda body: replies.refusal(400, QUESTION)
    try:
        litellm.completion(f"openai/{replies.MODEL}", MESSAGES, api_base=model.url, api_key="unused")
    except litellm.BadRequestError:
        assert fails
    await until(lambda: litellm.written)
    assert telemetry.tree() == [f"chat {replies.MODEL}"]
    assert b"MARKER" not in telemetry.otlp_bytes()


async def test_litellm_embeddings(telemetry, litellm, model):
    telemetry.instrument()
    model.reply = replies.embeddings()
    await litellm.aembedding(
        "openai/text-embedding-3-small", [QUESTION], api_base=model.url, api_key="unused"
    )
    await until(lambda: litellm.written)
    assert billed(telemetry) == [("embeddings text-embedding-3-small", 5)] and len(telemetry.spans) == 1


async def test_litellm_on_a_route_with_no_client_library(telemetry, litellm, model):
    telemetry.instrument()
    model.reply = anthropic_replies.messages(ANSWER)
    with spanloom.turn("assistant"):
        litellm.completion("anthropic/claude-sonnet-4-5", MESSAGES, api_base=model.url, api_key="unused")
        await until(lambda: litellm.written)
    (_, total), (name, tokens) = billed(telemetry)
    assert (name, total) == ("chat claude-sonnet-4-5", tokens)
    assert (
        telemetry.attributes("chat")["app.cost_usd"] == telemetry.attributes("invoke_agent")["app.cost_usd"]
    )
    assert b"MARKER" not in telemetry.otlp_bytes()


async def test_litellm_beneath_a_framework(telemetry, litellm, model):
    telemetry.instrument()
    await ADK(model.url).run()
    await until(lambda: len(litellm.written) == 2)
    assert [tokens for _, tokens in billed(telemetry)] == [46, 23, 23]
    assert len(telemetry.tree()) == 7


@pytest.mark.parametrize("convention", ["genai", "openinference"])
@pytest.mark.parametrize("mode", ["sync", "async", "streamed", "abandoned", "failed"])
async def test_mistral(telemetry, model, monkeypatch, mode, convention):
    from mistralai.client import Mistral, errors

    monkeypatch.setattr(trace, "get_tracer_provider", lambda: telemetry.provider)
    monkeypatch.setenv("MISTRAL_SDK_TELEMETRY", "global")
    model.reply = replies.chat(ANSWER, model="mistral-small-latest")
    telemetry.instrument(convention=convention)
    chat = Mistral(api_key="unused", server_url=model.url.removesuffix("/v1")).chat
    request = {"model": "mistral-small-latest", "messages": MESSAGES}
    with spanloom.turn("assistant"):
        if mode == "async":
            await chat.complete_async(**request)
        elif mode == "sync":
            chat.complete(**request)
        elif mode == "failed":
            refusal = {"object": "error", "type": "invalid_request_error", "message": QUESTION}
            model.reply = lambda body: json_reply(refusal, 400)
            with pytest.raises(errors.SDKError):
                chat.complete(**request)
        else:
            with chat.stream(**request) as events:
                next(events) if mode == "abandoned" else list(events)
    assert telemetry.tree() == ["invoke_agent assistant", "  chat mistral-small-latest"]
    turn, call = (read(span.attributes) for span in telemetry.spans)
    assert (call.provider, turn.llm_calls, bool(call.error_type)) == ("mistral", 1, mode == "failed")
    if mode not in ("abandoned", "failed"):
        assert (turn.input_tokens, call.input_tokens, turn.cost_usd > 0) == (23, 23, True)
    assert b"MARKER" not in telemetry.otlp_bytes()


@pytest.mark.parametrize("stream", [False, True])
def test_bedrock_beneath_strands(telemetry, model, monkeypatch, stream):
    from strands import Agent
    from strands.models import BedrockModel

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "unused")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    whole = bedrock_replies.message(ANSWER)
    model.reply = lambda _: (
        bedrock_replies.streamed(bedrock_replies.events(whole)) if stream else json_reply(whole)
    )
    telemetry.instrument()
    place = {"endpoint_url": model.url, "region_name": "us-east-1"}
    Agent(BedrockModel(model_id=bedrock_replies.MODEL, streaming=stream, **place), callback_handler=None)(
        QUESTION
    )
    assert [tokens for _, tokens in billed(telemetry)] == [23, 23]
    assert telemetry.attributes(f"chat {bedrock_replies.MODEL}")["gen_ai.provider.name"] == "aws.bedrock"
    assert b"MARKER" not in telemetry.otlp_bytes()
