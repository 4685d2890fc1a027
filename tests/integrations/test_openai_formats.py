"""What is particular to OpenAI. The contract tests cover how calls and streams end."""

import json
from itertools import permutations
from unittest.mock import ANY

import openai
import pydantic
import pytest

from tests.integrations.test_openai_chat import METADATA, ask
from tests.support import openai_replies as replies
from tests.support.http import Script, httpx_of, json_reply, sse_reply
from tests.support.modes import done, read_all
from tests.support.telemetry import PRICED


def content(telemetry, key):
    return json.loads(telemetry.attributes()[f"gen_ai.{key}"])


def text(value):
    return {"type": "text", "content": value}


@pytest.mark.parametrize("order", list(permutations(["data", "model", "usage", "warnings"])))
def test_embeddings_reply_in_any_order(telemetry, order):
    telemetry.instrument()
    members = {
        "data": [{"embedding": [0.5, 0.25], "index": index} for index in range(3)],
        "model": "served",
        "usage": {"prompt_tokens": 9},
        "warnings": ["a]"],
    }
    script = Script(json_reply({name: members[name] for name in order}))
    replies.client(script).embeddings.create(model="m", input=["a", "b", "c"])
    keys = ("gen_ai.response.model", "gen_ai.usage.input_tokens", "gen_ai.embeddings.dimension.count")
    assert [telemetry.attributes()[key] for key in keys] == ["served", 9, 2]


async def test_very_long_conversation_keeps_its_start_and_its_end_whole(telemetry):
    telemetry.instrument(capture_content=True)
    history = [{"role": "user", "content": f"{number} " + "word " * 200} for number in range(600)]
    await ask(Script(replies.chat()), messages=history)
    kept = [message["parts"][0]["content"] for message in content(telemetry, "input.messages")]
    assert len(kept) > 150
    assert kept == [message["content"] for message in history[:1] + history[1 - len(kept) :]]
    assert telemetry.attributes()["spanloom.truncated.items"] == 600 - len(kept)


async def test_parameters_come_from_an_allow_list(telemetry):
    telemetry.instrument(capture_content=True)
    await ask(
        Script(replies.chat()),
        temperature=0,
        top_p=None,
        seed=7,
        n=1,
        max_completion_tokens=64,
        stop="END",
        response_format={"type": "json_object"},
        reasoning_effort="low",
        user="private-user",
        frequency_penalty=getattr(openai, "omit", openai.NOT_GIVEN),
        extra_body={"top_k": 5, "api_key": "private-key"},
        extra_headers={"x-key": "private-key"},
        extra_query={"key": "private-key"},
    )
    assert {
        key: value for key, value in telemetry.attributes().items() if "messages" not in key
    } == METADATA | {
        "app.user.id_hash": ANY,
        "gen_ai.request.temperature": 0,
        "gen_ai.request.seed": 7,
        "gen_ai.request.top_k": 5,
        "gen_ai.request.max_tokens": 64,
        "gen_ai.request.stop_sequences": ("END",),
        "gen_ai.request.reasoning.level": "low",
        "gen_ai.output.type": "json",
    }


