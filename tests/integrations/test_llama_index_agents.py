import asyncio
import json
from unittest.mock import ANY

import pytest
from llama_index.core import memory as memories
from llama_index.core.tools import FunctionTool, QueryEngineTool, ToolSelection, calling
from llama_index.core.workflow import (
    Context,
    Event,
    HumanResponseEvent,
    InputRequiredEvent,
    StartEvent,
    StopEvent,
    Workflow,
    step,
)

from tests.support import openai_replies as replies
from tests.support.http import Script
from tests.support.llama_index_parts import LocalModel, before_end, call, endings, openai_model, weather_index

try:
    from llama_index.core.agent import workflow as agents
except ImportError:
    agents = None

needs_agents = pytest.mark.skipif(agents is None, reason="this release has no workflow agents")
CHAT = "  chat gpt-4o-mini"


def forecast(city: str) -> str:
    """Tell the weather."""
    if city == "Atlantis":
        raise LookupError("no Atlantis")
    return f"Sun in {city}."


def asking(*calls):
    """A model that makes these calls, and then answers."""
    requests = [replies.tool_call(f"call_{n}", name, **given) for n, (name, given) in enumerate(calls)]
    return openai_model(Script(replies.chat(tool_calls=requests), replies.chat()))


def agent(llm, *tools, name="helper", **options):
    return agents.FunctionAgent(name=name, description="Helps.", llm=llm, tools=list(tools), **options)


async def test_tool(telemetry, is_async):
    telemetry.instrument(capture_content=True)
    tool = FunctionTool.from_defaults(forecast, description="Tell the weather.")
    selection = ToolSelection(tool_id="call_7", tool_name="forecast", tool_kwargs={"city": "Oslo"})
    output = await call(calling, "call_tool_with_selection", is_async, selection, [tool])
    assert output.content == "Sun in Oslo."
    assert telemetry.attributes() == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "forecast",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.description": "Tell the weather.",
        "gen_ai.tool.call.id": "call_7",
        "gen_ai.tool.call.arguments": '{"city":"Oslo"}',
        "gen_ai.tool.call.result": "Sun in Oslo.",
        "app.tool.status": "ok",
        "spanloom.arguments_hash": ANY,
    }


async def test_query_engine_tool_holds_its_work(telemetry, is_async):
    telemetry.instrument()
    tool = QueryEngineTool.from_defaults(weather_index().as_query_engine(llm=LocalModel()), name="search")
    await call(tool, "call", is_async, "Weather?")
    assert telemetry.tree() == [
        "execute_tool search",
        "  retrieval weather",
        "    embeddings local-vectors",
        "  text_completion local",
    ]


async def test_own_span_nests_in_a_sync_tool_on_the_thread_pool(telemetry):
    tool = FunctionTool.from_defaults(lambda: telemetry.tracer.start_span("mine").end(), name="work")
    telemetry.instrument()
    await tool.acall()
    assert telemetry.tree() == ["execute_tool work", "  mine"]


@needs_agents
async def test_agent_with_parallel_calls_of_one_tool(telemetry):
    telemetry.instrument(capture_content=True)
    llm = asking(("forecast", {"city": "Oslo"}), ("forecast", {"city": "Rome"}))
    assert str(await agent(llm, forecast).run(user_msg="Weather?")) == "Sunny."
    assert telemetry.tree() == ["invoke_agent helper", CHAT, *["  execute_tool forecast"] * 2, CHAT]
    tools = [span.attributes for span in telemetry.named("execute_tool")]
    assert {tool["gen_ai.tool.call.id"]: tool["gen_ai.tool.call.result"] for tool in tools} == {
        "call_0": "Sun in Oslo.",
        "call_1": "Sun in Rome.",
    }
    root = telemetry.attributes("invoke_agent")
    assert json.loads(root.pop("gen_ai.input.messages"))[0]["parts"] == [
        {"type": "text", "content": "Weather?"}
    ]
    assert json.loads(root.pop("gen_ai.output.messages"))[0]["parts"] == [
        {"type": "text", "content": "Sunny."}
    ]
    assert root == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "openai",
        "gen_ai.agent.name": "helper",
        "gen_ai.agent.description": "Helps.",
        "gen_ai.usage.input_tokens": 46,
        "gen_ai.usage.output_tokens": 14,
        "app.cost_usd": ANY,
        "app.llm_calls": 2,
        "app.config_hash": ANY,
        "app.tool_calls": 2,
        "app.ttft_ms": ANY,
        "app.outcome": "success",
    }


@needs_agents
async def test_agents_own_steps_on_request(telemetry):
    telemetry.instrument(detail="steps")
    await agent(asking(("forecast", {"city": "Oslo"})), forecast).run(user_msg="Weather?")
    tree = telemetry.tree()
    assert tree[tree.index("  execute_step call_tool") + 1] == "    execute_tool forecast"
    assert telemetry.attributes("execute_tool")["gen_ai.tool.call.id"] == "call_0"


@needs_agents
async def test_failures_that_the_agent_hides_from_its_caller(telemetry):
    telemetry.instrument()
    await agent(asking(("forecast", {"city": "Atlantis"}), ("invented", {})), forecast).run(
        user_msg="Weather?"
    )
    tools = {span.attributes["gen_ai.tool.call.id"]: span for span in telemetry.named("execute_tool")}
    assert [endings(telemetry)[tools[key].name] for key in sorted(tools)] == ["LookupError", "tool_not_found"]
    assert endings(telemetry)["invoke_agent helper"] is None
    assert b"Atlantis" not in telemetry.otlp_bytes()


