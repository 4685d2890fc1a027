"""When spans are exported in batches, operations are finished on another thread. Nothing else changes."""

import os
import random
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from opentelemetry import propagate, trace
from opentelemetry.sdk.trace import Span, SpanProcessor, sampling

import spanloom
from spanloom import finishing
from spanloom.privacy import store
from tests.support import openai_replies as replies
from tests.support.http import Script
from tests.support.telemetry import Telemetry
from tests.support.unchanged import assert_unchanged

pytestmark = pytest.mark.parametrize("telemetry", [True], ids=["batched"], indirect=True)


@pytest.fixture
def held(monkeypatch):
    """With no worker, jobs wait until something drains them."""
    finishing._worker.stop()
    monkeypatch.setattr(finishing, "_worker", finishing._Worker())
    finishing._worker.is_running = True
    yield
    monkeypatch.undo()
    finishing._worker = finishing._Worker()


def turn(tools=None):
    client = replies.client(Script(replies.chat()))
    with spanloom.turn("assistant", user="dana", input="Mail dana@example.com") as handle:
        with spanloom.tool("search", input={"q": 1}), spanloom.retrieval("docs", documents=[{"id": "a"}]):
            pass
        client.chat.completions.create(
            model=replies.MODEL, messages=[{"role": "user", "content": "Hi"}], tools=tools
        )
    spanloom.score(handle.ref, "helpful", 0, source="user")


def described(telemetry):
    """In the order of their ends."""
    return [
        (span.name, span.status.status_code, dict(span.attributes))
        for span in telemetry.exporter.get_finished_spans()
    ]


@pytest.mark.parametrize("convention", ["genai", "openinference"])
def test_spans_and_their_order_are_the_same_even_if_the_arguments_then_change(telemetry, held, convention):
    at_once = Telemetry()
    for each in (at_once, telemetry):
        each.instrument(capture_content=True, convention=convention, sampling={"keep_share": 0})
        schema = {"type": "object", "required": ["q"]}
        turn([{"type": "function", "function": {"name": "search", "parameters": schema}}])
        schema["required"].append("changed afterwards")
    assert len(finishing.queue) == 5
    assert described(telemetry) == described(at_once) != []


def test_the_worker_finishes_without_being_asked(telemetry):
    done = threading.Event()

    def redactor(text):
        if threading.current_thread().name == "spanloom-finishing":
            done.set()
        return text

    telemetry.instrument(capture_content=True, privacy={"redactors": [redactor]})
    with spanloom.step("s", input="some text of its own"):
        pass
    assert done.wait(60)


DRAINS = {
    "force_flush": lambda telemetry: telemetry.provider.force_flush(),
    "shutdown": lambda telemetry: telemetry.provider.shutdown(),
    "a new processor": lambda telemetry: telemetry.provider.add_span_processor(SpanProcessor()),
    "reading metrics": lambda telemetry: telemetry.metrics(),
    "stopping metrics": lambda telemetry: telemetry.meter_provider.shutdown(),
    "flushing logs": lambda telemetry: telemetry.logger_provider.force_flush(),
    "flushing the store": lambda telemetry: store.flush(),
    "uninstrument": lambda telemetry: spanloom.uninstrument(),
    "fork": lambda telemetry: os.waitpid(os.fork() or os._exit(0), 0),
}


@pytest.mark.filterwarnings("ignore:This process")
@pytest.mark.parametrize("drain", DRAINS.values(), ids=DRAINS)
def test_what_drains_the_queue(telemetry, held, drain):
    telemetry.instrument()
    turn()
    assert finishing.queue
    drain(telemetry)
    assert not finishing.queue and len(telemetry.spans) == 5


def test_with_a_full_queue_the_caller_finishes_the_oldest(telemetry, held, monkeypatch):
    monkeypatch.setattr(finishing, "MAX_QUEUED", 3)
    telemetry.instrument()
    for number in range(10):
        with spanloom.step(str(number)):
            pass
    assert len(finishing.queue) == 3
    assert [name for name, *_ in described(telemetry)] == [f"execute_step {number}" for number in range(10)]


