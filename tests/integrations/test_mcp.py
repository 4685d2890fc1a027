import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from unittest.mock import ANY

import mcp
import pytest
from mcp.client import streamable_http
from mcp.client.stdio import stdio_client
from opentelemetry import baggage, context
from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import spanloom
from spanloom.runtime import active
from spanloom_conventions.model.records import Agent, Tool
from tests.support import mcp_server
from tests.support.mcp_server import IS_V1

SECRET = "wombat7731"
ROOT = Path(__file__).parents[2]
SERVER = [sys.executable, "-m", "tests.support.mcp_server"]
CALL = ["execute_tool weather", "  tools/call weather", "    own"]


@pytest.fixture(params=["streams"] if IS_V1 else ["streams", "direct"])
def connect(request, telemetry):
    """A session with a server in this process. Its opening spans are dropped."""

    @asynccontextmanager
    async def connect():
        options = {"mode": "legacy"} if request.param == "streams" else {}
        async with mcp_server.connected(mcp_server.build(telemetry.tracer), **options) as session:
            await session.list_tools()
            telemetry.clear()
            yield session

    return connect


@asynccontextmanager
async def framework(telemetry, record):
    operation = active.latest().runtime().start(record)
    token = context.attach(operation.context())
    yield
    context.detach(token)
    operation.end()


def without_native_keys(span):
    return {key: value for key, value in span.attributes.items() if key != "jsonrpc.request.id"}


async def test_one_span_on_each_side(telemetry, connect):
    telemetry.instrument()
    async with connect() as session:
        before = context.get_current()
        result = await session.call_tool("weather", {"city": SECRET})
        assert context.get_current() == before
    assert result.content[0].text == f"Sunny in {SECRET}"
    assert telemetry.tree() == CALL
    client, server = telemetry.one("execute_tool"), telemetry.one("tools/call")
    expected = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "weather",
        "gen_ai.tool.type": "extension",
        "mcp.method.name": "tools/call",
        "app.tool.status": "ok",
        "spanloom.arguments_hash": ANY,
    }
    assert without_native_keys(client) == expected | ({} if IS_V1 else {"mcp.protocol.version": ANY})
    assert without_native_keys(server) == expected | {"mcp.protocol.version": ANY}
    assert server.kind.name == "SERVER"
    assert ("jsonrpc.request.id" in server.attributes) != IS_V1
    assert SECRET.encode() not in telemetry.otlp_bytes()


async def test_content_in_openinference(telemetry, connect):
    telemetry.instrument(convention="openinference", capture_content=True)
    async with connect() as session:
        await session.call_tool(name="weather", arguments={"city": "Oslo"})
    for side in ("execute_tool", "tools/call"):
        attributes = telemetry.attributes(side)
        assert attributes["openinference.span.kind"] == "TOOL"
        assert (attributes["input.value"], attributes["output.value"]) == ('{"city":"Oslo"}', "Sunny in Oslo")
        assert not [key for key in attributes if key.startswith("gen_ai.")]


async def test_binary_content_is_described(telemetry, connect):
    telemetry.instrument(capture_content=True)
    async with connect() as session:
        await session.call_tool("chart")
    image = {"type": "blob", "modality": "image", "mime_type": "image/png", "size": 3000}
    for side in ("execute_tool", "tools/call"):
        assert json.loads(telemetry.attributes(side)["gen_ai.tool.call.result"]) == ["Rainfall", image]


@pytest.mark.parametrize(("name", "arguments"), [("fail", {"city": SECRET}), ("weather", {"city": [SECRET]})])
async def test_is_error(telemetry, connect, name, arguments):
    telemetry.instrument()
    async with connect() as session:
        await session.call_tool(name, arguments)
    assert telemetry.tree() == [f"execute_tool {name}", f"  tools/call {name}"]
    for span in telemetry.spans:
        assert (span.status.status_code.name, span.attributes["error.type"]) == ("ERROR", "tool_error")
    server = telemetry.one("tools/call")
    if name == "fail":
        assert server.events[0].attributes["exception.stacktrace"].endswith("in fail\nKeyError")
    else:
        assert server.attributes["app.tool.args_valid"] is False
    assert SECRET.encode() not in telemetry.otlp_bytes()


