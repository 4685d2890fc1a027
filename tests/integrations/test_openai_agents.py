import asyncio
import gc
import json
import weakref
from unittest.mock import ANY

import pytest

pytest.importorskip("agents")

import agents
from agents import Agent, GuardrailFunctionOutput, RunConfig, Runner, function_tool
from agents.testing.model import ModelStep, ScriptedModel, assistant_message, function_call
from opentelemetry import context
from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import spanloom
from tests.support import openai_replies as replies
from tests.support.http import STALL, Script, sse_reply
from tests.support.modes import collect_garbage, read_all
from tests.support.telemetry import PRICED

SECRET = "wombat7731"
CHAT, ROOT = "chat gpt-4o-mini", "invoke_agent triage"


@pytest.fixture(autouse=True, params=[False, True], ids=["sdk_tracing_off", "sdk_tracing_on"])
def sdk_tracing(request):
    agents.set_trace_processors([])  # The default processor uploads to OpenAI.
    agents.set_tracing_disabled(not request.param)
    yield
    agents.set_tracing_disabled(True)


async def run_plain(agent, question="Weather?", **options):
    return await Runner.run(agent, question, **options)


async def run_streamed(agent, question="Weather?", **options):
    result = Runner.run_streamed(agent, question, **options)
    await read_all(result.stream_events())
    return result


@pytest.fixture(params=[run_plain, run_streamed], ids=["plain", "streamed"])
def run(request):
    return request.param


@function_tool
def weather(city: str) -> str:
    """Look up the weather."""
    return f"Sunny in {city}"


def calls(*names, prefix="call", **arguments):
    items = [
        {"type": "function_call", "id": f"fc_{n}", "call_id": f"{prefix}_{n}", "name": name}
        | {"arguments": json.dumps(arguments)}
        for n, name in enumerate(names, 1)
    ]
    return replies.responses(output=items)


def model(*script):
    script = script[0] if script and isinstance(script[0], Script) else Script(*script, replies.responses())
    return agents.OpenAIResponsesModel(replies.MODEL, replies.client(script, True))


def triage(*script, **options):
    return Agent("triage", model=model(*script), **options)


def status(span):
    return span.status.status_code.name


async def test_turn(telemetry, run):
    @function_tool
    def weather(city: str) -> str:
        with telemetry.tracer.start_as_current_span("own"):
            return SECRET

    telemetry.instrument()
    before = context.get_current()
    agent = triage(calls("weather", city=SECRET), tools=[weather], instructions=SECRET)
    result = await run(agent, SECRET, run_config=RunConfig(group_id="c1"))
    assert (result.final_output, context.get_current()) == ("Sunny.", before)
    assert telemetry.tree() == [ROOT, f"  {CHAT}", "  execute_tool weather", "    own", f"  {CHAT}"]
    root = telemetry.attributes(ROOT)
    assert (root.pop("app.ttft_ms", None) is not None) == (run is run_streamed)
    assert root == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "openai",
        "gen_ai.agent.name": "triage",
        "gen_ai.conversation.id": "c1",
        "gen_ai.usage.input_tokens": 46,
        "gen_ai.usage.output_tokens": 14,
        "app.cost_usd": ANY,
        "app.llm_calls": 2,
        "app.config_hash": ANY,
        "app.tool_calls": 1,
        "app.outcome": "success",
    }
    assert telemetry.attributes("execute_tool") == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "weather",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "call_1",
        "gen_ai.agent.name": "triage",
        "gen_ai.conversation.id": "c1",
        "app.tool.status": "ok",
        "spanloom.arguments_hash": ANY,
    }
    for chat in telemetry.named("chat"):
        assert chat.attributes["server.address"] == "llm.test"
        assert "spanloom.ended_early" not in chat.attributes
    assert SECRET.encode() not in telemetry.otlp_bytes()


