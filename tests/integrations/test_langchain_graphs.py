import asyncio
import copy
import gc
import json
import weakref
from unittest.mock import ANY

import pytest
import sqlalchemy
from langchain_core.tools import tool
from langgraph import types
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

import spanloom
from spanloom.runtime.operation import current_operation
from tests.support import langchain as lc
from tests.support import openai_replies as replies
from tests.support.modes import collect_garbage, done, read_one

CHAT = f"  {lc.CHAT}"
SAVED_AT_EXIT = {"durability": "exit"} if hasattr(types, "Durability") else {"checkpoint_during": False}


@tool
def weather(city: str) -> str:
    """Look up the weather."""
    return "Rain."


@tool
def refund(amount: int) -> str:
    """Pay back, if a person agrees."""
    return f"Answer: {interrupt('Refund?')}"


WEATHER = replies.tool_call("call_1", "weather", city="Oslo")
REFUND = replies.tool_call("call_2", "refund", amount=5)


def draft(state):
    return {"value": "draft"}


def review(state):
    return {"value": interrupt("Publish?")}


def linked(span):
    return [(link.context.trace_id, link.context.span_id) for link in span.links]


def ids(span):
    return [(span.context.trace_id, span.context.span_id)]


@pytest.mark.parametrize("method", lc.METHODS)
async def test_agent(telemetry, method):
    telemetry.instrument(capture_content=True)
    agent = lc.agent(lc.calling(WEATHER), [weather], checkpointer=InMemorySaver())
    await lc.run(agent, method, lc.QUESTION, lc.THREAD)
    assert telemetry.tree() == ["invoke_agent helper", CHAT, "  execute_tool weather", CHAT]
    attributes = telemetry.attributes("invoke_agent")
    (asked,), (answered,) = (
        json.loads(attributes.pop(f"gen_ai.{way}.messages")) for way in ("input", "output")
    )
    assert (asked["parts"][0]["content"], answered["parts"][0]["content"]) == ("Weather?", "Sunny.")
    assert attributes == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "openai",
        "gen_ai.agent.name": "helper",
        "gen_ai.conversation.id": "thread-7",
        "app.turn_index": 0,
        "gen_ai.usage.input_tokens": 46,
        "gen_ai.usage.output_tokens": 14,
        "app.cost_usd": ANY,
        "app.llm_calls": 2,
        "app.config_hash": ANY,
        "app.tool_calls": 1,
        "app.outcome": "success",
        "app.graph.path": (ANY, "tools", ANY),
        "app.graph.checkpoint_id": agent.get_state(lc.THREAD).config["configurable"]["checkpoint_id"],
        "app.graph.stop_reason": "completed",
    }


def test_steps_show_an_agents_own_nodes(telemetry):
    telemetry.instrument(detail="steps")
    lc.agent(lc.calling(WEATHER), [weather]).invoke(lc.QUESTION)
    assert "  execute_step tools" in telemetry.tree()


def test_tool_that_the_model_made_up(telemetry):
    telemetry.instrument()
    lc.agent(lc.calling(replies.tool_call("call_1", "teleport")), [weather]).invoke(lc.QUESTION)
    attributes = telemetry.attributes("execute_tool")
    assert (attributes["error.type"], attributes["gen_ai.tool.call.id"]) == ("tool_not_found", "call_1")


@pytest.mark.parametrize("method", lc.METHODS)
async def test_nodes_subgraphs_and_what_runs_in_them(telemetry, method):
    telemetry.instrument()

    def query(state):
        with (
            telemetry.tracer.start_as_current_span("own"),
            sqlalchemy.create_engine("sqlite://").connect() as db,
        ):
            db.exec_driver_sql("SELECT 1")
        replies.client(lc.Script(replies.chat())).chat.completions.create(model=replies.MODEL, messages=[])

    await lc.run(lc.graph(draft, ("research", lc.graph(query, name=None))), method, {"value": ""})
    assert telemetry.tree() == [
        "invoke_workflow flow",
        "  execute_step draft",
        "  invoke_workflow research",
        "    execute_step query",
        "      own",
        "        SELECT",
        f"    {CHAT}",
    ]
    assert telemetry.attributes("invoke_workflow flow")["app.graph.path"] == ("draft", "research")


