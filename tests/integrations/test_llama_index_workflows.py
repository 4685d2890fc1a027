import asyncio
import json
import weakref
from unittest.mock import ANY

import pytest
from llama_index.core import get_response_synthesizer
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.span_handlers import SimpleSpanHandler
from llama_index.core.workflow import Context, Event, StartEvent, StopEvent, Workflow, step
from opentelemetry import trace

import spanloom
from spanloom.integrations.llama_index import steps
from tests.support.llama_index_parts import LocalModel, before_end, endings, weather_index
from tests.support.modes import collect_garbage, read_all


class Drafted(Event):
    text: str


class Writer(Workflow):
    @step
    async def draft(self, ev: StartEvent) -> Drafted:
        await ev.get("pause", lambda: asyncio.sleep(0))()
        return Drafted(text=(await LocalModel().acomplete("Weather?")).text)

    @step
    def polish(self, ev: Drafted) -> StopEvent:
        return StopEvent(result=LocalModel().complete(ev.text).text)


ROOT, DRAFT = "invoke_workflow Writer", "execute_step draft"
ANSWER = '[{"role":"assistant","parts":[{"type":"text","content":"Sunny."}],"finish_reason":"stop"}]'
TREE = [ROOT, f"  {DRAFT}", "    text_completion local", "  execute_step polish", "    text_completion local"]


async def test_own_steps_have_spans(telemetry):
    telemetry.instrument(capture_content=True)
    handler = Writer().run(topic="rain")
    assert trace.get_current_span() is trace.INVALID_SPAN
    assert await handler == "Sunny."
    assert telemetry.tree() == TREE
    assert telemetry.attributes(ROOT) == {
        "gen_ai.operation.name": "invoke_workflow",
        "gen_ai.workflow.name": "Writer",
        "gen_ai.usage.input_tokens": 46,
        "gen_ai.usage.output_tokens": 14,
        "gen_ai.output.messages": ANSWER,
        "app.graph.path": ("draft", "polish"),
        "app.llm_calls": 2,
        "app.config_hash": ANY,
        "app.cost_partial": True,
        "app.outcome": "success",
        "spanloom.input": '{"topic":"rain"}',
    }
    assert telemetry.attributes("execute_step polish") == {
        "gen_ai.operation.name": "execute_step",
        "spanloom.name": "polish",
        "spanloom.input": '{"text":"Sunny."}',
        "spanloom.output": '{"result":"Sunny."}',
    }


async def test_concurrent_runs_are_separate_traces(telemetry):
    telemetry.instrument()
    workflow = Writer()
    await asyncio.gather(*(workflow.run() for _ in range(10)))
    assert telemetry.tree() == TREE * 10


async def test_inherited_overridden_and_free_steps_have_one_span_each(telemetry):
    class Checked(Event):
        pass

    class Editor(Writer):
        @step
        async def draft(self, ev: Checked) -> Drafted:
            return await super().draft(StartEvent())

    @step(workflow=Editor)
    async def check(ev: StartEvent) -> Checked:
        return Checked()

    Editor._step_functions["check"] = check  # `step` adds it itself in only some releases
    telemetry.instrument()
    for _ in range(2):
        await Editor().run()
    assert telemetry.tree() == ["invoke_workflow Editor", "  execute_step check", *TREE[1:]] * 2
    spanloom.uninstrument()
    assert Editor._step_functions["check"] is check


async def test_workflow_in_a_step(telemetry):
    class Outer(Workflow):
        @step
        async def delegate(self, ev: StartEvent) -> StopEvent:
            with telemetry.tracer.start_as_current_span("mine"):
                return StopEvent(result=await Writer().run())

    telemetry.instrument()
    await Outer().run()
    above = ["invoke_workflow Outer", "  execute_step delegate", "    mine"]
    assert telemetry.tree() == above + [f"      {line}" for line in TREE]


async def test_streamed_result_keeps_the_run_open(telemetry):
    class Rag(Workflow):
        @step
        async def answer(self, ev: StartEvent) -> StopEvent:
            nodes = await weather_index().as_retriever().aretrieve("Weather?")
            synthesizer = get_response_synthesizer(llm=LocalModel(), streaming=True)
            return StopEvent(result=await synthesizer.asynthesize("Weather?", nodes))

    telemetry.instrument()
    assert "".join(await read_all((await Rag().run()).async_response_gen())) == "Sunny."
    assert telemetry.tree()[-1] == "    text_completion local"
    assert telemetry.attributes("invoke_workflow")["gen_ai.usage.output_tokens"] == 7


