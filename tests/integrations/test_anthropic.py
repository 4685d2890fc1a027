import json
from unittest.mock import ANY

import pytest

from tests.support import anthropic_replies as replies
from tests.support.http import Script, json_reply, sse_reply
from tests.support.modes import done, entered, read_all
from tests.support.telemetry import PRICED, TIMED

anthropic = pytest.importorskip("anthropic")
TRACES_ITSELF = hasattr(anthropic, "_tracing")
has_runner = pytest.mark.skipif(not hasattr(anthropic, "beta_tool"), reason="this release has none")
traces_itself = pytest.mark.skipif(not TRACES_ITSELF, reason="this release has no spans")

REQUEST = {"model": replies.MODEL, "max_tokens": 50, "messages": [{"role": "user", "content": "Weather?"}]}
METADATA = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "anthropic",
    "gen_ai.request.model": replies.MODEL,
    "gen_ai.request.max_tokens": 50,
    "server.address": "llm.test",
    "server.port": 80,
    "gen_ai.response.id": "msg_1",
    "gen_ai.response.model": replies.SERVED_MODEL,
    "gen_ai.response.finish_reasons": ("stop",),
    "gen_ai.usage.input_tokens": 23,
    "gen_ai.usage.output_tokens": 7,
    **PRICED,
}
STREAMED = {"gen_ai.request.stream": True, **TIMED}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


async def ask(api, **arguments):
    result = await done(api.messages.create(**REQUEST | arguments))
    return await read_all(result) if arguments.get("stream") else result


def content(telemetry, key):
    return json.loads(telemetry.attributes()[f"gen_ai.{key}"])


@both_ways
@pytest.mark.parametrize("beta", [False, True])
async def test_default_span(telemetry, is_async, stream, beta):
    telemetry.instrument()
    client = replies.client(Script(replies.messages()), is_async)
    await ask(client.beta if beta else client, stream=stream)
    assert telemetry.tree() == ["chat claude-haiku-4-5"]
    assert telemetry.attributes() == METADATA | (STREAMED if stream else {})


async def test_stream_helper(telemetry, is_async):
    telemetry.instrument()
    async with entered(replies.client(Script(replies.messages()), is_async).messages.stream(**REQUEST)) as s:
        assert "".join(await read_all(s.text_stream)) == "Sunny."
        assert (await done(s.get_final_message())).usage.output_tokens == 7
    assert telemetry.attributes() == METADATA | STREAMED


@both_ways
async def test_cached_tokens_are_inside_the_input_and_priced(telemetry, stream):
    telemetry.instrument()
    usage = {
        "input_tokens": 5,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 200,
        "output_tokens": 40,
        "output_tokens_details": {"thinking_tokens": 30},
    }
    await ask(replies.client(Script(replies.messages(usage=usage))), stream=stream)
    attributes = telemetry.attributes()
    assert {key.removeprefix("gen_ai.usage."): n for key, n in attributes.items() if ".usage." in key} == {
        "input_tokens": 1205,
        "cache_read.input_tokens": 1000,
        "cache_creation.input_tokens": 200,
        "output_tokens": 40,
        "reasoning.output_tokens": 30,
    }
    assert attributes["app.cost_usd"] == pytest.approx((5 + 1000 * 0.1 + 200 * 1.25 + 40 * 5) / 1e6)


async def test_compaction_is_billed_with_the_reply(telemetry):
    telemetry.instrument()
    passes = [
        {"type": "compaction", "input_tokens": 900, "output_tokens": 100},
        {"type": "message", **replies.USAGE},
    ]
    await ask(replies.client(Script(replies.messages(usage=replies.USAGE | {"iterations": passes}))).beta)
    counts = {"gen_ai.usage.input_tokens": 923, "gen_ai.usage.output_tokens": 107}
    assert telemetry.attributes() == METADATA | counts