async def test_content_in_openinference(telemetry, run):
    telemetry.instrument(convention="openinference", capture_content=True)
    await run(triage(calls("weather", city="Oslo"), tools=[weather]))
    root, tool = telemetry.attributes(ROOT), telemetry.attributes("execute_tool")
    assert (root["openinference.span.kind"], tool["openinference.span.kind"]) == ("AGENT", "TOOL")
    assert "Weather?" in root["input.value"] and "Sunny." in root["output.value"]
    assert (json.loads(tool["input.value"]), tool["output.value"]) == ({"city": "Oslo"}, "Sunny in Oslo")
    assert tool["tool.description"] == "Look up the weather."
    assert not [key for span in telemetry.spans for key in span.attributes if key.startswith("gen_ai.")]


def test_run_sync_sends_the_same_requests_and_undoes(telemetry):
    def requests():
        script = Script(calls("weather", city="Oslo"), replies.responses())
        assert Runner.run_sync(triage(script, tools=[weather]), "Weather?").final_output == "Sunny."
        return script.bodies

    telemetry.instrument()
    traced = requests()
    spanloom.uninstrument()
    assert requests() == traced
    assert telemetry.tree() == [ROOT, f"  {CHAT}", "  execute_tool weather", f"  {CHAT}"]


async def test_handoffs(telemetry, run):
    telemetry.instrument()
    refunds = Agent("refunds", model=model(calls("weather", prefix="w", city="Oslo")), tools=[weather])
    billing = Agent("billing", model=model(calls("transfer_to_refunds", prefix="r")), handoffs=[refunds])
    before = context.get_current()
    await run(triage(calls("transfer_to_billing"), handoffs=[billing]))
    assert context.get_current() == before
    assert telemetry.tree() == [
        ROOT,
        f"  {CHAT}",
        "  execute_tool transfer_to_billing",
        "  invoke_agent billing",
        f"    {CHAT}",
        "    execute_tool transfer_to_refunds",
        "  invoke_agent refunds",
        f"    {CHAT}",
        "    execute_tool weather",
        f"    {CHAT}",
    ]
    assert telemetry.attributes(ROOT)["gen_ai.usage.input_tokens"] == 4 * 23
    assert telemetry.attributes("execute_tool weather")["gen_ai.agent.name"] == "refunds"


async def test_agent_as_tool(telemetry, run):
    telemetry.instrument()
    expert = Agent("expert", model=model()).as_tool("ask", "Ask.")
    await run(triage(calls("ask", input="?"), tools=[expert]))
    tool = ["  execute_tool ask", "    invoke_agent expert", f"      {CHAT}"]
    assert telemetry.tree() == [ROOT, f"  {CHAT}", *tool, f"  {CHAT}"]
    assert telemetry.attributes(ROOT)["app.llm_calls"] == 3


async def test_trace_block_is_one_workflow(telemetry, run):
    telemetry.instrument()
    before = context.get_current()
    with agents.trace("support", group_id="c2"):
        await run(triage())
        await run(triage())
    assert context.get_current() == before
    assert telemetry.tree() == ["invoke_workflow support", *[f"  {ROOT}", f"    {CHAT}"] * 2]
    assert {span.attributes["gen_ai.conversation.id"] for span in telemetry.spans} == {"c2"}
    assert telemetry.attributes("invoke_workflow")["app.llm_calls"] == 2


async def test_session_is_the_conversation(telemetry, run):
    telemetry.instrument()
    session = agents.SQLiteSession("s1")
    await run(triage(), session=session)
    session.close()
    assert {span.attributes["gen_ai.conversation.id"] for span in telemetry.spans} == {"s1"}


async def test_concurrent_runs(telemetry, run):
    telemetry.instrument()
    script = calls("weather", "weather", city="Oslo")
    await asyncio.gather(*(run(triage(script, tools=[weather])) for _ in range(4)))
    assert telemetry.tree() == [ROOT, f"  {CHAT}", *["  execute_tool weather"] * 2, f"  {CHAT}"] * 4


async def fail(city: str) -> str:
    raise KeyError(city)


