"""Each framework's own spans become one turn of ours."""

import asyncio
import gc
import json
from contextlib import aclosing, suppress
from unittest.mock import ANY

import pytest
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import SpanKind, StatusCode

import spanloom
from spanloom_conventions import read
from spanloom_conventions.model import records
from tests.stack.self_tracing import script
from tests.stack.self_tracing.frameworks import ADK, FRAMEWORKS, PydanticAI, Strands
from tests.support import google_replies
from tests.support import openai_replies as replies
from tests.support.http import STALL, sse_reply
from tests.support.telemetry import PRICED
from tests.support.unchanged import assert_unchanged

CYCLE, CHAT = "execute_event_loop_cycle", f"chat {replies.MODEL}"
TOOL = ["execute_tool lookup", "  retrieval cities", "    SELECT"]
each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


def indented(lines):
    return [f"  {line}" for line in lines]


def expected_tree(framework):
    steps = [CHAT, *TOOL, CHAT]
    if framework is Strands:
        steps = [CYCLE, *indented(steps[:-1]), CYCLE, f"  {CHAT}"]
    agent = ["invoke_agent helper", *indented(steps)]
    return ["invoke_workflow helper", *indented(agent)] if framework is ADK else agent


def of_kind(telemetry, kind):
    return [record for span in telemetry.spans if type(record := read(span.attributes)) is kind]


async def streamed(agent):
    return "".join([text async for text in agent.stream()])


MODES = {
    "sync": lambda agent: agent.run_sync(),
    "async": lambda agent: asyncio.run(agent.run()),
    "streamed": lambda agent: asyncio.run(streamed(agent)),
}


@each_framework
@pytest.mark.parametrize(
    ("mode", "convention"), [*((mode, "genai") for mode in MODES), ("streamed", "openinference")]
)
def test_a_turn(telemetry, model, framework, mode, convention):
    def program():
        return MODES[mode](framework(model.url))

    program()  # The first run imports modules, some of which warn.
    result = assert_unchanged(telemetry, program, requests=model.requests, convention=convention)
    assert result == script.ANSWER
    assert telemetry.tree() == expected_tree(framework)
    assert b"MARKER" not in telemetry.otlp_bytes()

    turn, calls = read(telemetry.spans[0].attributes), of_kind(telemetry, records.Inference)
    assert [(call.provider, call.input_tokens, call.output_tokens) for call in calls] == [
        ("openai", 23, 7)
    ] * 2
    assert (turn.input_tokens, turn.output_tokens, turn.llm_calls, turn.tool_calls) == (46, 14, 2, 1)
    assert (turn.outcome, turn.cost_usd) == ("success", pytest.approx(sum(call.cost_usd for call in calls)))
    other_keys = ("gen_ai.",) if convention == "openinference" else ("llm.", "openinference.")
    for span in telemetry.spans:
        record = read(span.attributes) or records.Record()
        assert not [key for key in span.attributes if key.startswith(other_keys)]
        assert not span.events and record.ended_early is None
        assert (span.attributes["app.tenant"], len(span.attributes["app.user.id_hash"])) == (
            script.TENANT,
            32,
        )
        assert script.SESSION in span.attributes.values()
        if span is not telemetry.spans[0] and span.name != CHAT:
            assert not [key for key in span.attributes if "token" in key]


def test_whole_spans(telemetry, model):
    telemetry.instrument()
    Strands(model.url).run_sync()
    shared = {"gen_ai.conversation.id": script.SESSION, "app.tenant": script.TENANT, "app.user.id_hash": ANY}
    usage = {"gen_ai.usage.input_tokens": 23, "gen_ai.usage.output_tokens": 7}
    assert telemetry.attributes("execute_tool") == shared | {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "lookup",
        "gen_ai.tool.call.id": "c1",
        "gen_ai.tool.type": "function",
        "gen_ai.agent.name": "helper",
        "app.tool.status": "ok",
        "spanloom.arguments_hash": ANY,
    }
    chat = telemetry.named(CHAT)[1]
    assert (chat.kind, chat.instrumentation_scope.name) == (SpanKind.CLIENT, "strands.telemetry.tracer")
    timed = {"gen_ai.response.time_to_first_chunk": ANY}
    assert {key: value for key, value in chat.attributes.items() if "inter_token" not in key} == {
        **(shared | usage | PRICED | timed),
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.prompt.version": ANY,
        "gen_ai.request.model": replies.MODEL,
        "gen_ai.request.stream": True,
        "gen_ai.response.id": "chatcmpl-1",
        "gen_ai.response.model": replies.SERVED_MODEL,
        "gen_ai.response.finish_reasons": ("stop",),
        "openai.api.type": "chat_completions",
        "server.address": "127.0.0.1",
        "server.port": ANY,
    }
    assert telemetry.attributes("invoke_agent") == shared | {
        **{key: 2 * count for key, count in usage.items()},
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "openai",
        "gen_ai.agent.name": "helper",
        "app.cost_usd": ANY,
        "app.llm_calls": 2,
        "app.tool_calls": 1,
        "app.config_hash": ANY,
        "app.ttft_ms": ANY,
        "app.outcome": "success",
    }