async def test_parallel_branches(telemetry, is_async):
    telemetry.instrument()
    builder = StateGraph(lc.State)
    for name in ("left", "right"):
        builder.add_node(name, lambda state, name=name: lc.ChatLocal(model=name).invoke("Hi") and None)
        builder.add_edge(START, name)
    await lc.invoke(builder.compile(), is_async, {"value": ""})
    root, *lines = telemetry.tree()
    assert root == "invoke_workflow"
    assert set(zip(lines[::2], lines[1::2], strict=True)) == {
        (f"  execute_step {name}", f"    chat {name}") for name in ("left", "right")
    }


def test_functional_api(telemetry):
    telemetry.instrument()

    @task
    def double(number):
        return number * 2

    @entrypoint()
    def compute(number):
        return double(number).result()

    assert compute.invoke(2) == 4
    assert telemetry.tree() == ["invoke_workflow compute", "  execute_step double"]


def test_updating_state_is_not_a_run(telemetry):
    telemetry.instrument()
    builder = StateGraph(lc.State).add_node(draft).add_edge(START, "draft")
    flow = builder.add_conditional_edges("draft", lambda state: "__end__").compile(InMemorySaver())
    flow.update_state(lc.THREAD, {"value": "edited"}, as_node="draft")
    flow.get_graph()
    assert not telemetry.spans


async def test_command_to_the_parent_is_no_error(telemetry, is_async):
    telemetry.instrument()
    inner = lc.graph(
        ("leave", lambda state: Command(graph=Command.PARENT, update={"value": "up"})), name="in"
    )
    assert await lc.invoke(lc.graph(("inner", inner)), is_async, {"value": ""}) == {"value": "up"}
    assert [(span.status.is_ok, span.events) for span in telemetry.spans] == [(True, ())] * 3
    assert telemetry.attributes("invoke_workflow in")["app.graph.stop_reason"] == "handoff"


async def test_node_retries(telemetry, is_async):
    telemetry.instrument()

    def flaky(state):
        raise ConnectionError

    policy = RetryPolicy(initial_interval=0, jitter=False, max_attempts=2)
    flow = lc.graph(flaky)
    flow.retry_policy = [policy]
    with pytest.raises(ConnectionError):
        await lc.invoke(flow, is_async, {"value": ""})
    assert telemetry.tree() == [
        "invoke_workflow flow",
        "  execute_step flaky",
        "    attempt 1",
        "    attempt 2",
    ]
    assert telemetry.attributes("invoke_workflow")["app.graph.stop_reason"] == "error"


async def test_left_early(telemetry, is_async):
    telemetry.instrument()
    flow = lc.graph(draft, ("second", draft))
    await read_one(flow.astream({"value": ""}) if is_async else flow.stream({"value": ""}))
    await collect_garbage()
    assert telemetry.tree() == ["invoke_workflow flow", "  execute_step draft"]
    assert telemetry.attributes("invoke_workflow")["app.outcome"] == "abandoned"


async def test_cancelled(telemetry):
    telemetry.instrument()
    waiting = asyncio.Event()

    async def wait(state):
        waiting.set()
        await asyncio.Event().wait()

    running = asyncio.create_task(lc.graph(wait).ainvoke({"value": ""}))
    await asyncio.wait_for(waiting.wait(), 30)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert [span.attributes["spanloom.ended_early"] for span in telemetry.spans] == ["cancelled"] * 2


def limit_of(telemetry):
    root = telemetry.spans[0].attributes
    return root["app.step_limit_hit"], root["app.graph.stop_reason"], root["app.outcome"]