@needs_agents
@pytest.mark.parametrize("method", ["force", "generate"])
async def test_step_limit(telemetry, method):
    telemetry.instrument()
    script = Script(replies.chat(tool_calls=[replies.tool_call("call_0", "forecast", city="Oslo")]))
    looping = agent(openai_model(script), forecast)
    if method == "force":
        with pytest.raises(Exception, match="Max iterations"):
            await looping.run(user_msg="Weather?", max_iterations=2)
    elif hasattr(looping, "early_stopping_method"):
        await looping.run(user_msg="Weather?", max_iterations=2, early_stopping_method=method)
    else:
        pytest.skip("this release always raises")
    root = telemetry.attributes("invoke_agent")
    assert (root["app.step_limit_hit"], root["app.outcome"]) == (True, "step_limit")


@needs_agents
@pytest.mark.parametrize("answered", [True, False])
async def test_waiting_for_a_person_is_no_error(telemetry, answered):
    async def delete(ctx: Context) -> str:
        """Delete it."""
        question = InputRequiredEvent(prefix="Sure?")
        return (
            await ctx.wait_for_event(HumanResponseEvent, waiter_id="sure", waiter_event=question)
        ).response

    telemetry.instrument(capture_content=True)
    handler = agent(asking(("delete", {})), delete).run(user_msg="Delete it.")
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent) and answered:
            handler.ctx.send_event(HumanResponseEvent(response="yes"))
        elif isinstance(event, InputRequiredEvent):
            await handler.cancel_run()
            break
    await asyncio.gather(handler, return_exceptions=True)
    await before_end()
    assert all(span.status.is_ok and not span.events for span in telemetry.spans)
    statuses = [span.attributes["app.tool.status"] for span in telemetry.named("execute_tool")]
    outcome = telemetry.attributes("invoke_agent")["app.outcome"]
    if not hasattr(handler, "_result_task") and len(statuses) == 1 and statuses != ["pending_approval"]:
        # Older releases wait inside the tool, instead of running it again.
        assert (statuses, outcome) == ((["ok"], "success") if answered else (["cancelled"], "cancelled"))
    elif answered:
        assert (statuses, outcome) == (["pending_approval", "ok"], "success")
    else:
        assert (statuses, outcome) == (["pending_approval"], "paused")


@needs_agents
async def test_handoff_gives_each_agent_a_span(telemetry):
    telemetry.instrument()
    desk = agent(asking(("handoff", {"to_agent": "expert", "reason": "Hard."})), forecast, name="desk")
    expert = agent(asking(("forecast", {"city": "Oslo"})), forecast, name="expert")
    await agents.AgentWorkflow([desk, expert], root_agent="desk").run(user_msg="Weather?")
    assert telemetry.tree() == [
        "invoke_workflow AgentWorkflow",
        "  invoke_agent desk",
        f"  {CHAT}",
        "    execute_tool handoff",
        "  invoke_agent expert",
        f"  {CHAT}",
        "    execute_tool forecast",
        f"  {CHAT}",
    ]
    assert telemetry.attributes("execute_tool forecast")["gen_ai.agent.name"] == "expert"
    assert telemetry.attributes("invoke_workflow")["app.llm_calls"] == 3


@needs_agents
async def test_react_agent_on_a_model_without_an_sdk(telemetry):
    telemetry.instrument()
    await agents.ReActAgent(name="thinker", llm=LocalModel(), tools=[forecast]).run(user_msg="Weather?")
    assert telemetry.tree() == ["invoke_agent thinker", "  chat local"]


@needs_agents
async def test_session_of_the_memory_is_the_conversation(telemetry):
    telemetry.instrument()
    memory = memories.Memory.from_defaults(session_id="talk-1")
    await agent(openai_model(Script(replies.chat())), forecast).run(user_msg="Weather?", memory=memory)
    await memory.sql_store._async_engine.dispose()
    assert telemetry.tree() == ["invoke_agent helper", CHAT]
    assert {span.attributes["gen_ai.conversation.id"] for span in telemetry.spans} == {"talk-1"}


def test_legacy_agent(telemetry):
    legacy = pytest.importorskip("llama_index.core.agent.function_calling.base", reason="removed in 0.13")
    telemetry.instrument()
    tools = [FunctionTool.from_defaults(forecast)]
    legacy.FunctionCallingAgent.from_tools(tools, llm=asking(("forecast", {"city": "Oslo"}))).chat("Weather?")
    assert telemetry.tree() == ["invoke_agent FunctionCallingAgent", CHAT, "  execute_tool forecast", CHAT]
    assert telemetry.attributes("execute_tool")["gen_ai.tool.call.id"] == "call_0"


@needs_agents
async def test_memory_in_a_real_database_keeps_its_sql_spans(telemetry, tmp_path):
    telemetry.instrument()
    memory = memories.Memory.from_defaults(async_database_uri=f"sqlite+aiosqlite:///{tmp_path}/chat.db")
    await agent(openai_model(Script(replies.chat())), forecast).run(user_msg="Weather?", memory=memory)
    await memory.sql_store._async_engine.dispose()
    assert "  INSERT llama_index_memory" in telemetry.tree()


async def test_hand_written_agent_gets_the_call_id_from_an_earlier_step(telemetry):
    class Planned(Event):
        pass

    class Loop(Workflow):
        @step
        async def plan(self, ev: StartEvent) -> Planned:
            await asking(("forecast", {"city": "Oslo"})).achat_with_tools([tool], user_msg="Weather?")
            return Planned()

        @step
        async def act(self, ev: Planned) -> StopEvent:
            return StopEvent(result=tool(city="Oslo"))

    telemetry.instrument()
    tool = FunctionTool.from_defaults(forecast)
    await Loop().run()
    assert telemetry.attributes("execute_tool")["gen_ai.tool.call.id"] == "call_0"