@each_framework
def test_content_follows_the_policy_and_the_tenants_rules(telemetry, model, framework):
    telemetry.instrument(capture_content=True, privacy={"patterns": {"HIDDEN": "MARKER"}})
    framework(model.url).run_sync()
    assert b"MARKER" not in telemetry.otlp_bytes()
    last = of_kind(telemetry, records.Inference)[-1]
    assert last.output_messages[0]["parts"] == [{"type": "text", "content": "The <HIDDEN>-answer"}]
    if framework in (PydanticAI, Strands):
        (tool,) = of_kind(telemetry, records.Tool)
        assert tool.input == {"city": "<HIDDEN>-argument"} and "<HIDDEN>-result" in json.dumps(tool.output)

    telemetry.clear()
    rules = dict.fromkeys(("user_content", "tool_results"), "drop")
    telemetry.instrument(capture_content=True, privacy={"tenants": {script.TENANT: rules}})
    framework(model.url).run_sync()
    assert b"MARKER" not in telemetry.otlp_bytes()


@each_framework
def test_inside_the_applications_turn(telemetry, model, framework):
    telemetry.instrument()
    with spanloom.turn("service"), telemetry.tracer.start_as_current_span("handle"):
        asyncio.run(framework(model.url).run())
    assert telemetry.tree() == [
        "invoke_agent service",
        "  handle",
        *indented(indented(expected_tree(framework))),
    ]
    counted = [span.attributes.get("gen_ai.usage.input_tokens") for span in telemetry.spans]
    assert [count for count in counted if count] == [46, 23, 23]


@each_framework
def test_concurrent_turns_stay_apart(telemetry, model, framework):
    async def serve():
        await asyncio.gather(*(framework(model.url).run() for _ in range(4)))

    telemetry.instrument()
    asyncio.run(serve())
    assert telemetry.tree() == expected_tree(framework) * 4
    assert [read(span.attributes).input_tokens for span in telemetry.spans if not span.parent] == [46] * 4


@each_framework
@pytest.mark.parametrize("mode", ["async", "streamed"])
def test_a_refused_request(telemetry, model, framework, mode):
    def program():
        try:
            return MODES[mode](framework(model.url))
        except Exception as error:
            telemetry.logger_provider.get_logger("application").emit(body=f"Failed: {error}")
            return type(error), str(error)

    model.reply = lambda body: replies.refusal(400, f"Cannot answer {script.QUESTION}")
    program()
    assert "MARKER" in assert_unchanged(telemetry, program)[1]
    assert b"MARKER" not in telemetry.otlp_bytes()
    assert read(telemetry.spans[0].attributes).outcome == "error"
    chat = telemetry.one("chat")
    assert chat.status.status_code is StatusCode.ERROR and len(chat.events) == 1


@each_framework
def test_a_tool_that_fails(telemetry, model, framework):
    def program():
        try:
            return asyncio.run(framework(model.url, script.failing()).run())
        except LookupError as error:
            return str(error)

    program()
    assert_unchanged(telemetry, program, requests=model.requests)
    assert b"MARKER" not in telemetry.otlp_bytes()
    (tool,) = of_kind(telemetry, records.Tool)
    assert (tool.name, tool.status, tool.error_type) == ("lookup", "error", "LookupError")
    assert "error" in read(telemetry.spans[0].attributes).keep_reasons


