import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from unittest.mock import ANY

import pytest
from opentelemetry import trace
from opentelemetry.instrumentation.utils import suppress_instrumentation

import spanloom
from tests.support import openai_replies as replies
from tests.support.http import Script
from tests.support.modes import done, entered

CALL_COST = (23 * 0.15 + 7 * 0.6) / 1e6


def ask(*script, **arguments):
    client = replies.client(Script(*script or [replies.chat()]))
    result = client.chat.completions.create(model=replies.MODEL, messages=[], **arguments)
    return list(result) if arguments.get("stream") else result


def test_root_carries_versions_and_totals(telemetry):
    telemetry.instrument(env="prod", deployment_ring="stable", agent_version="7", hash_key="k")
    with spanloom.turn(
        "assistant",
        session="s-1",
        turn_index=3,
        user="u-42",
        role="finance",
        tenant="acme",
        experiment_id="rerank",
        experiment_variant="b",
        agent_version="8",
        config={"top_k": 4},
    ) as turn:
        ask()
        with spanloom.tool("lookup"):
            ask()
    root = telemetry.one("invoke_agent")
    shared = {"gen_ai.conversation.id": "s-1", "app.tenant": "acme", "app.user.id_hash": ANY}
    assert dict(root.attributes) == shared | {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "openai",
        "gen_ai.agent.name": "assistant",
        "app.turn_index": 3,
        "app.user.role": "finance",
        "app.env": "prod",
        "app.deployment_ring": "stable",
        "app.experiment.id": "rerank",
        "app.experiment.variant": "b",
        "app.agent_version": "8",
        "app.config_hash": ANY,
        "app.outcome": "success",
        "app.llm_calls": 2,
        "app.tool_calls": 1,
        "gen_ai.usage.input_tokens": 46,
        "gen_ai.usage.output_tokens": 14,
        "app.cost_usd": pytest.approx(2 * CALL_COST),
    }
    assert turn.trace_id == f"{root.context.trace_id:032x}"
    assert all({key: span.attributes[key] for key in shared} == shared for span in telemetry.spans)
    assert b"u-42" not in telemetry.otlp_bytes()


def test_config_hash_ignores_key_order(telemetry):
    telemetry.instrument()
    for config in ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 1, "b": 3}):
        with spanloom.turn(config=config):
            pass
    first, second, third = (span.attributes["app.config_hash"] for span in telemetry.spans)
    assert first == second != third


def test_inner_agent_does_not_repeat_totals(telemetry):
    telemetry.instrument()
    with spanloom.turn("outer"), spanloom.turn("inner"):
        ask()
    assert telemetry.attributes("invoke_agent outer")["gen_ai.usage.input_tokens"] == 23
    assert telemetry.attributes("invoke_agent inner") == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "openai",
        "gen_ai.agent.name": "inner",
    }


@pytest.mark.parametrize("unpriced", [replies.chat(model="house-model"), replies.chat(usage=None)])
def test_total_is_partial_when_a_call_has_no_cost(telemetry, unpriced):
    telemetry.instrument()
    with spanloom.turn():
        ask()
        ask(unpriced)
    root = telemetry.attributes("invoke_agent")
    assert (root["app.cost_usd"], root["app.cost_partial"]) == (pytest.approx(CALL_COST), True)


def test_totals_from_parallel_threads(telemetry):
    telemetry.instrument()
    with spanloom.turn(), ThreadPoolExecutor(8) as pool:
        for future in [pool.submit(copy_context().run, ask) for _ in range(40)]:
            future.result()
    assert telemetry.attributes("invoke_agent")["gen_ai.usage.input_tokens"] == 40 * 23


def test_first_token_is_that_of_the_answer(telemetry):
    telemetry.instrument()
    with spanloom.turn():
        ask(replies.chat(tool_calls=[replies.tool_call("c1", "lookup")]), stream=True)
        ask(stream=True)
        with spanloom.tool("log"):
            ask(stream=True)
    root, answer = telemetry.one("invoke_agent"), telemetry.named("chat")[1]
    waited = (answer.start_time - root.start_time) / 1e6
    first_chunk = answer.attributes["gen_ai.response.time_to_first_chunk"] * 1000
    assert root.attributes["app.ttft_ms"] == pytest.approx(waited + first_chunk, abs=0.01)


def test_stated_first_token_wins(telemetry):
    telemetry.instrument()
    with spanloom.turn() as turn:
        ask(stream=True)
        turn.first_token()
    root = telemetry.one("invoke_agent")
    assert root.start_time + root.attributes["app.ttft_ms"] * 1e6 >= telemetry.one("chat").end_time - 1000


def fail_in_tool():
    with pytest.raises(KeyError), spanloom.tool("lookup"):
        raise KeyError


def block():
    with spanloom.guardrail("topic", decision="block"):
        pass


def fall_back():
    with spanloom.step("cache", fallback_used=True):
        pass


