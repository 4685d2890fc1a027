"""Whose run it is, what its root says, and models that are not called over HTTP."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import pytest

pytest.importorskip("agents")

import agents
from agents import Agent, RunConfig
from agents.testing.model import ModelStep, ScriptedModel, assistant_message
from openai import AsyncOpenAI
from openai.types.responses.response_usage import InputTokensDetails, OutputTokensDetails

from tests.integrations.test_openai_agents import calls, triage, weather
from tests.integrations.test_openai_agents import run as run
from tests.integrations.test_openai_agents import sdk_tracing as sdk_tracing
from tests.support import openai_replies as replies
from tests.support.unchanged import assert_unchanged


@dataclass
class Customer:
    user_id: str = "u1"
    tenant_id: str = "acme"


def text_of(attributes, direction):
    return json.loads(attributes[f"gen_ai.{direction}.messages"])[0]["parts"][0]["content"]


@pytest.mark.parametrize(
    "options",
    [
        {"context": Customer()},
        {"context": agents.RunContextWrapper(vars(Customer()))},
        {"run_config": RunConfig(trace_metadata=vars(Customer()))},
    ],
    ids=["context", "wrapped", "metadata"],
)
async def test_identity_needs_no_code(telemetry, run, options):
    telemetry.instrument(capture_content=True, privacy={"tenants": {"acme": {"user_content": "drop"}}})
    await run(triage(), "wombat7731", **options)
    for span in telemetry.spans:
        assert (span.attributes["app.tenant"], "app.user.id_hash" in span.attributes) == ("acme", True)
    assert b"wombat7731" not in telemetry.otlp_bytes()


async def test_a_trace_says_whose_it_is_and_what_came_in_and_out(telemetry, run):
    telemetry.instrument(capture_content=True, identity={"labels": ["plan"]})
    with agents.trace("support", metadata={"tenant_id": "acme", "plan": "gold"}):
        await run(triage(), "First?")
        await run(triage(replies.responses("Last.")), "Second?")
    root = telemetry.attributes("invoke_workflow")
    assert (root["app.tenant"], text_of(root, "input"), text_of(root, "output")) == (
        "acme",
        "First?",
        "Last.",
    )
    assert "gold" in str(root)


async def test_a_paused_run_says_what_it_waits_for(telemetry, run):
    telemetry.instrument(capture_content=True)
    refund = agents.function_tool(lambda order: "done", name_override="refund", needs_approval=True)
    await run(triage(calls("refund", order=7), tools=[refund]))
    (message,) = json.loads(telemetry.attributes("invoke_agent")["gen_ai.output.messages"])
    assert message["parts"] == [
        {"type": "tool_call", "id": "call_1", "name": "refund", "arguments": {"order": 7}}
    ]


@pytest.mark.skipif(
    not hasattr(RunConfig(), "tool_not_found_behavior"), reason="an unknown tool ends the run"
)
async def test_the_model_is_told_of_an_unknown_tool(telemetry, run):
    telemetry.instrument()
    await run(
        triage(calls("teleport")), run_config=RunConfig(tool_not_found_behavior="return_error_to_model")
    )
    assert telemetry.attributes("execute_tool teleport")["error.type"] == "tool_not_found"
    assert telemetry.attributes("invoke_agent")["app.outcome"] == "success"


async def test_usage_details_that_are_objects(telemetry, run):
    telemetry.instrument()
    usage = agents.Usage(
        requests=1,
        input_tokens=100,
        output_tokens=20,
        total_tokens=120,
        input_tokens_details=InputTokensDetails.model_construct(cached_tokens=60, cache_write_tokens=0),
        output_tokens_details=OutputTokensDetails(reasoning_tokens=15),
    )
    await run(
        Agent("triage", model=ScriptedModel([ModelStep(output=[assistant_message("Hi")], usage=usage)]))
    )
    counts = {key: value for key, value in telemetry.attributes("chat").items() if ".usage." in key}
    assert sorted(counts.values()) == [15, 20, 60, 100]


@asynccontextmanager
async def websocket_model(sent, drops=()):
    """It asks for the weather and then answers. The server hangs up on the requests numbered in `drops`."""
    serve = pytest.importorskip("websockets.asyncio.server").serve
    asks = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "weather"}
    before = len(sent)

    async def answer(connection):
        async for frame in connection:
            sent.append(request := json.loads(frame))
            if len(sent) - before in drops:
                return
            is_answered = request["input"][-1].get("type") == "function_call_output"
            whole = replies.response(
                output=None if is_answered else [asks | {"arguments": '{"city":"Oslo"}'}]
            )
            for event in replies.response_events(whole):
                await connection.send(json.dumps(event))

    async with serve(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        model = agents.OpenAIResponsesWSModel(replies.MODEL, AsyncOpenAI(base_url=url, api_key="unused"))
        yield model
        await model.close()


@pytest.fixture
def sent(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return []


def test_the_websocket_model_works_as_untraced(telemetry, run, sent):
    async def program():
        async with websocket_model(sent) as model:
            return (await run(Agent("triage", model=model, tools=[weather]), max_turns=2)).final_output

    assert assert_unchanged(telemetry, program, requests=sent) == "Sunny."
    chat = "  chat gpt-4o-mini"
    assert telemetry.tree() == ["invoke_agent triage", chat, "  execute_tool weather", chat]
    assert telemetry.attributes("invoke_agent")["gen_ai.usage.input_tokens"] == 46


@pytest.mark.skipif(not hasattr(agents.Model, "_reports_dispatch"), reason="it counts all turns alike")
def test_a_dropped_websocket_request_costs_the_same_turns(telemetry, run, sent):
    """The SDK counts a turn differently for a model whose methods seem to be overridden."""
    settings = agents.ModelSettings(reasoning={"experimental": {"persistent": {"deadline": "24h"}}})

    async def program():
        async with websocket_model(sent, drops=[2]) as model:
            agent = Agent("triage", model=model, tools=[replace(weather, needs_approval=True)])
            paused = await run(agent, max_turns=2)
            state, outcomes = paused.to_state(), []
            state.approve(paused.interruptions[0])
            for _ in range(2):
                try:
                    result = await run(agent, state, run_config=RunConfig(model_settings=settings))
                    outcomes.append(result.final_output)
                except Exception as error:
                    outcomes.append(type(error).__name__)
            return outcomes

    assert assert_unchanged(telemetry, program, requests=sent) == ["RuntimeError", "MaxTurnsExceeded"]