@both_ways
async def test_thinking_and_tools_of_both_kinds(telemetry, stream):
    telemetry.instrument(capture_content=True)
    found = {"type": "web_search_result", "url": "http://a.test", "title": "A", "encrypted_content": "SEALED"}
    blocks = [
        {"type": "thinking", "thinking": "Let me look.", "signature": "SEALED"},
        {"type": "redacted_thinking", "data": "SEALED"},
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "weather"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [found]},
        replies.tool_use("t1", "weather", city="Oslo"),
        replies.tool_use("t2", "clock"),
    ]
    await ask(replies.client(Script(replies.messages(content=blocks))), stream=stream)
    search = {"type": "web_search"}
    parts = [
        {"type": "reasoning", "content": "Let me look."},
        {"type": "anthropic.redacted_thinking"},
        {
            "type": "server_tool_call",
            "id": "s1",
            "name": "web_search",
            "server_tool_call": search | {"arguments": {"query": "weather"}},
        },
        {
            "type": "server_tool_call_response",
            "id": "s1",
            "server_tool_call_response": search
            | {"output": [{"type": "web_search_result", "url": "http://a.test", "title": "A"}]},
        },
        {"type": "tool_call", "id": "t1", "name": "weather", "arguments": {"city": "Oslo"}},
        {"type": "tool_call", "id": "t2", "name": "clock", "arguments": {}},
    ]
    assert content(telemetry, "output.messages") == [
        {"role": "assistant", "parts": parts, "finish_reason": "tool_call"}
    ]
    assert telemetry.attributes()["app.tool_calls_requested"] == ("weather", "clock")
    assert b"SEALED" not in telemetry.otlp_bytes()


async def test_request_with_a_generator_and_objects_of_an_earlier_reply(telemetry, is_async):
    script = Script(replies.messages(content=[replies.tool_use("t1", "weather", city="Oslo")]))
    earlier = await ask(replies.client(script))
    telemetry.instrument(capture_content=True)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": [{"type": "text", "text": "Rain"}]}
    history = [
        {"role": "user", "content": [image]},
        {"role": "assistant", "content": earlier.content},
        {"role": "user", "content": [result]},
    ]
    await ask(
        replies.client(script, is_async),
        messages=iter(history),
        system="Be brief.",
        tools=[{"name": "weather", "description": "By city.", "input_schema": {"type": "object"}}],
        extra_body={"top_k": 3, "mcp_servers": [{"name": "crm", "authorization_token": "HUSH"}]},
    )
    assert len(script.bodies[-1]["messages"]) == 3
    call = {"type": "tool_call", "id": "t1", "name": "weather", "arguments": {"city": "Oslo"}}
    assert content(telemetry, "input.messages") == [
        {
            "role": "user",
            "parts": [{"type": "blob", "modality": "image", "mime_type": "image/png", "size": 3}],
        },
        {"role": "assistant", "parts": [call]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "t1", "response": "Rain"}]},
    ]
    assert content(telemetry, "system_instructions") == [{"type": "text", "content": "Be brief."}]
    assert content(telemetry, "tool.definitions") == [
        {"type": "function", "name": "weather", "description": "By city.", "parameters": {"type": "object"}}
    ]
    assert telemetry.attributes()["gen_ai.request.top_k"] == 3
    assert b"HUSH" not in telemetry.otlp_bytes()


@both_ways
@pytest.mark.parametrize(("platform", "provider"), [("Bedrock", "aws.bedrock"), ("Vertex", "gcp.vertex_ai")])
async def test_cloud_platforms(telemetry, is_async, stream, platform, provider):
    telemetry.instrument()
    reply, expected = replies.messages(), METADATA | {"gen_ai.provider.name": provider}
    if stream and platform == "Bedrock":
        reply = replies.bedrock_stream(replies.events(replies.message()))
        expected["app.provider_request_id"] = "aws-1"
    await ask(replies.client(Script(reply), is_async, platform), stream=stream)
    assert telemetry.attributes() == expected | (STREAMED if stream else {})


async def test_exception_frame_from_bedrock(telemetry):
    telemetry.instrument()
    frame = replies.aws_frame(
        {"message": "Slow"}, message_type="exception", exception_type="throttlingException"
    )
    reply = replies.bedrock_stream([*replies.events(replies.message())[:3], frame])
    with pytest.raises((ValueError, anthropic.APIError)):
        await ask(replies.client(Script(reply), platform="Bedrock"), stream=True)
    assert telemetry.attributes()["error.type"].lower() == "throttlingexception"


