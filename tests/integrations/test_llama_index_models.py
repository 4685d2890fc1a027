import asyncio
import copy
import inspect
import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from llama_index.core import PromptTemplate
from llama_index.core.base.llms import types
from llama_index.core.llms import ChatMessage, CustomLLM
from llama_index.core.types import PydanticProgramMode
from opentelemetry import trace
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from pydantic import BaseModel

import spanloom
from spanloom.formats import any_provider
from spanloom.integrations.llama_index import content
from spanloom.kinds.fingerprints import fingerprint
from spanloom_conventions.model.records import Inference
from tests.support import openai_replies as replies
from tests.support.http import STALL, Script, sse_reply
from tests.support.llama_index_parts import (
    LocalEmbedding,
    LocalModel,
    call,
    endings,
    openai_embedding,
    openai_model,
)
from tests.support.modes import collect_garbage, done, read_all, read_one
from tests.support.telemetry import PRICED, TIMED

METHODS = ["chat", "stream_chat", "complete", "stream_complete"]
QUESTION = [{"role": "user", "parts": [{"type": "text", "content": "Weather?"}]}]
ANSWER = [{"role": "assistant", "parts": [{"type": "text", "content": "Sunny."}], "finish_reason": "stop"}]


async def ask(llm, method, is_async):
    request = [ChatMessage(role="user", content="Weather?")] if "chat" in method else "Weather?"
    result = await call(llm, method, is_async, request)
    return (await read_all(result))[-1] if "stream" in method else result


def without_messages(attributes):
    assert json.loads(attributes.pop("gen_ai.input.messages")) == QUESTION
    assert json.loads(attributes.pop("gen_ai.output.messages")) == ANSWER
    return attributes


@pytest.mark.parametrize("method", METHODS)
async def test_model_without_an_sdk_is_one_span(telemetry, is_async, method):
    telemetry.instrument(capture_content=True)
    assert "Sunny." in str(await ask(LocalModel(), method, is_async))
    streamed = {"gen_ai.request.stream": True, **TIMED}
    assert without_messages(telemetry.attributes()) == {
        "gen_ai.operation.name": "chat" if "chat" in method else "text_completion",
        "gen_ai.request.model": "local",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.usage.input_tokens": 23,
        "gen_ai.usage.output_tokens": 7,
        "app.cost_partial": True,
        **(streamed if "stream" in method else {}),
    }


@pytest.mark.parametrize("method", METHODS)
async def test_sdk_fills_in_the_one_span(telemetry, is_async, method, monkeypatch):
    telemetry.instrument(capture_content=True)
    monkeypatch.delattr(content, "message")  # The messages must not be converted a second time.
    await ask(openai_model(Script(replies.chat())), method, is_async)
    assert telemetry.tree() == ["chat gpt-4o-mini"]
    assert without_messages(telemetry.attributes()) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": replies.MODEL,
        "gen_ai.request.temperature": 0.1,
        "gen_ai.response.id": "chatcmpl-1",
        "gen_ai.response.model": replies.SERVED_MODEL,
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 23,
        "gen_ai.usage.output_tokens": 7,
        "openai.api.type": "chat_completions",
        "server.address": "llm.test",
        "server.port": 80,
        **PRICED,
        **({"gen_ai.request.stream": True, **TIMED} if "stream" in method else {}),
    }


@pytest.mark.parametrize("method", ["chat", "stream_chat"])
async def test_untraced_sdk_gives_the_same_facts(telemetry, method):
    tool = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}
    script = Script(replies.chat(tool_calls=[replies.tool_call("call_1", "look", city="Oslo")]))
    history = [
        ChatMessage(role="system", content="Be brief."),
        ChatMessage(role="tool", content="12", additional_kwargs={"tool_call_id": "call_0"}),
    ]
    telemetry.instrument(capture_content=True)
    for _ in range(2):
        result = getattr(openai_model(script), method)(history, tools=[tool])
        list(result)
        if spanloom.OpenAIInstrumentor().is_instrumented_by_opentelemetry:
            spanloom.OpenAIInstrumentor().uninstrument()
    from_sdk, from_framework = (dict(span.attributes) for span in telemetry.spans)
    for attributes in (from_sdk, from_framework):
        for name in (*TIMED, "openai.api.type", "gen_ai.prompt.version"):
            attributes.pop(name, None)
    assert from_framework == from_sdk
    assert from_framework["app.tool_calls_requested"] == ("look",)