async def test_other_requests_stay_in_the_trace_and_leak_nothing(telemetry, connect):
    telemetry.instrument()
    async with connect() as session:
        with telemetry.tracer.start_as_current_span("request"), pytest.raises(Exception, match=SECRET):
            await session.read_resource(f"report://{SECRET}")
    assert len({span.context.trace_id for span in telemetry.spans}) == 1
    assert telemetry.tree()[-1].strip() == "own"
    assert IS_V1 or telemetry.one("resources/read").status.status_code.name == "ERROR"
    assert SECRET.encode() not in telemetry.otlp_bytes()


@pytest.mark.parametrize("content", [False, True])
async def test_resources_and_prompts(telemetry, connect, content):
    telemetry.instrument(capture_content=content)
    async with connect() as session:
        await session.read_resource(f"notes://{SECRET}")
        await session.get_prompt("plan", {"city": SECRET})
    assert [span.name for span in telemetry.spans if not span.parent] == [
        "retrieval mcp",
        "render_prompt plan",
    ]
    assert not telemetry.named("MCP send")
    resource, prompt = telemetry.attributes("retrieval"), telemetry.attributes("render_prompt")
    assert (SECRET.encode() in telemetry.otlp_bytes()) == content
    if content:
        assert resource["gen_ai.retrieval.query.text"] == f"notes://{SECRET}"
        assert json.loads(resource["gen_ai.retrieval.documents"])[0]["content"] == f"It rains in {SECRET}"
        assert f"Plan a day in {SECRET}" in str(prompt)


async def test_existing_meta_survives(telemetry, connect):
    telemetry.instrument()
    params = mcp.types.CallToolRequestParams(name="echo_meta", _meta={"acme/key": 7})
    request = mcp.types.CallToolRequest(method="tools/call", params=params)
    request = mcp.types.ClientRequest(request) if IS_V1 else request
    sent = request.model_dump()
    async with connect() as session:
        token = context.attach(baggage.set_baggage("plan", "gold"))
        with telemetry.tracer.start_as_current_span("request"):
            result = await session.send_request(request, mcp.types.CallToolResult)
        context.detach(token)
    received = json.loads(result.content[0].text)
    assert (received["meta"]["acme/key"], received["baggage"]) == (7, {"plan": "gold"})
    assert request.model_dump() == sent
    assert len({span.context.trace_id for span in telemetry.spans}) == 1


@pytest.mark.parametrize("name", ["weather", "mcp_city-data__weather"])
async def test_a_frameworks_span_is_shared(telemetry, connect, name):
    telemetry.instrument()
    async with (
        connect() as session,
        framework(telemetry, Agent(name="a")),
        framework(telemetry, Tool(name=name)),
    ):
        await session.call_tool("weather", {"city": "Oslo"})
    assert telemetry.tree() == [
        "invoke_agent a",
        f"  execute_tool {name}",
        "    tools/call weather",
        "      own",
    ]
    assert telemetry.attributes("execute_tool")["mcp.method.name"] == "tools/call"
    assert telemetry.attributes("invoke_agent")["app.tool_calls"] == 1


@pytest.mark.parametrize(("name", "own_spans"), [("plan_trip", 2), ("weather", 1)])
async def test_separate_calls_are_not_hidden(telemetry, connect, name, own_spans):
    telemetry.instrument()
    async with connect() as session, framework(telemetry, Tool(name=name)):
        for city in ("Oslo", "Rome"):
            await session.call_tool("weather", {"city": city})
    assert telemetry.tree().count("  execute_tool weather") == own_spans
    assert len(telemetry.named("tools/call")) == 2


async def test_is_error_reaches_a_frameworks_span(telemetry, connect):
    telemetry.instrument()
    async with connect() as session, framework(telemetry, Tool(name="fail")):
        await session.call_tool("fail", {"city": "Oslo"})
    attributes = telemetry.attributes("execute_tool")
    assert (attributes["error.type"], attributes["app.tool.status"]) == ("tool_error", "error")


