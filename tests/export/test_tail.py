import gc
import random
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import ConcurrentMultiSpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, StatusCode, TraceFlags

import spanloom
from spanloom.export import tail_buffer
from spanloom.export.tail import TailSampler
from spanloom_conventions.model.records import Evaluation, Inference
from spanloom_conventions.write.writer import Writer

SLOW = {"app.keep_reasons": ["slow"]}


class Rig:
    def __init__(self, keep_share=0, **limits):
        self.exporter = InMemorySpanExporter()
        self.sampler = TailSampler(SimpleSpanProcessor(self.exporter), keep_share, **limits)
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self.sampler)
        self.tracer = self.provider.get_tracer("test")

    def start(self, name, parent=None, **options):
        return self.tracer.start_span(name, parent and trace.set_span_in_context(parent), **options)

    def turn(self, name="turn", root=None, child=None):
        span = self.start(name, attributes=root)
        self.start(f"{name} child", span, attributes=child).end()
        span.end()
        return span

    def score(self, judged=None, convention="genai", negative=True, **fields):
        record = Evaluation(name="thumbs", keep_reasons=["negative_feedback"] if negative else None, **fields)
        links = [Link(judged.get_span_context())] if judged else []
        self.start("score", attributes=written(record, convention), links=links).end()

    @property
    def names(self):
        return sorted(span.name for span in self.exporter.get_finished_spans())


def written(record, convention):
    return Writer(convention, "1.41").write(record)


def remote(trace_id):
    return NonRecordingSpan(SpanContext(trace_id, 1, True, TraceFlags(TraceFlags.SAMPLED)))


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(tail_buffer, "monotonic", lambda: now[0])
    return now


@pytest.mark.parametrize("where", ["root", "child"])
def test_a_keep_reason_on_any_span_keeps_that_trace_alone(where):
    rig = Rig()
    rig.turn("dull")
    rig.turn("incident", **{where: SLOW})
    assert rig.names == ["incident", "incident child"]


def test_an_error_keeps_the_spans_before_and_after_it_under_a_foreign_root():
    rig = Rig()
    server = rig.start("POST /chat", remote(7))
    rig.turn("other")
    rig.start("before", server).end()
    failed = rig.start("failed", server)
    failed.set_status(StatusCode.ERROR)
    failed.end()
    server.end()
    rig.start("late", server).end()
    assert rig.names == ["POST /chat", "before", "failed", "late"]


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_the_share_depends_on_the_trace_id_alone(share):
    chosen = []
    for rig in (Rig(share), Rig(share)):
        ids = random.Random(1)
        for number in range(1000):
            rig.start(str(number), remote(ids.getrandbits(128))).end()
        chosen.append(rig.names)
    assert chosen[0] == chosen[1]
    assert len(chosen[0]) == pytest.approx(1000 * share, abs=40 if 0 < share < 1 else 0)


def test_a_negative_score_rescues_the_linked_trace_once():
    rig = Rig()
    rig.turn("other")
    turn = rig.turn()
    rig.score(turn)
    rig.score(turn)
    assert rig.names == ["score", "score", "turn", "turn child"]


@pytest.mark.parametrize("convention", ["genai", "openinference", "both"])
def test_a_negative_score_rescues_by_response_id(convention):
    rig = Rig()
    for name in ("a", "b"):
        rig.turn(name, child=written(Inference(response_id=f"reply-{name}"), convention))
    rig.score(convention=convention, response_id="reply-b")
    assert rig.names == ["b", "b child", "score"]


@pytest.mark.parametrize("convention", ["genai", "openinference"])
def test_other_scores_are_kept_but_rescue_nothing(convention):
    rig = Rig()
    rig.score(rig.turn(), convention, negative=False)
    assert rig.names == ["score"]


def test_a_score_that_arrives_before_the_turn_ends_keeps_it():
    rig = Rig()
    turn = rig.start("turn")
    rig.score(turn)
    turn.end()
    assert rig.names == ["score", "turn"]


def test_a_held_trace_expires(clock):
    rig = Rig(hold_seconds=60)
    old = rig.turn("old")
    clock[0] = 30
    recent = rig.turn("recent")
    clock[0] = 61
    rig.score(old)
    rig.score(recent)
    assert rig.names == ["recent", "recent child", "score", "score"]


def test_a_running_trace_outlasts_the_hold(clock):
    rig = Rig(hold_seconds=0)
    turn = rig.start("turn", attributes=SLOW)
    rig.start("early", turn).end()
    clock[0] = 600
    rig.turn("other")
    turn.end()
    assert rig.names == ["early", "turn"]


def test_a_late_failure_rescues_its_held_trace():
    rig = Rig()
    rig.start("background", rig.turn(), attributes=SLOW).end()
    assert rig.names == ["background", "turn", "turn child"]


def test_a_stuck_trace_is_exported(clock):
    rig = Rig()
    rig.start("before the hang", rig.start("never ends")).end()
    clock[0] = tail_buffer.STUCK_SECONDS
    rig.turn()
    assert rig.names == ["before the hang"]


def test_when_full_the_oldest_held_trace_goes_first():
    rig = Rig(max_spans=4)
    for turn in [rig.turn(name) for name in "abc"]:
        rig.sampler.on_end(_score_for(turn))
    assert [name for name in rig.names if name != "score"] == ["b", "b child", "c", "c child"]


def _score_for(turn):
    rig = Rig(1)
    rig.score(turn)
    return rig.exporter.get_finished_spans()[0]


