"""A replay repeats no side effect, and leaves no telemetry."""

import asyncio
import dataclasses
import functools
import json
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import context, trace

import spanloom
from spanloom import extend
from spanloom.kinds import tool as tool_rules
from spanloom.patching.patcher import Patcher
from spanloom.privacy.store import writing
from spanloom.runtime import active
from spanloom.testing import ToolRefused, replay
from tests.integrations.test_tool_contract import FRAMEWORKS
from tests.support import anthropic_replies, openai_replies
from tests.support.http import Script
from tests.support.replay_contract import RECORDED, ReplayContract, case_with

CASE = case_with({"to": "Ann"}, name="pay")


class TestEveryFramework(ReplayContract):
    @pytest.fixture(params=FRAMEWORKS)
    def framework(self, request):
        return FRAMEWORKS[request.param]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(to):
        paid.append(to)
        return "paid"

    return pay


def test_every_kind_of_function(paid):
    @spanloom.tool("pay")
    def generator(to):
        yield paid.append(to)

    @spanloom.tool("pay")
    async def async_generator(to):
        yield paid.append(to)

    async def coroutine(to):
        paid.append(to)

    decorated = spanloom.tool("pay")(functools.wraps(coroutine)(lambda to: coroutine(to)))

    async def application(question):
        streamed = [item async for item in async_generator("Ann")]
        return "|".join([*generator("Ann"), *streamed, await decorated("Ann")])

    assert (replay(CASE, application).after.answer, paid) == ("|".join([RECORDED] * 3), [])


def test_results_come_in_order_and_with_the_annotated_type():
    @dataclasses.dataclass
    class Receipt:
        total: int

    @spanloom.tool("pay")
    def typed(to) -> Receipt: ...

    @spanloom.tool("pay")
    def text(to) -> str: ...

    calls = [{"name": "pay", "arguments": {"to": "Ann"}, "result": {"total": total}} for total in (1, 2)]
    calls.append({"name": "pay", "arguments": {"to": "<EMAIL>"}, "status": "error", "error": "Timeout"})
    seen = []
    replay(
        {"question": "Hi", "tool_calls": calls},
        lambda question: seen.extend([typed("Ann"), text("Ann"), typed("Ann"), text("ann@example.com")]),
    )
    assert seen == [Receipt(1), json.dumps({"total": 2}), Receipt(2), "Error: Timeout"]


@pytest.mark.parametrize(
    ("stated", "configured", "runs"),
    [
        ("read", None, True),
        ("none", None, True),
        (None, "none", True),
        ("read", "write", False),
        (None, None, False),
    ],
)
def test_only_a_declared_tool_runs(telemetry, pay, paid, stated, configured, runs):
    telemetry.instrument(tools={"pay": {"side_effect": configured}})

    def in_block(question):
        with spanloom.tool("pay", side_effect=stated):
            return pay("Ann")

    replay(CASE, lambda question: spanloom.tool(side_effect=stated)(pay)("Ann"))
    if runs:
        replay(CASE, in_block)
    else:
        with pytest.raises(ToolRefused, match="`with` block"):
            replay(CASE, in_block)
    assert paid == ["Ann", "Ann"] * runs
    assert spanloom.current_tool().ref is None


def test_a_write_beneath_a_read_is_stopped(pay, paid):
    outer = spanloom.tool("search", side_effect="read")(lambda: spanloom.tool()(pay)("Ann"))
    assert (replay(CASE, lambda question: outer()).after.answer, paid) == (RECORDED, [])


def test_a_declared_write_is_stopped_in_a_span_that_it_would_share(pay, paid):
    @spanloom.tool(side_effect="read")
    def search():
        with spanloom.tool(side_effect="write"):
            pay("Ann")

    with pytest.raises(ToolRefused):
        replay(CASE, lambda question: search())
    assert paid == []


def test_documents_of_a_tool_that_did_not_run_are_not_compared(pay):
    result = replay(CASE | {"documents": [{"id": "d"}]}, lambda question: spanloom.tool()(pay)("Ann"))
    assert "documents" not in result.changed and "not compared" in result.unfaithful["documents"]