async def test_recursion_limit(telemetry, is_async):
    telemetry.instrument()
    flow = StateGraph(lc.State).add_node(draft).add_edge(START, "draft").add_edge("draft", "draft").compile()
    with pytest.raises(GraphRecursionError):
        await lc.invoke(flow, is_async, {"value": ""}, {"recursion_limit": 3})
    assert limit_of(telemetry) == (True, "recursion_limit", "step_limit")


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_react_agent_that_runs_out_of_steps(telemetry):
    from langgraph.prebuilt import create_react_agent

    telemetry.instrument()
    create_react_agent(lc.calling(WEATHER), [weather]).invoke(lc.QUESTION, {"recursion_limit": 2})
    assert telemetry.tree() == ["invoke_agent", CHAT]
    assert limit_of(telemetry) == (True, "recursion_limit", "step_limit")


@pytest.mark.parametrize("ending", ["end", "error"])
@pytest.mark.parametrize("kind", ["Model", "Tool"])
async def test_call_limits(telemetry, is_async, kind, ending):
    middleware = pytest.importorskip("langchain.agents.middleware")
    telemetry.instrument()
    limit = getattr(middleware, f"{kind}CallLimitMiddleware")(run_limit=1, exit_behavior=ending)
    agent = lc.agent(lc.chat_model(replies.chat(tool_calls=[WEATHER])), [weather], middleware=[limit])
    try:
        await lc.invoke(agent, is_async, lc.QUESTION)
    except Exception as error:
        assert (ending, type(error).__name__) == ("error", f"{kind}CallLimitExceededError")
    assert limit_of(telemetry) == (True, f"{kind.lower()}_call_limit", "step_limit")
    assert not telemetry.named("execute_step")


def in_another_process(saver):
    """A checkpointer that shares nothing with this one but the bytes that it stored."""
    spanloom.uninstrument()
    twin = InMemorySaver()
    twin.storage, twin.writes, twin.blobs = copy.deepcopy((saver.storage, saver.writes, saver.blobs))
    return twin


@pytest.mark.parametrize("options", [{}, SAVED_AT_EXIT], ids=["each_step", "at_exit"])
@pytest.mark.parametrize(
    ("answer", "verdict"), [("Yes", "approved"), ({"approved": False}, "rejected"), (7, None)]
)
async def test_paused_tool_and_the_run_that_resumes_it(telemetry, is_async, options, answer, verdict):
    telemetry.instrument()
    saver, model = InMemorySaver(), lc.calling(REFUND)
    await lc.invoke(
        lc.agent(model, [refund], checkpointer=saver), is_async, lc.QUESTION, lc.THREAD, **options
    )
    root, _, paused = telemetry.spans
    assert all(span.status.is_ok and not span.events for span in telemetry.spans)
    assert (root.attributes["app.outcome"], root.attributes["app.graph.stop_reason"]) == (
        "paused",
        "interrupt",
    )
    assert paused.attributes["app.tool.status"] == "pending_approval"

    agent = lc.agent(model, [refund], checkpointer=in_another_process(saver))
    telemetry.instrument().clear()
    await lc.invoke(agent, is_async, Command(resume=answer), lc.THREAD)
    new_root, resumed, _ = telemetry.spans
    assert (linked(new_root), linked(resumed)) == (ids(root), ids(paused))
    assert resumed.attributes.get("app.approval.status") == verdict

    telemetry.clear()
    await lc.invoke(agent, is_async, lc.QUESTION, lc.THREAD)
    assert not [span for span in telemetry.spans if span.links]


async def test_reader_that_leaves_at_the_interrupt(telemetry, is_async):
    telemetry.instrument()
    flow = lc.graph(("inner", lc.graph(review, name="inner")), checkpointer=InMemorySaver())
    stream = (flow.astream if is_async else flow.stream)({"value": ""}, lc.THREAD)
    assert "__interrupt__" in await read_one(stream)
    await done(stream.aclose() if is_async else stream.close())
    await lc.invoke(flow, is_async, Command(resume="yes"), lc.THREAD)
    first, second = telemetry.named("invoke_workflow flow")
    assert (first.attributes["app.outcome"], second.attributes["app.outcome"]) == ("paused", "success")
    assert linked(second) == ids(first)