async def test_failed_step(telemetry):
    async def fail():
        raise KeyError("quoted")

    telemetry.instrument()
    with pytest.raises(Exception, match="quoted") as raised:
        await Writer().run(pause=fail)
    assert endings(telemetry)[DRAFT] == "KeyError"
    assert endings(telemetry)[ROOT].endswith(raised.type.__name__)
    assert b"quoted" not in telemetry.otlp_bytes()


@pytest.mark.parametrize("way", ["cancel_run", "timeout"])
async def test_stopped_run(telemetry, way):
    async def hang():
        started.set()
        await asyncio.Event().wait()

    telemetry.instrument()
    started = asyncio.Event()
    handler = Writer(timeout=0.3 if way == "timeout" else None).run(pause=hang)
    await started.wait()
    if way == "cancel_run":
        await handler.cancel_run()
    await asyncio.gather(handler, return_exceptions=True)
    await before_end()
    assert endings(telemetry)[DRAFT] == "cancelled"
    assert endings(telemetry)[ROOT].endswith("cancelled" if way == "cancel_run" else "WorkflowTimeoutError")


def test_program_that_reads_the_events_and_exits(telemetry):
    async def main():
        await read_all(Writer().run().stream_events())

    telemetry.instrument()
    asyncio.run(main())
    assert telemetry.attributes(ROOT)["app.outcome"] == "success"


async def test_invalid_workflow_is_an_error(telemetry):
    class Broken(Workflow):
        @step
        async def begin(self, ev: StartEvent) -> Drafted | StopEvent: ...

    telemetry.instrument()
    with pytest.raises(Exception, match="never consumed"):
        await Broken().run()
    assert endings(telemetry)["invoke_workflow Broken"].endswith("WorkflowValidationError")


async def test_events_give_away_no_credentials_vectors_or_retrieved_text(telemetry):
    nodes = weather_index().as_retriever().retrieve("Weather?")
    telemetry.instrument(capture_content=True)
    await Writer().run(parts={"llm": [LocalModel()]}, nodes=nodes)
    assert json.loads(telemetry.attributes(DRAFT)["spanloom.input"]) == {
        "parts": {"llm": ["<LocalModel>"]},
        "nodes": [{"id": "rain", "score": 1.0}, {"id": "sun", "score": 0.6}],
    }
    assert not [word for word in (b"plum-gravel", b"Oslo") if word in telemetry.otlp_bytes()]


async def test_other_users_of_the_dispatcher_see_what_they_did(telemetry, monkeypatch):
    async def seen():
        handler = SimpleSpanHandler()
        monkeypatch.setattr(get_dispatcher(), "span_handlers", [handler])
        await Writer().run()
        await before_end()
        return sorted(span.id_.partition("-")[0] for span in handler.completed_spans)

    untraced = await seen()
    telemetry.instrument()
    assert await seen() == await seen() == untraced


async def test_finished_run_is_not_kept_alive(telemetry):
    class Payload:
        pass

    async def survives():
        payload = Payload()
        reference = weakref.ref(payload)
        await Writer().run(payload=payload)
        del payload
        await collect_garbage()
        return reference() is not None

    untraced = await survives()
    telemetry.instrument(capture_content=True)
    assert await survives() <= untraced


async def test_vanished_step_marker_costs_only_the_step_spans(telemetry, monkeypatch, caplog):
    monkeypatch.setattr(steps, "is_step", lambda function: False)
    telemetry.instrument()
    for _ in range(2):
        assert await Writer().run() == "Sunny."
    assert telemetry.tree()[:2] == [ROOT, "  text_completion local"]
    assert caplog.text.count("_step_config was not found") == 1


async def test_run_outlasts_the_branches_that_its_stop_cancels(telemetry):
    class Race(Workflow):
        @step
        async def slow(self, ev: StartEvent) -> StopEvent:
            await asyncio.Event().wait()

        @step
        async def quick(self, ctx: Context, ev: StartEvent) -> StopEvent:
            await asyncio.sleep(0.01)
            return StopEvent(result=1)

    telemetry.instrument()
    assert await Race().run() == 1
    await before_end()
    root = telemetry.one("invoke_workflow")
    assert (root.attributes["app.outcome"], endings(telemetry)["execute_step slow"]) == (
        "success",
        "cancelled",
    )
    assert root.end_time == max(span.end_time for span in telemetry.spans)


async def test_vanished_result_task_still_gives_a_whole_trace(telemetry, monkeypatch, caplog):
    class Opaque:
        def __init__(self, handler):
            self.result = handler

    run = vars(Workflow)["run"]
    monkeypatch.setattr(Workflow, "run", lambda self: Opaque(run.__get__(self, Workflow)()))
    telemetry.instrument()
    for _ in range(2):
        handler = Writer().run()
        await handler.result
    spanloom.uninstrument()
    assert telemetry.tree() == TREE * 2
    assert caplog.text.count("_result_task was not found") == 1
