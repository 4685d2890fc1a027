import pytest
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import spanloom
from spanloom import diagnostics
from spanloom.runtime.metrics import MAX_LABEL_VALUES
from tests.api.test_turn import CALL_COST, ask
from tests.support import openai_replies as replies

MODEL_LABELS = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": replies.MODEL,
    "gen_ai.response.model": replies.SERVED_MODEL,
    "server.address": "llm.test",
    "server.port": 80,
}


@pytest.mark.parametrize("sampled", [True, False])
def test_version_1_41(telemetry, sampled):
    if not sampled:
        telemetry.use_provider(sampler=ALWAYS_OFF)
    telemetry.instrument(convention="openinference")
    ask(stream=True)
    metrics = telemetry.metrics()
    assert len(telemetry.spans) == sampled
    assert set(metrics) == {
        "gen_ai.client.operation.duration",
        "gen_ai.client.token.usage",
        "gen_ai.client.operation.time_to_first_chunk",
        "gen_ai.client.operation.time_per_output_chunk",
        "app.cost",
    }
    assert [(dict(point.attributes), point.sum) for point in metrics["gen_ai.client.token.usage"]] == [
        (MODEL_LABELS | {"gen_ai.token.type": "input"}, 23),
        (MODEL_LABELS | {"gen_ai.token.type": "output"}, 7),
    ]
    (duration,) = metrics["gen_ai.client.operation.duration"]
    assert (duration.explicit_bounds[0], duration.explicit_bounds[-1]) == (0.01, 81.92)
    assert metrics["app.cost"][0].value == pytest.approx(CALL_COST)


def test_version_0_1(telemetry):
    telemetry.instrument(genai_version="0.1")
    with spanloom.turn("assistant", session="s", tenant="t"):
        ask(replies.chat(usage=replies.USAGE | {"prompt_tokens_details": {"cached_tokens": 20}}))
        spanloom.tool("lookup")(ask)()
    metrics = telemetry.metrics()
    totals = {
        name: sum(getattr(p, "value", None) or p.sum for p in points) for name, points in metrics.items()
    }
    assert {
        name: total for name, total in totals.items() if "duration" not in name and name != "app.cost"
    } == {
        "gen_ai.client.inference.operation.input_tokens": 46,
        "gen_ai.client.inference.operation.output_tokens": 14,
        "gen_ai.client.inference.usage.input_tokens": 46,
        "gen_ai.client.inference.usage.output_tokens": 14,
        "gen_ai.client.inference.usage.cache_read.input_tokens": 20,
        "gen_ai.invoke_agent.inference_calls": 2,
        "gen_ai.invoke_agent.tool_calls": 1,
    }
    assert dict(metrics["gen_ai.invoke_agent.duration"][0].attributes) == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "assistant",
    }


def test_made_up_tool_name_is_no_label(telemetry):
    telemetry.instrument(tools={"configured": {}})
    spanloom.tool("real")(lambda: None)()
    for name in ("configured", "whatever the model said"):
        with spanloom.tool(name):
            pass
    points = telemetry.metrics()["gen_ai.client.operation.duration"]
    assert [point.attributes["gen_ai.tool.name"] for point in points] == ["real", "configured", "_OTHER"]


def test_a_label_has_a_bounded_number_of_values(telemetry):
    telemetry.instrument()
    for number in range(MAX_LABEL_VALUES + 50):
        with spanloom.turn(f"agent {number}"):
            pass
    assert len(telemetry.metrics()["gen_ai.client.operation.duration"]) == MAX_LABEL_VALUES + 1


def test_spanlooms_own_counters(telemetry, contained_errors):
    telemetry.instrument(capture_content=True)
    with spanloom.guardrail("topic", stage="input", decision="block"):
        pass
    for documents in ([], ["text"]):
        with spanloom.retrieval("docs", documents=documents):
            pass
    with spanloom.step("big", output="word " * 100_000):
        pass
    diagnostics.guarded(lambda: 1 / 0)
    contained_errors.clear()
    counters = {
        name: (dict(points[0].attributes), points[0].value)
        for name, points in telemetry.metrics().items()
        if "duration" not in name
    }
    assert counters == {
        "app.guardrail.decisions": (
            {
                "gen_ai.operation.name": "apply_guardrail",
                "app.guardrail.name": "topic",
                "app.guardrail.stage": "input",
                "app.guardrail.decision": "block",
            },
            1,
        ),
        "app.retrieval.empty": ({"gen_ai.operation.name": "retrieval", "gen_ai.data_source.id": "docs"}, 1),
        "spanloom.truncations": ({"gen_ai.operation.name": "execute_step"}, 1),
        "spanloom.internal_errors": ({"error.type": "ZeroDivisionError"}, 1),
    }


@pytest.mark.parametrize(("mode", "on_span"), [("EVENT_ONLY", False), ("SPAN_AND_EVENT", True)])
def test_details_event_has_nested_redacted_content(telemetry, mode, on_span):
    telemetry.instrument(capture_content=mode)
    ask(replies.chat("Mail ops@example.com"))
    (event,), span = telemetry.logs, telemetry.one()
    assert (event.event_name, event.span_id) == (
        "gen_ai.client.inference.operation.details",
        span.context.span_id,
    )
    assert event.attributes["gen_ai.output.messages"][0]["parts"][0]["content"] == "Mail <EMAIL>"
    assert event.attributes["gen_ai.usage.input_tokens"] == 23
    assert ("gen_ai.output.messages" in span.attributes) is on_span


def test_event_only_puts_no_content_on_any_span(telemetry):
    telemetry.instrument(capture_content="EVENT_ONLY")
    spanloom.retrieval()(lambda query: [{"id": "d", "text": "private-text"}])("private-text")
    assert b"private-text" not in telemetry.otlp_bytes()