async def test_openinference(telemetry):
    telemetry.instrument(convention="openinference")
    await ask(LocalModel(), "chat", False)
    assert telemetry.attributes() == {
        "openinference.span.kind": "LLM",
        "llm.model_name": "local",
        "llm.request.model_name": "local",
        "llm.invocation_parameters": '{"temperature":0.5}',
        "llm.token_count.prompt": 23,
        "llm.token_count.completion": 7,
        "llm.token_count.total": 30,
        "app.cost_partial": True,
    }


async def test_subclass_made_later_that_calls_super_is_one_span(telemetry):
    telemetry.instrument()

    class Polite(LocalModel):
        def complete(self, prompt, formatted=False, **kwargs):
            return super().complete(f"Please: {prompt}", **kwargs)

    await ask(Polite(), "chat", False)
    assert telemetry.tree() == ["chat local"]


async def test_stream_is_current_only_while_it_is_read(telemetry, is_async):
    telemetry.instrument()
    llm = LocalModel(work=lambda: telemetry.tracer.start_span("inside").end())
    stream = await call(llm, "stream_complete", is_async, "Weather?")
    assert inspect.isasyncgen(stream) if is_async else inspect.isgenerator(stream)
    await read_one(stream)
    assert trace.get_current_span() is trace.INVALID_SPAN
    await read_all(stream)
    assert telemetry.tree() == ["text_completion local", "  inside", "  inside"]


@pytest.mark.parametrize("ending", ["unread", "dropped", "closed"])
@pytest.mark.parametrize("has_sdk", [False, True])
async def test_abandoned_stream(telemetry, is_async, ending, has_sdk):
    telemetry.instrument(capture_content=True)
    llm = openai_model(Script(replies.chat())) if has_sdk else LocalModel()
    stream = await call(llm, "stream_chat", is_async, [ChatMessage(content="Weather?")])
    while ending != "unread" and not (await read_one(stream)).delta:
        pass
    if ending == "closed":
        await done(stream.aclose() if is_async else stream.close())
    del stream
    await collect_garbage()
    assert list(endings(telemetry).values()) == ["abandoned"]
    assert ('"Sun"' in telemetry.attributes().get("gen_ai.output.messages", "")) == (ending != "unread")


async def test_cancelled_stream(telemetry):
    telemetry.instrument()
    script = Script(sse_reply([*replies.chunks(replies.completion())[:2], STALL]))
    task = asyncio.create_task(ask(openai_model(script), "stream_chat", True))
    await script.stalled.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert endings(telemetry) == {"chat gpt-4o-mini": "cancelled"}


@pytest.mark.parametrize("method", ["chat", "stream_chat"])
async def test_failure(telemetry, is_async, method):
    openai = pytest.importorskip("openai")
    telemetry.instrument()
    with pytest.raises(openai.BadRequestError):
        await ask(openai_model(Script(replies.refusal(400, "quoted-prompt"))), method, is_async)
    assert endings(telemetry) == {"chat gpt-4o-mini": "openai.BadRequestError"}
    assert b"quoted-prompt" not in telemetry.otlp_bytes()


async def test_each_call_has_the_version_of_its_own_template(telemetry):
    telemetry.instrument(capture_content=True)
    llm, first, second = LocalModel(), "Weather in {city}?", "News of {city}?"
    with spanloom.turn("assistant"):
        await asyncio.gather(*(llm.apredict(PromptTemplate(text), city="Oslo") for text in (first, second)))
        list(llm.stream(PromptTemplate(first), city="Rome"))
        llm.complete("No template.")
    versions = [span.attributes.get("gen_ai.prompt.version") for span in telemetry.named("text_completion")]
    assert versions == [fingerprint(first), fingerprint(second), fingerprint(first), None]


async def test_structured_model_is_one_span_and_its_messages_are_no_template(telemetry, is_async):
    class Forecast(BaseModel):
        sky: str

    telemetry.instrument()
    script = Script(
        lambda body: replies.chat(
            '{"sky": "blue"}', body.get("tools") and [replies.tool_call("call_1", "Forecast", sky="blue")]
        )(body)
    )
    llm = openai_model(script)
    llm.pydantic_program_mode = PydanticProgramMode.FUNCTION
    reply = await ask(llm.as_structured_llm(Forecast), "chat", is_async)
    assert reply.raw == Forecast(sky="blue")
    assert telemetry.tree() == ["chat gpt-4o-mini"]
    assert "gen_ai.prompt.version" not in telemetry.attributes()