@pytest.mark.parametrize("framework", [PydanticAI, ADK])  # The others tell the model, and go on.
def test_a_tools_error_is_content_in_a_turn_that_is_not_sampled(telemetry, model, framework):
    telemetry.use_provider(sampler=ALWAYS_OFF)
    telemetry.instrument()
    with pytest.raises(LookupError, match="MARKER") as caught:
        asyncio.run(framework(model.url, script.failing()).run())
    telemetry.logger_provider.get_logger("application").emit(body=f"Failed: {caught.value}")
    assert ([record.body for record in telemetry.logs], telemetry.spans) == (["<DROPPED>"], [])


@each_framework
def test_parallel_tool_calls(telemetry, model, framework):
    telemetry.instrument()
    model.reply = script.asking_for("lookup", "lookup")
    framework(model.url).run_sync()
    assert sorted(tool.call_id for tool in of_kind(telemetry, records.Tool)) == ["c0", "c1"]
    assert read(telemetry.spans[0].attributes).tool_calls == 2


@each_framework
def test_a_tool_that_the_model_made_up(telemetry, model, framework):
    telemetry.instrument()
    model.reply = script.asking_for("I think that the MARKER is a city, so look it up")
    with suppress(ValueError):
        framework(model.url).run_sync()
    assert b"MARKER" not in telemetry.otlp_bytes()
    assert all(tool.status == "error" for tool in of_kind(telemetry, records.Tool))


def stalling(body):
    return sse_reply([*replies.chunks(replies.completion(script.ANSWER))[:3], STALL])


@each_framework
@pytest.mark.parametrize("ending", ["abandoned", "cancelled"])
def test_a_stream_that_ends_early(telemetry, model, framework, ending):
    async def consume(heard):
        async with aclosing(framework(model.url).stream()) as texts:
            async for _ in texts:
                heard.set()
                if ending == "abandoned":
                    break

    async def program():
        task = asyncio.create_task(consume(heard := asyncio.Event()))
        await asyncio.wait_for(heard.wait(), 60)
        if ending == "cancelled":
            task.cancel()
        await asyncio.wait([task], timeout=60)
        for _ in range(3):  # A service's loop runs on, and closes the generators that were dropped.
            gc.collect()
            await asyncio.sleep(0.01)
        return task.cancelled()

    model.reply = stalling
    asyncio.run(program())
    assert assert_unchanged(telemetry, program) is (ending == "cancelled")
    gc.collect()
    assert b"MARKER" not in telemetry.otlp_bytes()
    turn, (call,) = read(telemetry.spans[0].attributes), of_kind(telemetry, records.Inference)
    assert {call.ended_early, turn.outcome} <= {"abandoned", "cancelled"}
    assert (call.error_type, turn.llm_calls, telemetry.tree()[-1].strip()) == (None, 1, CHAT)


def test_a_fallback_is_one_call_with_two_attempts(telemetry, model):
    from pydantic_ai.models.fallback import FallbackModel

    telemetry.instrument()
    answers = [replies.refusal(500, script.QUESTION)]
    model.reply = lambda body: answers.pop() if answers else replies.chat()(body)
    agent = PydanticAI(model.url).agent
    asyncio.run(agent.run(script.QUESTION, model=FallbackModel(agent.model, agent.model)))
    assert telemetry.tree() == ["invoke_agent helper", f"  {CHAT}", "    attempt 1", "    attempt 2"]
    assert read(telemetry.spans[0].attributes).input_tokens == 23


def test_pydantic_ai_is_switched_on_only_while_it_is_ours_to_do(telemetry, model):
    from pydantic_ai import Agent

    telemetry.instrument(privacy={"foreign_spans": False})
    PydanticAI(model.url).run_sync()
    assert not telemetry.named("invoke_agent")
    telemetry.instrument()
    spanloom.uninstrument()
    assert Agent._instrument_default is False


def test_adk_with_gemini(telemetry, model):
    from google.adk.models import Gemini
    from google.genai import Client

    telemetry.instrument()
    model.reply = lambda body: google_replies.generated()
    gemini = Gemini(model="gemini-2.5-flash")
    gemini.api_client = Client(api_key="unused", http_options={"base_url": model.url})
    ADK(model.url, model=gemini).run_sync()
    assert telemetry.tree()[2:] == ["    generate_content gemini-2.5-flash"]
    (call,), turn = of_kind(telemetry, records.Inference), read(telemetry.spans[0].attributes)
    assert call.provider == "gcp.gemini" and (turn.input_tokens, turn.cost_usd) == (
        call.input_tokens,
        call.cost_usd,
    )