async def stall(city: str) -> str:
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("function", "options", "arguments", "error_type"),
    [
        (fail, {}, {"city": SECRET}, "KeyError"),
        (fail, {"failure_error_function": lambda *_: "Sorry."}, {"city": SECRET}, "KeyError"),
        (fail, {}, {"town": SECRET}, "agents.exceptions.ModelBehaviorError"),
        (stall, {"timeout": 0.01}, {"city": SECRET}, "agents.exceptions.ToolTimeoutError"),
    ],
)
async def test_error_turned_into_text(telemetry, run, function, options, arguments, error_type):
    telemetry.instrument()
    await run(triage(calls(function.__name__, **arguments), tools=[function_tool(function, **options)]))
    tool = telemetry.one("execute_tool")
    assert (status(tool), tool.attributes["error.type"]) == ("ERROR", error_type)
    assert tool.attributes["app.tool.status"] == "error"
    assert tool.attributes.get("app.tool.args_valid") == (False if "town" in arguments else None)
    assert telemetry.attributes(ROOT)["app.outcome"] == "success"
    assert SECRET.encode() not in telemetry.otlp_bytes()


async def test_error_that_ends_the_run(telemetry, run):
    telemetry.instrument()
    with pytest.raises(agents.UserError):
        await run(
            triage(calls("fail", city=SECRET), tools=[function_tool(fail, failure_error_function=None)])
        )
    assert telemetry.attributes("execute_tool")["error.type"] == "KeyError"
    assert (status(telemetry.one(ROOT)), telemetry.attributes(ROOT)["app.outcome"]) == ("ERROR", "error")
    assert SECRET.encode() not in telemetry.otlp_bytes()


async def test_model_failure(telemetry, run):
    telemetry.instrument()
    with pytest.raises(Exception, match="Refused"):
        await run(triage(Script(replies.refusal(400))))
    assert [(span.name, status(span)) for span in telemetry.spans] == [(ROOT, "ERROR"), (CHAT, "ERROR")]


async def test_custom_tool_error(telemetry, run):
    def invoke(run_context, text):
        raise KeyError(text)

    telemetry.instrument(capture_content=True)
    call = {"type": "custom_tool_call", "id": "ct_1", "call_id": "call_1", "name": "grep", "input": "needle"}
    tool = agents.CustomTool(name="grep", description="Search.", on_invoke_tool=invoke)
    await run(triage(replies.responses(output=[call]), tools=[tool]))
    attributes = telemetry.attributes("execute_tool grep")
    assert (attributes["error.type"], attributes["gen_ai.tool.call.id"]) == ("KeyError", "call_1")
    assert "needle" in attributes["gen_ai.tool.call.arguments"]


@pytest.mark.parametrize(("decision", "tool_status"), [("approved", "ok"), ("rejected", "denied")])
async def test_approval(telemetry, run, decision, tool_status):
    @function_tool(needs_approval=True)
    def refund() -> str:
        return "Done."

    telemetry.instrument()
    agent = triage(calls("refund"), tools=[refund])
    result = await run(agent, run_config=RunConfig(group_id="c1"))
    tool = telemetry.attributes("execute_tool")
    assert (tool["app.tool.status"], tool["app.approval.status"]) == ("pending_approval", "pending")
    assert telemetry.attributes(ROOT)["app.outcome"] == "paused"
    assert {status(span) for span in telemetry.spans} == {"UNSET"}

    telemetry.clear()
    state = result.to_state()
    (state.approve if decision == "approved" else state.reject)(result.interruptions[0])
    await run(agent, state, run_config=RunConfig(group_id="c1"))
    assert telemetry.tree() == [ROOT, "  execute_tool refund", f"  {CHAT}"]
    tool = telemetry.attributes("execute_tool")
    assert (tool["app.tool.status"], tool["app.approval.status"]) == (tool_status, decision)
    assert tool["gen_ai.tool.call.id"] == "call_1"