def test_each_pause_at_one_checkpoint_links_to_the_one_before(telemetry):
    telemetry.instrument()
    twice = ("twice", lambda state: {"value": interrupt("One?") + interrupt("Two?")})
    flow = lc.graph(twice, checkpointer=InMemorySaver(), interrupt_before=["twice"])
    for given in ({"value": ""}, None, Command(resume="a"), Command(resume="b")):
        result = flow.invoke(given, lc.THREAD)
    assert result == {"value": "ab"}
    runs = telemetry.named("invoke_workflow")
    assert [linked(run) for run in runs] == [[], *map(ids, runs[:-1])]
    reasons = [run.attributes["app.graph.stop_reason"] for run in runs]
    assert reasons == ["interrupt_before", "interrupt", "interrupt", "completed"]


@pytest.mark.parametrize("is_edited", [False, True])
def test_pausing_looks_the_same_to_the_application(telemetry, is_edited):
    def story():
        flow = lc.graph(draft, review, checkpointer=InMemorySaver())
        seen = [[mode for mode, _ in flow.stream({"value": ""}, lc.THREAD, stream_mode=["debug", "values"])]]
        if is_edited:
            flow.update_state(lc.THREAD, {"value": "edited"})
        seen.append(flow.invoke(Command(resume="yes"), lc.THREAD))
        for state in flow.get_state_history(lc.THREAD):
            tasks = [(item.name, item.result, len(item.interrupts)) for item in state.tasks]
            seen.append((state.values, state.next, state.metadata, tasks))
        return seen

    untraced = story()
    telemetry.instrument(capture_content=True)
    assert story() == untraced
    assert [line for line in telemetry.tree() if line[0] != " "] == ["invoke_workflow flow"] * 2


async def test_checkpointer_that_refuses_our_write(telemetry, is_async, contained_errors):
    class Strict(InMemorySaver):
        def put_writes(self, config, writes, *arguments):
            if "spanloom" in writes[0][0]:
                raise PermissionError
            super().put_writes(config, writes, *arguments)

    telemetry.instrument()
    flow = lc.graph(review, checkpointer=Strict())
    await lc.invoke(flow, is_async, {"value": ""}, lc.THREAD)
    assert await lc.invoke(flow, is_async, Command(resume="yes"), lc.THREAD) == {"value": "yes"}
    assert isinstance(contained_errors.pop(), PermissionError)


@pytest.mark.parametrize("mode", [{}, {"interrupt_mode": "per_call"}], ids=["together", "per_call"])
@pytest.mark.parametrize(
    ("decision", "ending"), [("approve", ("approved", "ok")), ("reject", ("rejected", "denied"))]
)
async def test_human_in_the_loop_middleware(telemetry, is_async, mode, decision, ending):
    middleware = pytest.importorskip("langchain.agents.middleware")
    if mode and not hasattr(middleware.HumanInTheLoopMiddleware, "_resolve_per_call"):
        pytest.skip("needs interrupts per call")
    telemetry.instrument()
    gate = middleware.HumanInTheLoopMiddleware({"weather": True}, **mode)
    agent = lc.agent(lc.calling(WEATHER), [weather], middleware=[gate], checkpointer=InMemorySaver())
    await lc.invoke(agent, is_async, lc.QUESTION, lc.THREAD)
    answer = {"type": decision} if mode else {"decisions": [{"type": decision}]}
    await lc.invoke(agent, is_async, Command(resume=answer), lc.THREAD)
    root, call = "invoke_agent helper", "  execute_tool weather"
    assert telemetry.tree() == [root, CHAT, call, root, call, CHAT]
    paused, resumed = telemetry.named("execute_tool")
    states = [
        (span.attributes["app.approval.status"], span.attributes["app.tool.status"])
        for span in (paused, resumed)
    ]
    assert states == [("pending", "pending_approval"), ending]
    assert linked(resumed) == ids(paused)


def test_a_finished_graph_is_freed_without_the_collector(telemetry):
    telemetry.instrument(capture_content=True)
    operations = []

    def note(state):
        operations.append(weakref.ref(current_operation().root))
        return {}

    graph = StateGraph(dict).add_node(note).add_edge(START, "note").compile()
    gc.disable()
    try:
        graph.invoke({})
        assert [operation() for operation in operations] == [None]
    finally:
        gc.enable()
