import asyncio
import json
from contextlib import nullcontext

import numpy
import pytest
import sqlalchemy
from opentelemetry import context
from sqlalchemy import orm

import spanloom
from spanloom.runtime import active
from spanloom_conventions.model.records import Agent
from tests.support.modes import collect_garbage

REMOTE = f"00-{'1' * 32}-{'2' * 16}-01"


def answering(**options):
    with spanloom.turn("first", tenant="acme", **options):
        yield 1
        yield 2


def assert_next_turn_is_alone(telemetry):
    with spanloom.turn("next"):
        pass
    span = telemetry.one("invoke_agent next")
    assert (span.parent, span.attributes.get("app.tenant"), context.get_current()) == (None, None, {})


@pytest.mark.parametrize("options", [{}, {"continue_from": REMOTE}])
def test_generator_dropped_during_other_work(telemetry, options):
    telemetry.instrument()
    next(stream := answering(**options))
    with spanloom.step("busy"):
        del stream
        with spanloom.step("child"):
            pass
    assert telemetry.one("execute_step child").parent == telemetry.one("execute_step busy").context
    assert_next_turn_is_alone(telemetry)


@pytest.mark.parametrize("finish", [list, lambda stream: stream.close()])
def test_generator_that_outlives_its_turn(telemetry, finish):
    telemetry.instrument()
    with spanloom.turn("outer", tenant="acme"):
        next(stream := answering())
    finish(stream)
    assert context.get_current() == {}
    assert_next_turn_is_alone(telemetry)


async def test_async_generator_closed_by_the_event_loop(telemetry):
    async def stream():
        async with spanloom.turn("first", tenant="acme"):
            yield 1

    telemetry.instrument()
    async for _ in stream():
        break
    await collect_garbage(1)
    assert_next_turn_is_alone(telemetry)


async def test_tasks_share_one_block(telemetry):
    telemetry.instrument()
    block = spanloom.step("shared")

    async def work(pauses, fails):
        with pytest.raises(KeyError) if fails else nullcontext():
            async with block:
                for _ in range(pauses):
                    await asyncio.sleep(0)
                if fails:
                    raise KeyError
        return context.get_current()

    assert await asyncio.gather(work(1, True), work(3, False)) == [{}, {}]
    assert [span.attributes.get("error.type") for span in telemetry.spans] == ["KeyError", None]


def test_one_tag_is_not_split_into_letters(telemetry):
    telemetry.instrument()
    with spanloom.turn("t", tags="beta"):
        pass
    assert telemetry.attributes()["spanloom.tags"] == ("beta",)


@pytest.mark.parametrize(
    ("verdict", "decision", "score"),
    [
        (numpy.float32(0.1) > 0.5, "block", None),
        ({"flagged": numpy.True_}, "block", None),
        ((True, None), "allow", None),
        ((False, 0.75), "block", 0.75),
    ],
)
def test_guardrail_verdicts(telemetry, verdict, decision, score):
    telemetry.instrument()
    spanloom.guardrail("g")(lambda: verdict)()
    found = telemetry.attributes()
    assert (found["app.guardrail.decision"], found.get("app.guardrail.score")) == (decision, score)


class Touchy:
    id = "t"

    @property
    def text(self):
        raise ValueError("an image has no text")


@pytest.mark.parametrize(
    ("item", "document"),
    [((7, "Rain."), {"id": "7", "content": "Rain."}), (numpy.int64(7), {"id": "7"}), (Touchy(), {"id": "t"})],
)
def test_documents_and_filters(telemetry, item, document):
    telemetry.instrument(capture_content=True)
    spanloom.retrieval("kb")(lambda query, where: [item])("q", sqlalchemy.column("a") > 1)
    found = telemetry.attributes()
    assert json.loads(found["gen_ai.retrieval.documents"]) == [document]
    assert found["gen_ai.retrieval.query.text"] == "q"


def test_reading_orm_documents_runs_no_query(telemetry):
    class Page(orm.declarative_base()):
        __tablename__ = "page"
        id = sqlalchemy.Column(sqlalchemy.Integer, primary_key=True)
        content = orm.deferred(sqlalchemy.Column(sqlalchemy.Text))

    engine = sqlalchemy.create_engine("sqlite://")
    Page.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.execute(sqlalchemy.insert(Page).values(id=1, content="Rain."))
        telemetry.instrument(capture_content=True)
        spanloom.retrieval("kb")(lambda: session.query(Page).all())()
    engine.dispose()
    assert telemetry.tree() == ["retrieval kb", "  SELECT page"]
    assert json.loads(telemetry.attributes("retrieval")["gen_ai.retrieval.documents"]) == [{"id": "1"}]


def test_the_order_of_arguments_does_not_change_their_hash(telemetry):
    telemetry.instrument()
    function = spanloom.tool("f")(lambda **given: None)
    function(a=1, b=2)
    function(b=2, a=1)
    assert len({span.attributes["spanloom.arguments_hash"] for span in telemetry.spans}) == 1


@pytest.mark.parametrize(("endings", "outcome"), [(["paused"], "paused"), (["paused", None], "success")])
def test_a_turn_is_paused_if_its_last_agent_is(telemetry, endings, outcome):
    telemetry.instrument()
    with spanloom.turn("t"):
        for ending in endings:
            active.latest().runtime().start(Agent(name="inner")).end(early=ending)
    assert telemetry.attributes("invoke_agent t")["app.outcome"] == outcome