def test_a_processor_that_does_not_batch_sees_each_end_at_once(telemetry, held):
    telemetry.instrument().provider.add_span_processor(SpanProcessor())
    turn()
    assert not finishing.queue


def test_a_span_that_has_not_started_serves_as_the_sdks(telemetry, held):
    telemetry.instrument()
    with spanloom.turn("assistant") as handle, spanloom.step("inner"):
        span = trace.get_current_span()
        assert isinstance(span, Span) and span.is_recording()
        span.set_attribute("queue", "billing")
        with telemetry.tracer.start_as_current_span("theirs"):
            propagate.inject(carrier := {})
    assert telemetry.tree() == ["invoke_agent assistant", "  execute_step inner", "    theirs"]
    assert handle.trace_id in carrier["traceparent"]
    assert telemetry.attributes("execute_step")["queue"] == "billing"


def test_a_sampler_of_the_applications_decides_on_the_callers_thread(telemetry, held):
    telemetry.use_provider(sampler=sampling.TraceIdRatioBased(0))
    telemetry.instrument()
    with spanloom.turn("assistant"):
        assert not trace.get_current_span().is_recording()


def test_an_unsampled_parent_is_followed(telemetry, held):
    telemetry.instrument()
    with spanloom.turn("assistant", continue_from=f"00-{1:032x}-{1:016x}-00"):
        assert not trace.get_current_span().is_recording()


def test_a_seeded_application_gets_the_same_numbers_and_new_ids(telemetry):
    def program():
        for _ in range(2):
            random.seed(1)
            with spanloom.turn("assistant"):
                trace.get_current_span().get_span_context()
        return random.random()

    assert_unchanged(telemetry, program)
    assert len({span.context.trace_id for span in telemetry.spans}) == 2


def test_a_deep_trace_is_started_without_overflowing(telemetry, held):
    telemetry.instrument()
    with ExitStack() as stack:
        for _ in range(500):
            stack.enter_context(spanloom.step("s"))
    assert len(telemetry.spans) == 500


def test_a_drain_does_not_wait_for_ever_on_a_job_that_waits_for_its_thread(telemetry, held, monkeypatch):
    monkeypatch.setattr(finishing, "_LONGEST_WAIT_SECONDS", 0.05)
    began, drained, finished = threading.Event(), threading.Event(), []
    finishing.put(lambda *_: (began.set(), finished.append(drained.wait(60))), None, 0)
    (other := threading.Thread(target=finishing.drain)).start()
    began.wait(60)
    finishing.put(lambda *_: drained.set(), None, 0)
    finishing.drain()
    other.join()
    assert finished == [True]


def test_the_worker_does_not_pause_between_overdue_jobs(telemetry, held, monkeypatch):
    worker, left_at_pauses = finishing._worker, []
    for _ in range(5):
        finishing.put(lambda *_: time.sleep(0.002), None, time.time_ns() - 10**9)

    def pause(seconds):
        left_at_pauses.append(len(finishing.queue))
        worker.is_running = bool(finishing.queue)

    monkeypatch.setattr(finishing, "time", SimpleNamespace(**vars(time) | {"sleep": pause}))
    worker._run()
    assert left_at_pauses == [5, 0]


async def test_a_busy_event_loop_finishes_its_own_operations_in_order(telemetry, held, monkeypatch):
    telemetry.instrument()
    with spanloom.turn("assistant"):
        with spanloom.step("while idle"):
            pass
        assert len(finishing.queue) == 1
        monkeypatch.setattr(finishing, "_BUSY_WINDOW_SECONDS", 0)
        monkeypatch.setattr(finishing, "_BUSY_SHARE", 0)
        finishing._worker._measure_load()
    assert not finishing.queue
    assert [name for name, *_ in described(telemetry)] == [
        "execute_step while idle",
        "invoke_agent assistant",
    ]
