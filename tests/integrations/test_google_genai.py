import json
from unittest.mock import ANY

import pytest

from tests.support import google_replies as replies
from tests.support.http import Script, json_reply, sse_reply
from tests.support.modes import collect_garbage, done, read_all, read_one
from tests.support.telemetry import PRICED, TIMED

genai = pytest.importorskip("google.genai")

METADATA = {
    "gen_ai.operation.name": "generate_content",
    "gen_ai.provider.name": "gcp.gemini",
    "gen_ai.request.model": replies.MODEL,
    "server.address": "llm.test",
    "server.port": 80,
    "gen_ai.response.id": "gen-1",
    "gen_ai.response.model": replies.SERVED_MODEL,
    "gen_ai.response.finish_reasons": ("stop",),
    "gen_ai.usage.input_tokens": 23,
    "gen_ai.usage.output_tokens": 7,
    **PRICED,
}
STREAMED = {"gen_ai.request.stream": True, **TIMED}
MODEL_SPAN = "generate_content gemini-2.5-flash"
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


async def ask(client, stream=False, contents="Weather?", **config):
    method = client.models.generate_content_stream if stream else client.models.generate_content
    result = await done(method(model=replies.MODEL, contents=contents, config=config or None))
    return await read_all(result) if stream else result


async def chat(client, stream=False, **config):
    session = client.chats.create(model=replies.MODEL, config=config or None)
    result = await done((session.send_message_stream if stream else session.send_message)("Weather?"))
    return await read_all(result) if stream else result


def content(telemetry, key, span=""):
    return json.loads(telemetry.attributes(span)[f"gen_ai.{key}"])


@both_ways
@pytest.mark.parametrize("send", [ask, chat])
@pytest.mark.parametrize("provider", ["gcp.gemini", "gcp.vertex_ai"])
async def test_default_span(telemetry, is_async, stream, send, provider):
    telemetry.instrument()
    script = Script(replies.generated(stream=stream))
    await send(replies.client(script, is_async, vertex=provider != "gcp.gemini"), stream)
    assert telemetry.tree() == [MODEL_SPAN]
    assert telemetry.attributes() == METADATA | {"gen_ai.provider.name": provider} | (
        STREAMED if stream else {}
    )


@both_ways
async def test_thinking_and_tool_tokens_are_inside_the_totals(telemetry, stream):
    telemetry.instrument(capture_content=True)
    usage = {
        "promptTokenCount": 1000,
        "cachedContentTokenCount": 800,
        "toolUsePromptTokenCount": 50,
        "candidatesTokenCount": 20,
        "thoughtsTokenCount": 100,
    }
    parts = [{"text": "Let me think.", "thought": True}, {"text": "Sunny.", "thoughtSignature": "U0VBTEVE"}]
    await ask(replies.client(Script(replies.generated(parts=parts, usage=usage, stream=stream))), stream)
    attributes = telemetry.attributes()
    assert {key.removeprefix("gen_ai.usage."): n for key, n in attributes.items() if ".usage." in key} == {
        "input_tokens": 1050,
        "cache_read.input_tokens": 800,
        "output_tokens": 120,
        "reasoning.output_tokens": 100,
    }
    assert attributes["app.cost_usd"] == pytest.approx((250 * 0.3 + 800 * 0.03 + 120 * 2.5) / 1e6)
    assert content(telemetry, "output.messages")[0]["parts"] == [
        {"type": "reasoning", "content": "Let me think."},
        {"type": "text", "content": "Sunny."},
    ]