async def test_approval_inside_an_agent_tool(telemetry, run):
    telemetry.instrument()
    guarded = function_tool(fail, needs_approval=True)
    expert = Agent("expert", model=model(calls("fail", prefix="f", city="Oslo")), tools=[guarded])
    await run(triage(calls("ask", input="?"), tools=[expert.as_tool("ask", "Ask.")]))
    assert [span.attributes["app.tool.status"] for span in telemetry.named("execute")] == [
        "pending_approval"
    ] * 2
    assert telemetry.attributes(ROOT)["app.outcome"] == "paused"


@pytest.mark.parametrize("blocks", [False, True])
@pytest.mark.parametrize("stage", ["input", "output"])
async def test_guardrail(telemetry, run, stage, blocks):
    def topic(run_context, agent, text):
        return GuardrailFunctionOutput(SECRET, blocks)

    telemetry.instrument()
    agent = triage(**{f"{stage}_guardrails": [getattr(agents, f"{stage}_guardrail")(topic)]})
    if blocks:
        with pytest.raises(agents.AgentsException, match="triggered tripwire"):
            await run(agent)
    else:
        await run(agent)
    await collect_garbage(1)
    assert "  apply_guardrail topic" in telemetry.tree()
    assert telemetry.attributes("apply_guardrail") == {
        "gen_ai.operation.name": "apply_guardrail",
        "app.guardrail.name": "topic",
        "app.guardrail.stage": stage,
        "app.guardrail.decision": "block" if blocks else "allow",
    }
    assert telemetry.attributes(ROOT)["app.outcome"] == ("blocked" if blocks else "success")
    assert {status(span) for span in telemetry.spans} == {"UNSET"}