@pytest.mark.parametrize(
    ("settings", "body", "reasons", "outcome"),
    [
        ({}, ask, None, "success"),
        ({}, fail_in_tool, ("error",), "success"),
        ({}, block, ("guardrail_block",), "blocked"),
        ({}, fall_back, ("fallback",), "success"),
        ({}, lambda: spanloom.current_turn().set(step_limit_hit=True), ("step_limit",), "step_limit"),
        ({}, lambda: spanloom.current_turn().keep(), ("must_keep",), "success"),
        ({}, lambda: spanloom.current_turn().set(outcome="escalated"), None, "escalated"),
        ({"sampling": {"slow_seconds": 0}}, lambda: time.sleep(0.001), ("slow",), "success"),
        ({"sampling": {"costly_usd": 0}}, ask, ("costly",), "success"),
        ({"deployment_ring": "Canary"}, ask, ("canary",), "success"),
    ],
)
def test_keep_reasons_and_outcome(telemetry, settings, body, reasons, outcome):
    telemetry.instrument(**settings)
    with spanloom.turn():
        body()
    root = telemetry.attributes("invoke_agent")
    assert (root.get("app.keep_reasons"), root["app.outcome"]) == (reasons, outcome)


async def test_failure_keeps_type_and_frames_but_not_the_message(telemetry):
    telemetry.instrument()
    error = ValueError("quotes-the-input")
    with pytest.raises(ValueError) as raised:
        async with entered(spanloom.turn()):
            raise error
    span = telemetry.one()
    assert raised.value is error
    assert (span.status.status_code.name, span.status.description) == ("ERROR", None)
    assert (span.attributes["error.type"], span.attributes["app.outcome"]) == ("ValueError", "error")
    assert "test_turn.py" in span.events[0].attributes["exception.stacktrace"]
    assert b"quotes-the-input" not in telemetry.otlp_bytes()


async def test_cancellation_is_no_error(telemetry):
    telemetry.instrument()

    @spanloom.turn()
    async def answer():
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(answer(), 0.01)
    span = telemetry.one()
    assert (span.status.status_code.name, span.attributes["app.outcome"]) == ("UNSET", "cancelled")


async def test_decorator_records_question_and_answer(telemetry, is_async):
    telemetry.instrument(convention="both", capture_content=True)

    def answer(question):
        return question.upper()

    async def answer_async(question):
        return question.upper()

    assert await done(spanloom.turn("assistant")(answer_async if is_async else answer)("why?")) == "WHY?"
    attributes = telemetry.attributes()
    assert (attributes["input.value"], attributes["output.value"]) == ("why?", "WHY?")
    assert json.loads(attributes["gen_ai.input.messages"])[0]["parts"] == [
        {"type": "text", "content": "why?"}
    ]


def test_worker_continues_the_trace_and_a_follow_up_links_to_it(telemetry):
    telemetry.instrument()
    with spanloom.turn("first") as first:
        payload = json.dumps({"ref": first.ref})
    ref = json.loads(payload)["ref"]
    with spanloom.turn("worker", continue_from=ref):
        ask()
    with spanloom.turn("later", follows=ref):
        pass
    assert telemetry.tree() == [
        "invoke_agent first",
        "  invoke_agent worker",
        "    chat gpt-4o-mini",
        "invoke_agent later",
    ]
    assert telemetry.attributes("invoke_agent worker")["app.llm_calls"] == 1
    (link,) = telemetry.one("invoke_agent later").links
    assert link.context.span_id == telemetry.one("invoke_agent first").context.span_id


def test_bad_reference_warns_and_starts_a_new_trace(telemetry, caplog):
    telemetry.instrument()
    with spanloom.turn(continue_from="junk\n", follows=12):
        pass
    assert (telemetry.one().parent, telemetry.one().links) == (None, ())
    assert len(caplog.records) == 1


def test_application_that_starts_another_trace_inherits_nothing(telemetry):
    telemetry.instrument()
    with spanloom.turn(tenant="acme"):
        detached = trace.set_span_in_context(trace.INVALID_SPAN)
        with telemetry.tracer.start_as_current_span("background", detached):
            ask()
    assert "app.tenant" not in telemetry.attributes("chat")
    assert "app.llm_calls" not in telemetry.attributes("invoke_agent")


def test_block_in_a_generator_may_finish_in_another_context(telemetry):
    telemetry.instrument()

    def words():
        with spanloom.turn():
            yield "a"

    stream = words()
    copy_context().run(next, stream)
    assert copy_context().run(list, stream) == []
    assert telemetry.attributes()["app.outcome"] == "success"


def test_handles_do_nothing_when_suppressed(telemetry):
    telemetry.instrument()
    with suppress_instrumentation(), spanloom.turn() as turn:
        turn.set(outcome="x")
        turn.keep()
        turn.first_token()
        spanloom.current_tool().set(tier=1)
    assert (turn.ref, turn.trace_id, telemetry.spans) == (None, None, [])


def test_misuse_is_named():
    with pytest.raises(TypeError, match="unknown outcom;"):
        spanloom.turn(outcom="x")
    with pytest.raises(TypeError, match="call it"):
        spanloom.tool(print)