@pytest.mark.parametrize("vertex", [False, True])
async def test_request(telemetry, vertex):
    telemetry.instrument(capture_content=True)
    call = {"id": "t1", "name": "weather", "args": {"city": "Oslo"}}
    history = [
        {"role": "user", "parts": [genai.types.Part.from_bytes(data=b"abc", mime_type="image/png")]},
        {
            "role": "user",
            "parts": [{"file_data": {"file_uri": "gs://a/b.pdf", "mime_type": "application/pdf"}}],
        },
        {"role": "model", "parts": [{"function_call": call}]},
        {
            "role": "user",
            "parts": [{"function_response": {"id": "t1", "name": "weather", "response": {"t": 3}}}],
        },
    ]
    declaration = {"name": "weather", "description": "By city.", "parameters_json_schema": {"type": "object"}}
    await ask(
        replies.client(Script(replies.generated()), vertex=vertex),
        contents=history,
        system_instruction="Be brief.",
        temperature=0.5,
        top_k=3,
        max_output_tokens=50,
        response_mime_type="application/json",
        tools=[{"function_declarations": [declaration]}, {"google_search": {}}],
    )
    pdf = {"type": "uri", "modality": "document", "mime_type": "application/pdf", "uri": "gs://a/b.pdf"}
    asked = {"type": "tool_call", "id": ANY, "name": "weather", "arguments": {"city": "Oslo"}}
    assert content(telemetry, "input.messages") == [
        {
            "role": "user",
            "parts": [{"type": "blob", "modality": "image", "mime_type": "image/png", "size": 3}],
        },
        {"role": "user", "parts": [pdf]},
        {"role": "assistant", "parts": [asked]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "t1", "response": {"t": 3}}]},
    ]
    assert content(telemetry, "system_instructions") == [{"type": "text", "content": "Be brief."}]
    assert sorted(content(telemetry, "tool.definitions"), key=lambda tool: tool["type"]) == [
        {"type": "function", "name": "weather", "description": "By city.", "parameters": {"type": "object"}},
        {"type": "googleSearch", "name": "googleSearch"},
    ]
    expected = {
        "request.temperature": 0.5,
        "request.top_k": 3,
        "request.max_tokens": 50,
        "output.type": "json",
    }
    assert {key: telemetry.attributes()[f"gen_ai.{key}"] for key in expected} == expected


async def test_blocked_prompt(telemetry):
    telemetry.instrument()
    await ask(replies.client(Script(json_reply({"promptFeedback": {"blockReason": "SAFETY"}}))))
    assert telemetry.attributes()["gen_ai.response.finish_reasons"] == ("content_filter",)


async def test_interleaved_candidates_stay_apart(telemetry):
    telemetry.instrument(capture_content=True)
    said = [(0, "Su", None), (1, "Ra", None), (1, "in", "MAX_TOKENS"), (0, "n", "STOP")]
    events = [
        {"candidates": [{"index": index, "content": {"parts": [{"text": text}]}, "finishReason": reason}]}
        for index, text, reason in said
    ]
    await ask(replies.client(Script(sse_reply(events))), stream=True, candidate_count=2)
    assert [
        (m["parts"][0]["content"], m["finish_reason"]) for m in content(telemetry, "output.messages")
    ] == [
        ("Sun", "stop"),
        ("Rain", "length"),
    ]


@pytest.mark.parametrize(
    ("vertex", "model", "texts"),
    [
        (False, "gemini-embedding-001", ["one", "two"]),
        (True, "gemini-embedding-001", ["one", "two"]),
        (True, "gemini-embedding-2", ["one"]),
    ],
)
async def test_embeddings(telemetry, is_async, vertex, model, texts):
    telemetry.instrument()
    client = replies.client(Script(replies.embeddings()), is_async, vertex)
    await done(client.models.embed_content(model=model, contents=texts))
    assert telemetry.tree() == [f"embeddings {model}"]
    assert telemetry.attributes() == {
        "gen_ai.operation.name": "embeddings",
        "gen_ai.provider.name": "gcp.vertex_ai" if vertex else "gcp.gemini",
        "gen_ai.request.model": model,
        "server.address": "llm.test",
        "server.port": 80,
        "gen_ai.embeddings.dimension.count": 3,
        "gen_ai.usage.input_tokens": 5 * len(texts),
        "spanloom.input_count": len(texts),
        **PRICED,
    }
    telemetry.instrument(convention="openinference", capture_content=True).clear()
    await done(client.models.embed_content(model=model, contents=texts))
    assert [value for key, value in telemetry.attributes().items() if key.endswith("embedding.text")] == texts