@pytest.mark.parametrize("stage", ["tool_input", "tool_output"])
async def test_tool_guardrail(telemetry, run, stage):
    def check(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("No.", output_info="too cold")

    def forecast() -> str:
        return "Snow."

    telemetry.instrument(capture_content=True)
    tool = function_tool(forecast, **{f"{stage}_guardrails": [getattr(agents, f"{stage}_guardrail")(check)]})
    await run(triage(calls("forecast"), tools=[tool]))
    assert telemetry.tree()[2:4] == ["  execute_tool forecast", "    apply_guardrail check"]
    guardrail = telemetry.attributes("apply_guardrail")
    found = [guardrail[f"app.guardrail.{key}"] for key in ("stage", "decision", "reason")]
    assert found == [stage, "block", "too cold"]
    assert telemetry.attributes("execute")["app.tool.status"] == ("denied" if stage == "tool_input" else "ok")


@pytest.mark.parametrize("handled", [False, True])
async def test_max_turns(telemetry, run, handled):
    telemetry.instrument()
    agent = triage(calls("weather", city="Oslo"), tools=[weather])
    if handled:
        await run(agent, max_turns=1, error_handlers={"max_turns": lambda _: "I give up."})
    else:
        with pytest.raises(agents.MaxTurnsExceeded):
            await run(agent, max_turns=1)
    root = telemetry.one(ROOT)
    assert (root.attributes["app.step_limit_hit"], root.attributes["app.outcome"]) == (True, "step_limit")
    assert root.attributes.get("error.type") == (None if handled else "agents.exceptions.MaxTurnsExceeded")


async def test_cancelled_in_a_tool(telemetry, run):
    @function_tool
    async def wait() -> str:
        waiting.set()
        await asyncio.Event().wait()

    telemetry.instrument()
    waiting = asyncio.Event()
    task = asyncio.create_task(run(triage(calls("wait"), tools=[wait])))
    await waiting.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await collect_garbage(1)
    assert telemetry.attributes(ROOT)["app.outcome"] == "cancelled"
    assert telemetry.attributes("execute_tool")["app.tool.status"] == "cancelled"
    assert {status(span) for span in telemetry.spans} == {"UNSET"}


async def test_stream_cancelled_halfway_keeps_its_text(telemetry):
    telemetry.instrument(capture_content=True)
    script = Script(sse_reply([*replies.response_events(replies.response())[:4], STALL]))
    result = Runner.run_streamed(triage(script), "Weather?")
    await script.stalled.wait()
    result.cancel()
    await read_all(result.stream_events())
    await collect_garbage(1)
    assert telemetry.attributes(ROOT)["app.outcome"] == "cancelled"
    assert '"Sun"' in telemetry.attributes(CHAT)["gen_ai.output.messages"]


@pytest.mark.parametrize("events_read", [0, 1])
async def test_abandoned_stream(telemetry, events_read):
    telemetry.instrument()
    result = Runner.run_streamed(triage(calls("weather", city="Oslo"), tools=[weather]), "Weather?")
    task = result.run_loop_task
    if events_read:
        async for _ in result.stream_events():
            break
    del result
    await collect_garbage(1)
    await asyncio.wait([task])
    assert telemetry.tree()[0] == ROOT


async def test_model_with_no_client_beneath(telemetry, run):
    class Delegating(agents.Model):
        async def get_response(self, *args, **kwargs):
            return await inner.get_response(*args, **kwargs)

        def stream_response(self, *args, **kwargs):
            return inner.stream_response(*args, **kwargs)

    telemetry.instrument(capture_content=True)
    usage = agents.Usage(requests=1, input_tokens=11, output_tokens=3, total_tokens=14)
    call = function_call("weather", {"city": "Oslo"}, call_id="call_1")
    inner = ScriptedModel([ModelStep(output=[call], usage=usage), [assistant_message("Sunny.")]])
    inner.model = "own-model"
    settings = agents.ModelSettings(temperature=0.5)
    await run(
        Agent("triage", model=Delegating(), tools=[weather], instructions="Help.", model_settings=settings)
    )
    assert telemetry.tree() == [ROOT, "  chat own-model", "  execute_tool weather", "  chat own-model"]
    first, second = (span.attributes for span in telemetry.named("chat"))
    assert (first["gen_ai.usage.input_tokens"], first["gen_ai.request.temperature"]) == (11, 0.5)
    assert first["app.tool_calls_requested"] == ("weather",)
    assert json.loads(first["gen_ai.tool.definitions"])[0]["name"] == "weather"
    assert ("gen_ai.response.time_to_first_chunk" in first) == (run is run_streamed)
    assert "gen_ai.usage.input_tokens" not in second and "spanloom.ended_early" not in second
    assert [item["role"] for item in json.loads(second["gen_ai.input.messages"])] == [
        "user",
        "assistant",
        "tool",
    ]
    assert json.loads(second["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "Sunny."}]


@pytest.mark.parametrize("client_is_traced", [False, True])
async def test_chat_completions_model(telemetry, run, client_is_traced):
    telemetry.instrument()
    if not client_is_traced:
        spanloom.OpenAIInstrumentor().uninstrument()
    chat = agents.OpenAIChatCompletionsModel(replies.MODEL, replies.client(Script(replies.chat()), True))
    await run(Agent("triage", model=chat))
    assert telemetry.tree() == [ROOT, f"  {CHAT}"]
    expected = {"gen_ai.provider.name": "openai", "gen_ai.usage.input_tokens": 23, **PRICED}
    assert {key: telemetry.attributes(CHAT).get(key) for key in expected} == expected
    assert telemetry.attributes(CHAT).get("gen_ai.response.id") == (
        "chatcmpl-1" if client_is_traced else None
    )


async def test_suppressed_and_unsampled(telemetry, run):
    def handing_over():
        return triage(calls("transfer_to_billing"), handoffs=[Agent("billing", model=model())])

    telemetry.instrument()
    with suppress_instrumentation():
        await run(handing_over())
    telemetry.use_provider(sampler=ALWAYS_OFF)
    telemetry.instrument()
    assert (await run(handing_over())).final_output == "Sunny."
    assert not telemetry.spans


async def test_nothing_is_kept(telemetry, run):
    telemetry.instrument(capture_content=True)
    agent = triage(calls("weather", city="Oslo"), tools=[weather])
    await run(agent)
    reference = weakref.ref(agent)
    del agent
    await collect_garbage(1)
    gc.collect()
    assert reference() is None