async def test_output_of_an_unfinished_stream_is_not_guessed(telemetry):
    telemetry.instrument()
    await ask(replies.client(Script(sse_reply(replies.events(replies.message())[:3]))), stream=True)
    expected = METADATA | STREAMED | {"app.cost_partial": True}
    del expected["gen_ai.usage.output_tokens"], expected["gen_ai.response.finish_reasons"]
    assert telemetry.attributes() == expected


@traces_itself
@both_ways
@pytest.mark.parametrize("propagation", [True, False])
async def test_native_span_gives_way_and_traceparent_names_ours(telemetry, is_async, stream, propagation):
    telemetry.instrument()
    script = Script(replies.messages())
    native = {"tracer_provider": telemetry.provider, "propagation": propagation, "conversation_id": "c-1"}
    await ask(replies.client(script, is_async, open_telemetry=native), stream=stream)
    span = telemetry.one()
    assert span.attributes == METADATA | {"gen_ai.conversation.id": "c-1"} | (STREAMED if stream else {})
    ours = f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}-{span.context.trace_flags:02x}"
    assert script.requests[0].headers.get("traceparent") == (ours if propagation else None)


@traces_itself
async def test_other_native_spans_stay_and_hold_no_content(telemetry):
    telemetry.instrument()
    script = Script(json_reply({"input_tokens": 3}))
    client = replies.client(script, open_telemetry={"tracer_provider": telemetry.provider})
    client.messages.count_tokens(model=replies.MODEL, messages=REQUEST["messages"])
    assert telemetry.tree() == ["anthropic.messages.count_tokens"]
    assert b"Weather" not in telemetry.otlp_bytes()


has_middleware = pytest.mark.skipif(not hasattr(anthropic, "Middleware"), reason="this release has none")


@has_middleware
@both_ways
async def test_each_request_that_middleware_makes_has_its_span(telemetry, stream):
    telemetry.instrument()

    def second_opinion(request, call_next):
        call_next(request).read()
        return call_next(request.copy(body=request.json | {"model": "claude-opus-4-5"}))

    with telemetry.tracer.start_as_current_span("turn"):
        await ask(replies.client(Script(replies.messages()), middleware=[second_opinion]), stream=stream)
    assert telemetry.tree() == ["turn", "  chat claude-haiku-4-5", "  chat claude-opus-4-5"]
    assert [span.attributes["gen_ai.usage.output_tokens"] for span in telemetry.named("chat")] == [7, 7]


@has_middleware
async def test_middleware_that_counts_tokens_and_is_retried(telemetry):
    telemetry.instrument()
    counter = replies.client(Script(json_reply({"input_tokens": 3}, headers={"request-id": "count"})))

    def count_first(request, call_next):
        counter.messages.count_tokens(model=replies.MODEL, messages=REQUEST["messages"])
        return call_next(request)

    script = Script(replies.refusal(529), replies.messages())
    await ask(replies.client(script, middleware=[count_first], max_retries=1))
    assert telemetry.tree() == ["chat claude-haiku-4-5", "  attempt 1", "  attempt 2"]
    assert telemetry.attributes("chat") == METADATA | {"app.retry_count": 1, "app.operation_id": ANY}


@traces_itself
async def test_tool_of_a_managed_session(telemetry):
    from anthropic.lib.tools import _beta_session_runner

    telemetry.instrument()
    client = replies.client(Script(), open_telemetry={"tracer_provider": telemetry.provider})
    call = {"tool_use_id": "t1", "tool_name": "weather", "input": {"city": "Oslo"}}
    tool = anthropic.beta_tool(lambda: "Rain", name="weather", description="Private words.")
    with _beta_session_runner.tool_use_span(client, tool, **call) as run:
        run.result = {"content": "Rain"}
    assert telemetry.tree() == ["execute_tool weather"]
    assert b"Private" not in telemetry.otlp_bytes()


