"""The rule for adopting spans, with a framework that Spanloom has never heard of."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

import spanloom
from spanloom import finishing
from spanloom.extend import Inference, Layer
from spanloom.kinds import adopted_records
from spanloom.privacy.store import flush, read_content
from spanloom.runtime import active
from spanloom_conventions import read
from tests.support import openai_replies as replies
from tests.support.http import Script
from tests.support.telemetry import PRICED

CHAT = f"chat {replies.MODEL}"
REPORTED = {
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": replies.MODEL,
    "gen_ai.usage.input_tokens": 23,
    "gen_ai.usage.output_tokens": 7,
    "gen_ai.response.finish_reasons": '["end_turn"]',
    "gen_ai.input.messages": '[{"role": "user", "parts": [{"type": "text", "content": "MARKER"}]}]',
    "acme.system": "MARKER",
}


@contextmanager
def framework(telemetry, name, scope="acme", **attributes):
    with telemetry.provider.get_tracer(scope).start_as_current_span(name) as span:
        span.set_attributes({"gen_ai.operation.name": name.split()[0], **attributes})
        yield span


def ask():
    replies.client(Script(replies.chat())).chat.completions.create(model=replies.MODEL, messages=[])


def tokens(telemetry):
    return [span.attributes.get("gen_ai.usage.input_tokens") for span in telemetry.spans]


@pytest.mark.parametrize("has_client", [True, False])
def test_one_model_span_and_totals_on_the_root(telemetry, has_client):
    telemetry.instrument(identity={"labels": ["plan"]})
    known = {"user.id": "MARKER-user", "session.id": "s1", "plan": "gold"}
    with (
        framework(telemetry, "invoke_agent outer", **known),
        framework(telemetry, "invoke_agent inner") as inner,
    ):
        with framework(telemetry, "chat", **{"gen_ai.request.model": replies.MODEL}) as call:
            if has_client:
                ask()
            call.set_attributes(REPORTED)
        inner.set_attributes(REPORTED)
    assert telemetry.tree() == ["invoke_agent outer", "  invoke_agent inner", f"    {CHAT}"]
    assert tokens(telemetry) == [23, None, 23]
    assert b"MARKER" not in telemetry.otlp_bytes()
    call = read(telemetry.attributes("chat"))
    assert (call.conversation_id, call.metadata, list(call.finish_reasons)) == (
        "s1",
        {"plan": "gold"},
        ["stop"],
    )
    assert call.user_id_hash and call.cost_usd == read(telemetry.spans[0].attributes).cost_usd > 0


def test_a_model_span_by_itself(telemetry):
    telemetry.instrument()
    with framework(telemetry, "chat", **REPORTED, retries=2):
        pass
    assert telemetry.attributes() == {
        **{key: REPORTED[key] for key in REPORTED if "usage" in key or key.endswith(("name", "model"))},
        **PRICED,
        "gen_ai.operation.name": "chat",
        "gen_ai.response.finish_reasons": ("stop",),
        "retries": 2,
    }


def test_our_spans_join_the_turn_through_other_spans_and_threads(telemetry):
    def work(parent):
        with trace.use_span(parent), telemetry.tracer.start_as_current_span("work"):
            ask()

    telemetry.instrument()
    with framework(telemetry, "invoke_agent a"), framework(telemetry, "execute_tool search") as tool:
        list(ThreadPoolExecutor(4).map(work, [tool] * 4))
    assert telemetry.tree() == ["invoke_agent a", "  execute_tool search", *["    work", f"      {CHAT}"] * 4]
    turn = read(telemetry.spans[0].attributes)
    assert (turn.input_tokens, turn.llm_calls, turn.tool_calls) == (92, 4, 1)


@pytest.mark.parametrize("layer", Layer)
@pytest.mark.parametrize("place", ["inside", "round", "afterwards", "in its own trace"])
def test_a_clients_own_span_does_not_repeat_ours(telemetry, place, layer):
    telemetry.instrument()
    tracer, started = telemetry.provider.get_tracer("litellm"), time.time_ns()

    def start(context=None):
        return tracer.start_span("request", context, start_time=started)

    def end(span):
        span.set_attributes(
            REPORTED | {"gen_ai.operation.name": "acompletion", "gen_ai.response.id": "its own"}
        )
        tracer.start_span("raw", trace.set_span_in_context(span), attributes=REPORTED).end()
        span.end()

    with spanloom.turn("assistant"):
        outer = start() if place == "round" else None
        record = Inference(request_model=f"openai/{replies.MODEL}", input_tokens=23)
        operation = active.latest().runtime("spanloom.client").start(record, layer=layer)
        if place == "inside":
            end(start(operation.context()))
        operation.end()
        if place != "inside":
            end(outer or start(trace.set_span_in_context(trace.INVALID_SPAN) if "own" in place else None))
    assert tokens(telemetry) == [23, 23]


def test_a_later_call_of_the_same_model_is_no_repeat(telemetry):
    telemetry.instrument()
    with spanloom.turn("assistant"):
        ask()
        with framework(telemetry, "chat", **REPORTED, **{"gen_ai.response.id": "chatcmpl-1"}):
            pass
    assert tokens(telemetry) == [46, 23, 23]


@pytest.mark.parametrize(
    ("error", "outcome"), [(ValueError("No MARKER here"), "error"), (asyncio.CancelledError(), "cancelled")]
)
def test_an_ending_is_read_from_the_exception_but_not_from_an_older_one(telemetry, error, outcome):
    telemetry.instrument()
    try:
        with framework(telemetry, "invoke_agent first"):
            raise error
    except BaseException:
        telemetry.logger_provider.get_logger("application").emit(body=f"Failed: {error}")
        with framework(telemetry, "invoke_agent second"):
            pass
    assert [read(span.attributes).outcome for span in telemetry.spans] == [outcome, "success"]
    assert (telemetry.spans[0].status.status_code is StatusCode.ERROR) == (outcome == "error")
    assert b"MARKER" not in telemetry.otlp_bytes()


def test_what_is_not_adopted(telemetry):
    telemetry.instrument()
    with telemetry.tracer.start_as_current_span("handle") as span:
        span.set_attributes(REPORTED | {"gen_ai.operation.name": "chat"})
    with framework(telemetry, "chat", "opentelemetry.instrumentation.openai_v2", **REPORTED):
        pass
    assert b"MARKER" not in telemetry.otlp_bytes()
    telemetry.instrument(privacy={"foreign_spans": False})
    with framework(telemetry, "chat", **REPORTED):
        pass
    assert telemetry.tree() == ["handle", "chat", "chat"]


def test_content_goes_to_the_store_and_a_second_backend_gets_its_convention(telemetry, tmp_path):
    other = InMemorySpanExporter()
    telemetry.provider.add_span_processor(
        SimpleSpanProcessor(spanloom.TranslatingSpanExporter(other, "openinference"))
    )
    telemetry.instrument(content_store=str(tmp_path))
    with framework(telemetry, "chat", **REPORTED, **{"user.id": "dana"}):
        pass
    assert b"MARKER" not in telemetry.otlp_bytes() and flush()
    attributes = telemetry.attributes()
    for key in ("gen_ai.input.messages_ref", "acme.system_ref"):
        assert "MARKER" in str(read_content(attributes[key], tmp_path))
    assert other.get_finished_spans()[0].attributes["user.id"] == attributes["app.user.id_hash"]


@pytest.mark.parametrize("step", ["operation_of", "start_record", "complete", "clear"])
def test_a_fault_of_ours_neither_loses_the_span_nor_leaks(telemetry, monkeypatch, contained_errors, step):
    telemetry.instrument()
    monkeypatch.setattr(adopted_records, step, None)
    with framework(telemetry, "chat", **REPORTED):
        pass
    assert len(telemetry.spans) == 1 and b"MARKER" not in telemetry.otlp_bytes()
    assert contained_errors.pop()


@pytest.mark.parametrize("telemetry", [True], ids=["batched"], indirect=True)
def test_the_framework_sees_its_span_ended_while_it_waits_to_be_finished(telemetry):
    telemetry.instrument()
    with finishing._worker.lock:
        for _ in range(2):
            with framework(telemetry, "chat", **REPORTED) as span:
                pass
            assert not span.is_recording()
        assert len(finishing.queue) == 2
    assert tokens(telemetry) == [23, 23]
    assert (telemetry.spans[1].context, telemetry.spans[1].end_time) == (span.context, span.end_time)
    assert "MARKER" not in telemetry.spans[1].to_json()