async def test_a_frameworks_retry(telemetry, connect):
    telemetry.instrument()
    async with connect() as session, framework(telemetry, Tool(name="weather")):
        await session.call_tool("weather", {})
        await session.call_tool("weather", {"city": "Oslo"})
    attributes = telemetry.attributes("execute_tool")
    assert (attributes["app.tool.status"], attributes["app.retry_count"]) == ("ok", 1)
    assert "error.type" not in attributes


async def test_cancelled(telemetry, connect):
    telemetry.instrument()
    async with connect() as session:
        task = asyncio.create_task(session.call_tool("stall"))
        while "stalled" not in telemetry.open.values():
            await asyncio.sleep(0.001)
        task.cancel()
        await asyncio.wait([task])
    for side in ("execute_tool", "tools/call"):
        span = telemetry.one(side)
        assert (span.status.status_code.name, span.attributes["app.tool.status"]) == ("UNSET", "cancelled")


async def test_concurrent_calls(telemetry, connect):
    telemetry.instrument()
    async with connect() as session:
        await asyncio.gather(*(session.call_tool("weather", {"city": "Oslo"}) for _ in range(10)))
    assert telemetry.tree() == CALL * 10


async def test_suppressed_unsampled_and_undone(telemetry, connect):
    telemetry.instrument()
    async with connect() as session:
        with suppress_instrumentation():
            await session.call_tool("weather", {"city": "Oslo"})
    assert not telemetry.named("execute_tool")
    spanloom.uninstrument()
    async with connect() as session:
        await session.call_tool("weather", {"city": "Oslo"})
    assert telemetry.tree() == ["own"]
    telemetry.use_provider(sampler=ALWAYS_OFF)
    telemetry.instrument()
    async with connect() as session:
        assert (await session.call_tool("weather", {"city": "Oslo"})).content[0].text == "Sunny in Oslo"
    assert not telemetry.spans


@asynccontextmanager
async def over_stdio(span_file):
    command = mcp.StdioServerParameters(
        command=SERVER[0], args=[*SERVER[1:], span_file], env=dict(os.environ), cwd=ROOT
    )
    async with stdio_client(command, sys.__stderr__) as streams:
        yield streams


@asynccontextmanager
async def over_http(span_file):
    client = getattr(streamable_http, "streamable_http_client", None) or streamable_http.streamablehttp_client
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        process = subprocess.Popen([*SERVER, span_file, str(descriptor)], pass_fds=[descriptor], cwd=ROOT)
    try:
        async with client(f"http://127.0.0.1:{port}/mcp") as streams:
            yield streams
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize("transport", [over_stdio, over_http])
async def test_a_server_in_another_process(telemetry, tmp_path, transport, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    telemetry.instrument()
    span_file = tmp_path / "server.jsonl"
    async with (
        asyncio.timeout(60),
        transport(str(span_file)) as streams,
        mcp.ClientSession(*streams[:2]) as session,
    ):
        await session.initialize()
        for name in ("weather", "fail"):
            await session.call_tool(name, {"city": SECRET})
    served = {span["name"]: span for span in map(json.loads, span_file.read_text().splitlines())}
    assert served["own"]["parent_id"] == served["tools/call weather"]["context"]["span_id"]
    for name, status in (("weather", "UNSET"), ("fail", "ERROR")):
        client, server = telemetry.one(f"execute_tool {name}"), served[f"tools/call {name}"]
        assert int(server["context"]["trace_id"], 16) == client.context.trace_id
        assert int(server["parent_id"], 16) == client.context.span_id
        assert (server["status"], client.status.status_code.name) == ({"status_code": status}, status)
        assert ("mcp.session.id" in server["attributes"]) == (transport is over_http)
    assert span_file.read_text().count('"name": "tools/call') == 2
    assert SECRET not in span_file.read_text() and SECRET.encode() not in telemetry.otlp_bytes()