async def test_counting_tokens_is_no_model_call(telemetry):
    telemetry.instrument()
    client = replies.client(Script(json_reply({"totalTokens": 3})))
    assert client.models.count_tokens(model=replies.MODEL, contents="Hi").total_tokens == 3
    assert not telemetry.spans


@both_ways
async def test_interaction_with_steps_of_each_kind(telemetry, is_async, stream):
    telemetry.instrument(capture_content=True)
    steps = [
        {"type": "thought", "summary": [{"type": "text", "text": "Let me look."}], "signature": "SEALED"},
        {"type": "google_search_call", "id": "s1", "arguments": {"queries": ["rain"]}},
        {"type": "function_call", "id": "t2", "name": "weather", "arguments": {"city": "Oslo"}},
    ]
    usage = {"total_input_tokens": 23, "total_output_tokens": 7, "total_thought_tokens": 100}
    client = replies.client(Script(replies.interactions(steps=steps, usage=usage)), is_async)
    result = await done(
        client.interactions.create(
            model=replies.MODEL,
            input=[{"type": "function_result", "call_id": "t1", "result": "Noon"}],
            tools=[{"type": "mcp_server", "name": "crm", "headers": {"authorization": "HUSH"}}],
            generation_config={"max_output_tokens": 50},
            stream=stream,
        )
    )
    if stream:
        await read_all(result)
    search = {"type": "google_search", "arguments": {"queries": ["rain"]}}
    parts = [
        {"type": "reasoning", "content": "Let me look."},
        {"type": "server_tool_call", "id": "s1", "name": "google_search", "server_tool_call": search},
        {"type": "tool_call", "id": "t2", "name": "weather", "arguments": {"city": "Oslo"}},
    ]
    assert content(telemetry, "output.messages") == [
        {"role": "assistant", "parts": parts, "finish_reason": "tool_call"}
    ]
    assert content(telemetry, "input.messages") == [
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "t1", "response": "Noon"}]}
    ]
    attributes = telemetry.attributes()
    assert (attributes["gen_ai.usage.output_tokens"], attributes["gen_ai.request.max_tokens"]) == (107, 50)
    assert not [word for word in (b"HUSH", b"SEALED") if word in telemetry.otlp_bytes()]


def calling(stream, *rounds):
    return Script(
        *[replies.generated(parts=p, stream=stream) for p in rounds], replies.generated(stream=stream)
    )


def weather_tool(telemetry):
    def weather(city: str) -> str:
        """The weather in a city."""
        with telemetry.tracer.start_as_current_span("lookup"):
            known = {"Oslo": "Rain", "Rome": "Sun"}
        return known[city]

    return weather


@both_ways
@pytest.mark.parametrize("send", [ask, chat])
async def test_automatic_function_calling(telemetry, is_async, stream, send):
    telemetry.instrument(capture_content=True)
    calls = [replies.function_call(f"t{n}", "weather", city=city) for n, city in enumerate(["Oslo", "Rome"])]
    await send(replies.client(calling(stream, calls), is_async), stream, tools=[weather_tool(telemetry)])
    assert telemetry.tree() == [
        "invoke_agent automatic_function_calling",
        f"  {MODEL_SPAN}",
        *["  execute_tool weather", "    lookup"] * 2,
        f"  {MODEL_SPAN}",
    ]
    assert [dict(span.attributes) for span in telemetry.named("execute_tool")] == [
        {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "weather",
            "gen_ai.tool.type": "function",
            "gen_ai.tool.description": "The weather in a city.",
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": f'{{"city":"{city}"}}',
            "gen_ai.tool.call.result": result,
            "gen_ai.agent.name": "automatic_function_calling",
            "app.tool.status": "ok",
            "spanloom.arguments_hash": ANY,
        }
        for call_id, city, result in [("t0", "Oslo", "Rain"), ("t1", "Rome", "Sun")]
    ]
    totals = telemetry.attributes("invoke_agent")
    assert (totals["gen_ai.usage.input_tokens"], totals["app.llm_calls"], totals["app.tool_calls"]) == (
        46,
        2,
        2,
    )
    assert content(telemetry, "input.messages", "invoke_agent")[0]["parts"][0]["content"] == "Weather?"
    assert content(telemetry, "output.messages", "invoke_agent")[0]["parts"][0]["content"] == "Sunny."
    assert "app.step_limit_hit" not in totals