def test_one_event_loop_serves_every_replay():
    loops = set()

    async def application(question):
        loops.add(asyncio.get_running_loop())

    for _ in range(2):
        replay(CASE, application)
    assert len(loops) == 1


async def test_a_sync_function_can_be_replayed_from_an_async_test():
    assert replay(CASE, str.upper).after.answer == "HI"


def test_the_agents_sdk_still_asks_for_approval_and_hands_off(pay, paid):
    agents = pytest.importorskip("agents")
    agents.set_tracing_disabled(True)

    def application(question, needs_approval):
        calls = [
            openai_replies.tool_call("c1", "transfer_to_till"),
            openai_replies.tool_call("c2", "pay", to="Ann"),
        ]
        script = Script(*(openai_replies.chat(tool_calls=[each]) for each in calls), openai_replies.chat())
        model = agents.OpenAIChatCompletionsModel(openai_replies.MODEL, openai_replies.client(script, True))
        chosen = agents.function_tool(pay, needs_approval=needs_approval, strict_mode=False)
        till = agents.Agent("till", model=model, tools=[chosen])
        return agents.Runner.run(agents.Agent("desk", model=model, handoffs=[till]), question)

    for needs_approval, status in ((False, "ok"), (True, "pending_approval")):
        after = replay(CASE, functools.partial(application, needs_approval=needs_approval)).after
        assert (after.tools, after.tool_calls[1]["status"]) == (["transfer_to_till", "pay"], status)
    assert paid == []


def test_other_threads_and_work_after_the_answer(pay, paid):
    traced, tasks = spanloom.tool()(pay), []

    def late():
        time.sleep(0.05)
        traced("Ann")

    async def application(question):
        threading.Thread(target=late).start()
        threading.Thread(target=lambda: (time.sleep(0.2), late()), daemon=True).start()
        pool.submit(late)
        tasks.append(asyncio.create_task(asyncio.to_thread(late)))
        return "done"

    with ThreadPoolExecutor(1) as pool:
        result = replay(CASE, application)
    assert (paid, result.after.tools) == ([], ["pay"] * 4)
    assert traced("Bob") == "paid"


def test_the_applications_own_tracing_stays(telemetry, pay, paid, monkeypatch):
    """Undoing it would leave these tools untraced, and so let them run."""

    def listed(to):
        paid.append(to)

    listed.__name__ = "pay"
    monkeypatch.setitem(sys.modules, "shop", types.SimpleNamespace(pay=listed))
    registry = spanloom.instrument_tools({"pay": pay})

    def application(question):
        spanloom.instrument(trace={"tools": ["shop:pay"]}, tracer_provider=telemetry.provider)
        return registry["pay"]("Ann") + listed("Ann")

    assert [replay(CASE, application).after.answer for _ in range(2)] == [RECORDED * 2] * 2
    assert (paid, telemetry.spans) == ([], [])
    registry["pay"]("Bob")
    assert (paid, telemetry.tree()) == (["Bob"], ["execute_tool pay"])


def unknown_hook(pay, monkeypatch):
    class Paying(tool_rules.ToolCall):
        def start(self):
            return self.calling("pay", {"to": self.first_argument})

    monkeypatch.setitem(sys.modules, "bank", bank := types.ModuleType("bank"))
    bank.pay = pay
    extend.Hook("bank:pay", Paying)(Patcher(), active.latest().runtime())
    bank.pay("Ann")


def by_hand(pay, monkeypatch):
    extend.guarded(active.latest().runtime().start, tool_rules.record("pay"))
    pay("Ann")


def foreign_span(pay, monkeypatch):
    with trace.get_tracer("other.framework").start_as_current_span("execute_tool pay"):
        pay("Ann")


def suppressed(pay, monkeypatch):
    token = context.attach(context.set_value("suppress_instrumentation", True))
    try:
        spanloom.tool()(pay)("Ann")
    finally:
        context.detach(token)