@pytest.mark.parametrize("stream", [False, True])
async def test_breakdowns_are_parts_of_the_totals(telemetry, stream):
    telemetry.instrument(genai_version="0.1")
    usage = {
        "prompt_tokens": 1200,
        "completion_tokens": 120,
        "prompt_tokens_details": {"cached_tokens": 1000, "cache_write_tokens": 50, "audio_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 100},
    }
    await ask(Script(replies.chat(usage=usage)), stream=stream)
    assert {key: value for key, value in telemetry.attributes().items() if "usage" in key} == {
        "gen_ai.usage.input_tokens": 1200,
        "gen_ai.usage.output_tokens": 120,
        "gen_ai.usage.cache_read.input_tokens": 1000,
        "gen_ai.usage.cache_write.input_tokens": 50,
        "gen_ai.usage.reasoning.output_tokens": 100,
    }


@pytest.mark.parametrize(
    ("base_url", "provider", "address"),
    [
        ("https://api.openai.com/v1", "openai", ("api.openai.com", 443)),
        ("https://api.groq.com/openai/v1", "groq", ("api.groq.com", 443)),
        ("https://team.openai.azure.com/openai/v1", "azure.ai.openai", ("team.openai.azure.com", 443)),
        ("https://notx.ai/v1", "openai", ("notx.ai", 443)),
        ("http://name:private-key@localhost:11434/v1", "ollama", ("localhost", 11434)),
    ],
)
def test_provider_is_named_from_the_host(telemetry, base_url, provider, address):
    telemetry.instrument(capture_content=True)
    replies.client(Script(replies.chat()), base_url=base_url).chat.completions.create(model="m", messages=[])
    attributes = telemetry.attributes()
    assert attributes["gen_ai.provider.name"] == provider
    assert (attributes["server.address"], attributes["server.port"]) == address
    assert b"private-key" not in telemetry.otlp_bytes()


async def test_azure_behind_a_gateway(telemetry, is_async):
    telemetry.instrument()
    filtered = {"id": "", "model": "", "choices": [], "prompt_filter_results": []}
    script = Script(sse_reply([filtered, *replies.chunks(replies.completion())], done=True))
    client = (openai.AsyncAzureOpenAI if is_async else openai.AzureOpenAI)(
        azure_endpoint="http://llm.test",
        api_key="k",
        api_version="2024-10-21",
        http_client=script.client(httpx_of("openai"), is_async),
    )
    await read_all(await done(client.chat.completions.create(model="prod", messages=[], stream=True)))
    attributes = telemetry.attributes("chat prod")
    assert [attributes[f"gen_ai.{key}"] for key in ("provider.name", "response.model", "response.id")] == [
        "azure.ai.openai",
        replies.SERVED_MODEL,
        "chatcmpl-1",
    ]
    assert attributes["app.cost_usd"] > 0


async def test_history_with_sdk_objects_media_and_tools(telemetry):
    telemetry.instrument(capture_content=True)
    script = Script(replies.chat(tool_calls=[replies.tool_call("c1", "look", city="Oslo")]), replies.chat())
    earlier = (await ask(script)).choices[0].message
    telemetry.clear()
    parts = [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}},
        {"type": "image_url", "image_url": {"url": "https://pictures.test/a.png"}},
        {"type": "input_audio", "input_audio": {"format": "wav", "data": "QUJDQUJD"}},
        {"type": "file", "file": {"file_id": "file-1"}},
    ]
    history = [
        {"role": "user", "content": parts},
        earlier,
        {"role": "tool", "tool_call_id": "c1", "content": "Snow"},
    ]
    tool = {"name": "look", "description": "Looks.", "parameters": {"type": "object"}}
    await ask(script, messages=history, tools=[{"type": "function", "function": tool}])
    assert content(telemetry, "input.messages") == [
        {
            "role": "user",
            "parts": [
                {"type": "blob", "modality": "image", "mime_type": "image/png", "size": 3},
                {"type": "uri", "modality": "image", "uri": "https://pictures.test/a.png"},
                {"type": "blob", "modality": "audio", "mime_type": "audio/wav", "size": 6},
                {"type": "file", "modality": "document", "file_id": "file-1"},
            ],
        },
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "id": "c1", "name": "look", "arguments": {"city": "Oslo"}}],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "Snow"}]},
    ]
    assert content(telemetry, "tool.definitions") == [{"type": "function", **tool}]


@pytest.mark.parametrize("indexed", [True, False])
async def test_parallel_calls_and_choices_stay_apart(telemetry, indexed):
    telemetry.instrument(capture_content=True)
    calls = [replies.tool_call("c1", "look", city="Oslo"), replies.tool_call("c2", "look", city="Rome")]
    whole = replies.completion(tool_calls=calls)
    whole["choices"].append(replies.completion("Or not.")["choices"][0] | {"index": 1})
    events = replies.chunks(whole)
    fragments = [
        event for event in events if event["choices"] and "tool_calls" in event["choices"][0]["delta"]
    ]
    if indexed:
        half = len(fragments) // 2
        events[1 : len(fragments) + 1] = [
            e for pair in zip(fragments[:half], fragments[half:], strict=True) for e in pair
        ]
    else:
        for event in fragments:
            event["choices"][0]["delta"]["tool_calls"][0]["index"] = None
    await ask(Script(sse_reply(events, done=True)), stream=True, n=2)
    assert content(telemetry, "output.messages") == [
        {
            "role": "assistant",
            "parts": [
                {"type": "tool_call", "id": "c1", "name": "look", "arguments": {"city": "Oslo"}},
                {"type": "tool_call", "id": "c2", "name": "look", "arguments": {"city": "Rome"}},
            ],
            "finish_reason": "tool_call",
        },
        {"role": "assistant", "parts": [text("Or not.")], "finish_reason": "stop"},
    ]
    assert telemetry.attributes()["app.tool_calls_requested"] == ("look", "look")