async def test_coroutine_function(telemetry):
    telemetry.instrument()

    async def clock(zone: str) -> str:
        return "Noon"

    script = calling(False, [replies.function_call("t1", "clock", zone="CET")])
    await ask(replies.client(script, is_async=True), tools=[clock])
    assert telemetry.attributes("execute_tool")["gen_ai.tool.call.id"] == "t1"
    assert not [word for word in (b"CET", b"Noon", b"Weather") if word in telemetry.otlp_bytes()]


async def test_functions_that_fail(telemetry, is_async):
    telemetry.instrument()
    calls = [
        replies.function_call("t1", "weather", city="Atlantis"),
        replies.function_call("t2", "weather", city=5),
    ]
    await ask(replies.client(calling(False, calls), is_async), tools=[weather_tool(telemetry)])
    raised, refused = (span.attributes for span in telemetry.named("execute_tool"))
    assert (raised["error.type"], refused["app.tool.args_valid"]) == ("KeyError", False)
    assert b"Atlantis" not in telemetry.otlp_bytes()


@both_ways
async def test_limit_of_remote_calls(telemetry, stream):
    telemetry.instrument()
    script = calling(stream, *[[replies.function_call("t1", "weather", city="Oslo")]] * 3)
    limit = {"maximum_remote_calls": 2}
    await ask(
        replies.client(script), stream, tools=[weather_tool(telemetry)], automatic_function_calling=limit
    )
    assert telemetry.attributes("invoke_agent")["app.step_limit_hit"] is True


async def test_no_agent_when_calling_is_disabled(telemetry):
    telemetry.instrument()
    script = calling(False, [replies.function_call("t1", "weather", city="Oslo")])
    await ask(
        replies.client(script), tools=[weather_tool(telemetry)], automatic_function_calling={"disable": True}
    )
    assert telemetry.tree() == [MODEL_SPAN]
    assert telemetry.attributes()["app.tool_calls_requested"] == ("weather",)


async def test_loop_left_early(telemetry, is_async):
    telemetry.instrument()
    client, config = replies.client(calling(True), is_async), {"tools": [weather_tool(telemetry)]}
    stream = await done(
        client.models.generate_content_stream(model=replies.MODEL, contents="Hi", config=config)
    )
    await read_one(stream)
    del stream
    await collect_garbage()
    assert [span.attributes["spanloom.ended_early"] for span in telemetry.spans] == ["abandoned"] * 2


async def test_tool_of_an_mcp_session(telemetry):
    mcp = pytest.importorskip("mcp")
    telemetry.instrument()

    class Session(mcp.ClientSession):
        def __init__(self):
            pass

        async def list_tools(self, *args, **kwargs):
            return mcp.ListToolsResult(tools=[mcp.Tool(name="clock", inputSchema={"type": "object"})])

        async def call_tool(self, name, arguments):
            return mcp.types.CallToolResult(content=[], isError=True)

    await ask(replies.client(calling(False, [replies.function_call("t1", "clock")]), True), tools=[Session()])
    tool = telemetry.attributes("execute_tool")
    assert (tool["gen_ai.tool.call.id"], tool["error.type"]) == ("t1", "tool_error")
    assert telemetry.tree()[0] == "invoke_agent automatic_function_calling"


@both_ways
async def test_aiohttp_transport(telemetry, stream):
    web = pytest.importorskip("aiohttp.web")
    telemetry.instrument()
    reply = replies.generated(stream=stream)

    async def answer(request):
        return web.Response(body=b"".join(reply.frames), headers=reply.headers)

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    port = runner.addresses[0][1]
    options = {"base_url": f"http://127.0.0.1:{port}", "httpx_async_client": None}
    client = replies.client(script := Script(), is_async=True, **options)
    try:
        await ask(client, stream)
    finally:
        await client.aclose()
        await runner.cleanup()
    assert not script.requests
    server = {"server.address": "127.0.0.1", "server.port": port}
    assert telemetry.attributes() == METADATA | server | (STREAMED if stream else {})