@pytest.mark.skipif(not hasattr(types, "ThinkingBlock"), reason="this release has no such blocks")
def test_media_is_described_and_not_copied(telemetry):
    telemetry.instrument(capture_content=True)
    blocks = [
        types.ImageBlock(image=b"\x89PNG" + bytes(296), image_mimetype="image/png"),
        types.ImageBlock(url="https://images.test/a.png"),
        types.ThinkingBlock(content="Hmm."),
    ]
    LocalModel(messages_to_prompt=lambda _: "").chat([ChatMessage(blocks=blocks)])
    assert json.loads(telemetry.attributes()["gen_ai.input.messages"])[0]["parts"] == [
        {"type": "blob", "modality": "image", "mime_type": "image/png", "size": 300},
        {"type": "uri", "modality": "image", "mime_type": "image/png", "uri": "https://images.test/a.png"},
        {"type": "reasoning", "content": "Hmm."},
    ]


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ({"usage": {"input_tokens": 5, "cache_read_input_tokens": 1000, "output_tokens": 3}}, (1005, 3)),
        ({"usage": {"prompt_tokens": 1200, "prompt_tokens_details": {"cached_tokens": 1000}}}, (1200, None)),
        ({"usage": {"prompt_tokens": 1200, "cache_read_input_tokens": 1000}}, (1200, None)),
        ({"usage_metadata": {"candidates_token_count": 20, "thoughts_token_count": 100}}, (None, 120)),
        ({"metadata": {"usage": {"inputTokens": 4, "outputTokens": 2}}}, (4, 2)),
        ({"prompt_eval_count": 9, "eval_count": 1}, (9, 1)),
        ("text", (None, None)),
    ],
)
def test_usage_in_each_providers_words(telemetry, raw, expected):
    telemetry.instrument()
    LocalModel(raw=raw).complete("Weather?")
    attributes = telemetry.attributes()
    assert tuple(attributes.get(f"gen_ai.usage.{side}_tokens") for side in ("input", "output")) == expected


MEMBERS = st.sampled_from(
    ["usage", "metadata", "choices", "prompt_tokens", "eval_count", "finish_reason", "id"]
)
RAW = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(MEMBERS, inner),
)


@given(RAW)
def test_any_raw_reply_gives_real_counts_or_none(raw):
    record = Inference()
    any_provider.read_usage(record, raw)
    counts = record.input_tokens, record.output_tokens
    assert all(count is None or (type(count) is int and count > 0) for count in counts)
    assert isinstance(any_provider.stated_reason(raw), str | None)


async def test_embeddings_without_an_sdk(telemetry, is_async):
    telemetry.instrument()
    assert await call(LocalEmbedding(), "get_query_embedding", is_async, "Weather?") == [1.0, 0.0]
    assert await call(LocalEmbedding(), "get_text_embedding_batch", is_async, []) == []
    assert telemetry.attributes() == {
        "gen_ai.operation.name": "embeddings",
        "gen_ai.request.model": "local-vectors",
        "gen_ai.embeddings.dimension.count": 2,
        "spanloom.input_count": 1,
    }


async def test_embedding_batches_add_up_on_one_span(telemetry, is_async):
    telemetry.instrument()
    model = openai_embedding(Script(replies.embeddings()), embed_batch_size=2)
    assert len(await call(model, "get_text_embedding_batch", is_async, list("abcde"))) == 5
    attributes = telemetry.attributes("embeddings text-embedding-3-small")
    assert (attributes["gen_ai.usage.input_tokens"], attributes["spanloom.input_count"]) == (25, 5)


async def test_unsampled_calls_read_nothing(telemetry, monkeypatch):
    telemetry.use_provider(sampler=ALWAYS_OFF)
    telemetry.instrument(capture_content=True)
    monkeypatch.delattr(content, "message")
    assert "Sunny." in str(await ask(LocalModel(), "stream_chat", False))
    assert not telemetry.spans


def test_classes_behave_as_before_and_are_restored(telemetry):
    before = dict(vars(CustomLLM)), inspect.signature(LocalModel().achat)
    telemetry.instrument()
    assert inspect.signature(LocalModel().achat) == before[1]
    assert inspect.iscoroutinefunction(LocalModel().achat)
    assert pickle.loads(pickle.dumps(copy.deepcopy(LocalEmbedding()))).get_text_embedding("a") == [0.0, 1.0]
    spanloom.uninstrument()
    telemetry.clear()
    assert all(vars(CustomLLM)[name] is value for name, value in before[0].items())
    LocalModel().complete("Weather?")
    assert not telemetry.spans


def test_password_in_the_base_url_never_leaves(telemetry):
    telemetry.instrument(capture_content=True)
    spanloom.OpenAIInstrumentor().uninstrument()
    llm = openai_model(Script(replies.chat()))
    llm.api_base = "http://user:plum-gravel@llm.test/v1"
    llm.complete("Weather?")
    assert telemetry.attributes()["server.address"] == "llm.test"
    assert not [secret for secret in (b"plum-gravel", b"test-key") if secret in telemetry.otlp_bytes()]