def test_reply_that_parse_rejects_was_still_billed(telemetry):
    class Weather(pydantic.BaseModel):
        city: str

    telemetry.instrument()
    cut = replies.completion('{"ci')
    cut["choices"][0]["finish_reason"] = "length"
    client = replies.client(Script(json_reply(cut)))
    completions = (
        client.chat.completions if hasattr(client.chat.completions, "parse") else client.beta.chat.completions
    )
    with pytest.raises(openai.LengthFinishReasonError):
        completions.parse(model="m", messages=[], response_format=Weather)
    attributes = telemetry.attributes()
    assert (attributes["gen_ai.usage.output_tokens"], attributes["gen_ai.response.finish_reasons"]) == (
        7,
        ("length",),
    )


@pytest.mark.parametrize("stream", [False, True])
async def test_responses_with_hand_built_history_and_remote_tools(telemetry, is_async, stream):
    telemetry.instrument(capture_content=True)
    output = [
        {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "web_search_call", "id": "w", "status": "completed"},
        {"type": "function_call", "call_id": "c2", "name": "look", "arguments": "{}"},
    ]
    history = [
        {"role": "user", "content": [{"type": "input_text", "text": "Weather?"}]},
        {"type": "function_call", "call_id": "c1", "name": "look", "arguments": '{"city": "Oslo"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "Snow"},
    ]
    remote = {
        "type": "mcp",
        "server_label": "desk",
        "authorization": "private-key",
        "headers": {"k": "private-key"},
    }
    result = await done(
        replies.client(Script(replies.responses(output=output)), is_async).responses.create(
            model=replies.MODEL,
            input=history,
            instructions="Be brief.",
            tools=[remote],
            stream=stream,
            extra_body={"conversation": "conv_1"},
        )
    )
    if stream:
        await read_all(result)
    assert content(telemetry, "system_instructions") == [text("Be brief.")]
    assert content(telemetry, "tool.definitions") == [{"type": "mcp", "name": "desk"}]
    assert content(telemetry, "input.messages") == [
        {"role": "user", "parts": [text("Weather?")]},
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "id": "c1", "name": "look", "arguments": {"city": "Oslo"}}],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "Snow"}]},
    ]
    assert content(telemetry, "output.messages") == [
        {
            "role": "assistant",
            "parts": [
                {"type": "reasoning", "content": "Hm."},
                {
                    "type": "server_tool_call",
                    "id": "w",
                    "name": "web_search",
                    "server_tool_call": {"type": "web_search", "status": "completed"},
                },
                {"type": "tool_call", "id": "c2", "name": "look", "arguments": {}},
            ],
            "finish_reason": "tool_call",
        }
    ]
    assert telemetry.attributes()["gen_ai.conversation.id"] == "conv_1"
    assert b"private-key" not in telemetry.otlp_bytes()


def test_failed_response_is_an_error_though_nothing_is_raised(telemetry):
    telemetry.instrument()
    failed = replies.responses(status="failed", error={"code": "server_error", "message": "private-text"})
    replies.client(Script(failed)).responses.create(model="m", input="hi")
    span = telemetry.one()
    assert (span.status.status_code.name, span.attributes["error.type"]) == ("ERROR", "server_error")
    assert b"private-text" not in telemetry.otlp_bytes()


@pytest.mark.parametrize(
    ("vector", "encoding"), [([0.5, 0.25, 1.0], "float"), ("AAAAPwAAgD4AAIA/", "base64")]
)
async def test_embeddings(telemetry, is_async, vector, encoding):
    telemetry.instrument()
    model = "text-embedding-3-small"
    data = [{"object": "embedding", "index": index, "embedding": vector} for index in range(2)]
    script = Script(
        json_reply({"model": model, "data": data, "usage": {"prompt_tokens": 9, "total_tokens": 9}})
    )
    await done(
        replies.client(script, is_async).embeddings.create(
            model=model, input=["a", "b"], encoding_format=encoding
        )
    )
    assert telemetry.attributes(f"embeddings {model}") == {
        "gen_ai.operation.name": "embeddings",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": model,
        "gen_ai.response.model": model,
        "gen_ai.request.encoding_formats": (encoding,),
        "gen_ai.embeddings.dimension.count": 3,
        "gen_ai.usage.input_tokens": 9,
        "spanloom.input_count": 2,
        "server.address": "llm.test",
        "server.port": 80,
        **PRICED,
    }