def test_a_running_trace_that_does_not_fit_is_exported_whole(caplog):
    rig = Rig(max_spans=4)
    turn = rig.start("turn")
    for _ in range(10):
        rig.start("step", turn).end()
    turn.end()
    assert rig.names == ["step"] * 10 + ["turn"]
    assert "raise max_spans" in caplog.text


@pytest.mark.parametrize("text_length", [1, 20_000])
def test_memory_stays_within_the_bound(text_length):
    rig = Rig(max_megabytes=1)
    tracemalloc.start()
    try:
        for number in range(400):
            rig.turn(child={f"key.{index}": f"{number}" + "語" * text_length for index in range(3)})
        gc.collect()
        used = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 2**18 < used < 2**20 * 1.1


def test_shutdown_exports_unfinished_traces_and_a_flush_does_not():
    rig = Rig()
    rig.turn("dull")
    rig.start("step", rig.start("unfinished")).end()
    assert rig.provider.force_flush()
    assert rig.names == []
    rig.provider.shutdown()
    assert rig.names == ["step"]


def test_threads_lose_and_repeat_nothing():
    rig = Rig()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: rig.turn(str(n), root=SLOW if n % 2 else None), range(400)))
    assert rig.names == sorted(f"{n}{suffix}" for n in range(1, 400, 2) for suffix in ("", " child"))


def test_a_span_may_end_in_the_middle_of_a_change(monkeypatch):
    rig = Rig()
    turn = rig.start("turn")
    collected = [rig.start("abandoned stream", turn, attributes=SLOW)]

    def clock_that_collects():
        if collected:
            collected.pop().end()
        return 0

    step = rig.start("step", turn)
    monkeypatch.setattr(tail_buffer, "monotonic", clock_that_collects)
    thread = threading.Thread(target=step.end, daemon=True)
    thread.start()
    thread.join(10)
    turn.end()
    assert rig.names == ["abandoned stream", "step", "turn"]


@pytest.mark.parametrize("bad", [{"keep_share": 10}, {"keep_share": float("nan")}, {"max_spans": 0}])
def test_a_bad_limit_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Rig(**bad)


def test_an_exporter_is_refused_as_downstream():
    with pytest.raises(TypeError, match="BatchSpanProcessor"):
        TailSampler(InMemorySpanExporter())


@pytest.mark.parametrize("composite", [None, ConcurrentMultiSpanProcessor])
def test_the_setting_samples_for_earlier_tracers_and_later_processors_until_undone(composite):
    provider = TracerProvider(shutdown_on_exit=False, active_span_processor=composite and composite())
    tracer = provider.get_tracer("test")
    before = dict(vars(provider._active_span_processor))
    spanloom.instrument(tracer_provider=provider, sampling={"keep_share": 0})
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer.start_span("dull").end()
    tracer.start_span("incident", attributes=SLOW).end()
    spanloom.OpenAIInstrumentor().uninstrument()
    tracer.start_span("still sampled").end()
    with tracer.start_as_current_span("running"):
        tracer.start_span("waiting").end()
        spanloom.uninstrument()
    tracer.start_span("afterwards").end()
    names = [span.name for span in exporter.get_finished_spans()]
    assert names == ["incident", "waiting", "running", "afterwards"]
    assert vars(provider._active_span_processor).keys() == before.keys()


def test_spans_are_translated_and_sampled_together():
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    spanloom.instrument(tracer_provider=provider, translate=True, sampling={"keep_share": 0})
    for reasons in ({}, SLOW):
        provider.get_tracer("other").start_span(
            "x", attributes={"openinference.span.kind": "TOOL"} | reasons
        ).end()
    (kept,) = exporter.get_finished_spans()
    assert kept.attributes["gen_ai.operation.name"] == "execute_tool"


def test_a_provider_that_is_not_the_sdks_gets_a_warning(caplog):
    class Other(trace.TracerProvider):
        def get_tracer(self, *args, **kwargs):
            return trace.NoOpTracer()

    spanloom.instrument(tracer_provider=Other(), sampling={"keep_share": 0})
    assert caplog.text.count("sampling of spans is off") == 1


FORKING_PROGRAM = """
import os, sys
from opentelemetry.trace import get_tracer, set_tracer_provider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
import spanloom

spanloom.instrument(sampling={"keep_share": 0})
provider = TracerProvider()
set_tracer_provider(provider)
provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(formatter=lambda span: span.name + "\\n")))
tracer = get_tracer("test")
tracer.start_span("dull").end()
with tracer.start_as_current_span("unfinished", end_on_exit=False):
    tracer.start_span("before fork").end()
    if os.fork() == 0:
        tracer.start_span("child", attributes={"app.keep_reasons": ["error"]}).end()
        sys.exit()
    os.wait()
"""


def test_a_later_global_provider_is_sampled_across_a_fork_and_flushed_at_exit():
    command = [sys.executable, "-W", "ignore", "-c", FORKING_PROGRAM]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.stdout.splitlines(), result.stderr) == (["child", "before fork"], "")


@pytest.mark.parametrize("ending", ["force_flush", "shutdown", None])
def test_a_kept_trace_larger_than_the_sdks_queue_arrives_whole(ending):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=64, max_export_batch_size=16))
    spanloom.instrument(tracer_provider=provider, sampling={"keep_share": 0})
    with pytest.raises(KeyError), spanloom.turn("long"):
        for _ in range(500):
            with spanloom.step("step"):
                pass
        raise KeyError
    if ending is not None:
        getattr(provider, ending)()
    for _ in range(3000 if ending is None else 0):
        if len(exporter.get_finished_spans()) < 501:
            time.sleep(0.01)
    assert len({span.context.span_id for span in exporter.get_finished_spans()}) == 501
    provider.shutdown()