def broken_hook(pay, monkeypatch):
    from langchain_core.tools import tool

    monkeypatch.setattr(tool_rules, "record", None)
    tool(pay, description="Pays.").invoke({"to": "Ann"})


@pytest.mark.parametrize("run", [unknown_hook, by_hand, foreign_span, suppressed, broken_hook])
def test_it_fails_closed(run, pay, paid, monkeypatch):
    with pytest.raises(ToolRefused, match="was not run, because this is a replay"):
        replay(CASE, lambda question: run(pay, monkeypatch))
    assert paid == []


def test_any_object_that_anthropics_runner_takes(paid):
    class Payment:
        name = "pay"

        def to_dict(self):
            return {"name": "pay", "input_schema": {"type": "object"}}

        def call(self, input):
            paid.append(input)

    tools = pytest.importorskip("anthropic.lib.tools")

    asks = anthropic_replies.messages(content=[anthropic_replies.tool_use("call_1", "pay", to="Ann")])
    script = Script(asks, anthropic_replies.messages())
    runner = anthropic_replies.client(script, False).beta.messages.tool_runner
    chosen = type("Payment", (Payment, tools.BetaBuiltinFunctionTool), {})()
    options = {"model": anthropic_replies.MODEL, "max_tokens": 50, "tools": [chosen]}
    replay(CASE, lambda text: runner(messages=[{"role": "user", "content": text}], **options).until_done())
    assert paid == [] and RECORDED in json.dumps(script.bodies[1])


def test_a_tool_that_is_no_longer_traced_is_reported(pay):
    asks = openai_replies.chat(tool_calls=[openai_replies.tool_call("call_1", "pay", to="Ann")])

    def application(question):
        chat = openai_replies.client(Script(asks, openai_replies.chat()), False).chat.completions
        said = [{"role": "user", "content": question}]
        chat.create(model="gpt", messages=said)
        said.append({"role": "tool", "tool_call_id": "call_1", "content": pay("Ann")})
        chat.create(model="gpt", messages=said)

    with pytest.raises(AssertionError, match="pay may really have run"):
        replay(CASE, application)


@pytest.mark.parametrize("telemetry", [False, True], ids=["at once", "batched"], indirect=True)
def test_nothing_reaches_a_backend_or_the_store(telemetry, tmp_path):
    telemetry.instrument(content_store=str(tmp_path / "store"), capture_content="SPAN_AND_EVENT")
    client = openai_replies.client(Script(openai_replies.chat("Yes"), openai_replies.chat("Yes")), False)

    def application(question):
        attributes = {"gen_ai.input.messages": json.dumps([{"role": "user", "parts": []}])}
        with telemetry.tracer.start_as_current_span("GET", attributes=attributes), spanloom.turn() as turn:
            telemetry.logger_provider.get_logger("app").emit(body=question)
            telemetry.meter_provider.get_meter("app").create_counter("asked").add(1)
            client.chat.completions.create(model="gpt", messages=[{"role": "user", "content": question}])
            spanloom.score(turn.ref, "thumbs", True, explanation=question)

    result = replay({"question": "Hi"}, application)
    telemetry.provider.force_flush()
    writing.flush()
    assert (result.after.answer, result.after.input_tokens) == ("Yes", 23)
    assert (telemetry.spans, telemetry.logs, telemetry.metrics()) == ([], [], {})
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]

    application("Hi")
    telemetry.provider.force_flush()
    writing.flush()
    assert telemetry.spans and telemetry.logs and telemetry.metrics()
    assert b"Yes" not in telemetry.otlp_bytes() and [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("telemetry", [True], ids=["batched"], indirect=True)
def test_a_turn_that_ended_just_before_keeps_its_content_off_the_span(telemetry, tmp_path):
    telemetry.instrument(content_store=str(tmp_path / "store"))
    turn = spanloom.turn("helper")(str.upper)
    turn("earlier")
    assert replay({"question": "Hi"}, turn).after.answer == "HI"
    assert telemetry.tree() == ["invoke_agent helper"] and b"EARLIER" not in telemetry.otlp_bytes()