def runner(telemetry, is_async, *, fail=False, rounds=1, **arguments):
    def weather(city: str) -> str:
        """The weather in a city."""
        with telemetry.tracer.start_as_current_span("lookup"):
            if fail:
                raise KeyError(city)
        return "Rain"

    async def weather_async(city: str) -> str:
        """The weather in a city."""
        return weather(city)

    tool = (
        anthropic.beta_async_tool(weather_async, name="weather") if is_async else anthropic.beta_tool(weather)
    )
    asks = replies.messages(content=[replies.tool_use("t1", "weather", city="Oslo")])
    script = Script(*[asks] * rounds, replies.messages())
    native = {"open_telemetry": {"tracer_provider": telemetry.provider}} if TRACES_ITSELF else {}
    client = replies.client(script, is_async, **native)
    return client.beta.messages.tool_runner(**REQUEST, tools=[tool], **arguments)


RUN = [
    "invoke_agent tool_runner",
    "  chat claude-haiku-4-5",
    "  execute_tool weather",
    "    lookup",
    "  chat claude-haiku-4-5",
]


@has_runner
@both_ways
async def test_tool_runner(telemetry, is_async, stream):
    telemetry.instrument()
    await done(runner(telemetry, is_async, stream=stream).until_done())
    assert telemetry.tree() == RUN
    assert telemetry.attributes("execute_tool") == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "weather",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "t1",
        "gen_ai.agent.name": "tool_runner",
        "app.tool.status": "ok",
        "spanloom.arguments_hash": ANY,
    }
    totals = telemetry.attributes("invoke_agent")
    assert (totals["gen_ai.usage.input_tokens"], totals["app.llm_calls"], totals["app.tool_calls"]) == (
        46,
        2,
        1,
    )
    assert not [word for word in (b"Oslo", b"Rain", b"in a city") if word in telemetry.otlp_bytes()]


@has_runner
@both_ways
async def test_tool_runner_content(telemetry, is_async, stream):
    telemetry.instrument(capture_content=True)
    await done(runner(telemetry, is_async, stream=stream).until_done())
    tool, agent = telemetry.attributes("execute_tool"), telemetry.attributes("invoke_agent")
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"city": "Oslo"}
    assert "Rain" in tool["gen_ai.tool.call.result"]
    assert json.loads(agent["gen_ai.input.messages"]) == [{"role": "user", "parts": [ANY]}]
    assert json.loads(agent["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "Sunny."}]


@traces_itself
async def test_tool_run_from_the_loop_of_the_application_stays_in_the_run(telemetry):
    telemetry.instrument()
    run = runner(telemetry, False)
    for _ in run:
        run.generate_tool_call_response()
    assert telemetry.tree() == RUN


@has_runner
async def test_tool_that_raises(telemetry, is_async):
    telemetry.instrument()
    await done(runner(telemetry, is_async, fail=True).until_done())
    assert telemetry.attributes("execute_tool")["error.type"] == "KeyError"
    assert telemetry.one("invoke_agent").status.is_ok


@has_runner
async def test_runner_at_its_limit(telemetry, is_async):
    telemetry.instrument()
    await done(runner(telemetry, is_async, rounds=3, max_iterations=2).until_done())
    assert telemetry.attributes("invoke_agent")["app.step_limit_hit"] is True


@traces_itself
@both_ways
async def test_runner_closed_early(telemetry, is_async, stream):
    telemetry.instrument(capture_content=True)
    run = runner(telemetry, is_async, stream=stream)
    await done(anext(run) if is_async else next(run))
    await done(run.close())
    assert telemetry.tree() == RUN[:2]
    assert telemetry.attributes("invoke_agent")["spanloom.ended_early"] == "abandoned"


@both_ways
async def test_beneath_langchain_there_is_one_span(telemetry, stream):
    langchain_anthropic = pytest.importorskip("langchain_anthropic")
    telemetry.instrument()
    model = langchain_anthropic.ChatAnthropic(model=replies.MODEL, max_tokens=50, api_key="test-key")
    native = {"tracer_provider": telemetry.provider}
    vars(model)["_client"] = replies.client(Script(replies.messages()), open_telemetry=native)
    assert list(model.stream("Weather?")) if stream else model.invoke("Weather?")
    assert telemetry.tree() == ["chat claude-haiku-4-5"]
    attributes = telemetry.attributes()
    assert (attributes["gen_ai.usage.input_tokens"], attributes["gen_ai.usage.output_tokens"]) == (23, 7)
