"""Each span carries the identity of the user whose work it is, and lies in that user's trace."""

import asyncio
import contextlib
import contextvars
import multiprocessing
from types import SimpleNamespace

import pytest
from opentelemetry import baggage, context, trace

import spanloom
from spanloom.runtime import active
from spanloom_conventions.model.records import Agent

TENANT, SESSION, USER = "app.tenant", "gen_ai.conversation.id", "app.user.id_hash"


def work(name):
    with spanloom.step(name):
        pass


def run(name, **identity):
    """A framework's run, whose identity the application did not state through the API."""
    active.latest().runtime().start(Agent(name=name, **identity)).end()


def labels(telemetry, key=TENANT):
    return {span.name.split()[-1]: span.attributes.get(key) for span in telemetry.spans}


def traces(telemetry):
    grouped = {}
    for span in telemetry.spans:
        grouped.setdefault(span.context.trace_id, []).append(span.name.split()[-1])
    return sorted(grouped.values())


async def test_worker_started_in_one_turn_serves_others_under_their_own_names(telemetry):
    telemetry.instrument()
    jobs = asyncio.Queue()

    async def worker():
        while (job := await jobs.get()) is not None:
            job()

    def explicit():
        with spanloom.turn("c", tenant="c"):
            pass

    with spanloom.turn("a", tenant="a", user="ann", session="s-a"):
        task = asyncio.create_task(worker())
    for job in (lambda: work("late"), lambda: run("b", conversation_id="s-b"), explicit, None):
        jobs.put_nowait(job)
    await task

    assert traces(telemetry) == [["a", "late"], ["b"], ["c"]]
    assert labels(telemetry) == {"a": "a", "late": "a", "b": None, "c": "c"}
    assert labels(telemetry, SESSION) == {"a": "s-a", "late": "s-a", "b": "s-b", "c": None}
    assert [name for name, user in labels(telemetry, USER).items() if user] == ["a", "late"]
    (link,) = telemetry.one("invoke_agent b").links
    assert link.context.span_id == telemetry.one("invoke_agent a").context.span_id


def test_late_run_with_no_tenant_stays_under_the_earlier_tenants_rules(telemetry):
    telemetry.instrument(capture_content="true", privacy={"tenants": {"acme": {"user_content": "drop"}}})
    with spanloom.turn("a", tenant="acme"):
        later = contextvars.copy_context()

    def turn(name, **identity):
        with spanloom.turn(name, input=f"text of {name}", **identity):
            pass

    later.run(turn, "unnamed")
    later.run(turn, "globex", tenant="globex")
    assert b"text of unnamed" not in telemetry.otlp_bytes()
    assert b"text of globex" in telemetry.otlp_bytes()


def _report_turn():
    with spanloom.turn("job") as turn:
        return turn.trace_id


def test_forked_pool_leaves_the_turn_that_started_it_once_that_has_ended(telemetry):
    telemetry.instrument()
    with spanloom.turn("a", tenant="a") as first:
        pool = multiprocessing.get_context("fork").Pool(1)
        during = pool.apply_async(_report_turn).get(30)
    with pool:
        after = pool.apply_async(_report_turn).get(30)
    assert during == first.trace_id != after


def test_run_that_names_another_user_keeps_its_own_identity(telemetry):
    telemetry.instrument()
    with spanloom.turn("a", tenant="a", user="ann", session="s-a"):
        run("sub", conversation_id="its-own-thread")
        run("bob", user_id="bob")
        run("other", tenant="b", conversation_id="s-b")
    assert labels(telemetry) == {"a": "a", "sub": "a", "bob": "a", "other": "b"}
    assert labels(telemetry, SESSION) == {"a": "s-a", "sub": "s-a", "bob": None, "other": "s-b"}
    users = labels(telemetry, USER)
    assert users["a"] == users["sub"] != users["bob"] and users["other"] is None


def test_turn_takes_the_identity_that_all_its_parts_agree_on(telemetry):
    telemetry.instrument()
    with spanloom.turn("root"):
        run("one", tenant="acme", user_id="ann")
        run("two", tenant="acme", user_id="bob")
    root = telemetry.attributes("invoke_agent root")
    assert root[TENANT] == "acme" and USER not in root


def test_tenants_rules_cover_the_rest_of_a_turn_that_did_not_name_it(telemetry):
    telemetry.instrument(capture_content="true", privacy={"tenants": {"acme": {"user_content": "drop"}}})
    with spanloom.turn("root", input="the question"):
        run("graph", tenant="acme")
        with spanloom.step("after", input="the answer"):
            pass
    assert b"the question" not in telemetry.otlp_bytes() and b"the answer" not in telemetry.otlp_bytes()


def test_tenant_rules_with_no_tenant_warn_once(telemetry, caplog):
    telemetry.instrument(privacy={"tenants": {"acme": {"user_content": "drop"}}})
    run("named", tenant="globex")
    assert not caplog.messages
    run("one"), run("two")
    assert ["has no tenant" in message for message in caplog.messages] == [True]


def test_baggage_is_the_last_resort(telemetry):
    telemetry.instrument()
    token = context.attach(baggage.set_baggage("tenant.id", "bag", baggage.set_baggage("session.id", "s")))
    run("plain"), run("named", tenant="own")
    context.detach(token)
    assert labels(telemetry) == {"plain": "bag", "named": "own"}
    assert labels(telemetry, SESSION) == {"plain": "s", "named": "s"}


def test_arguments_of_a_traced_agent_name_its_user(telemetry):
    telemetry.instrument(identity={"tenant": "request.account.org", "user": ["caller"]})

    @spanloom.turn()
    def answer(request, caller, session_id):
        pass

    answer(SimpleNamespace(account={"org": "acme"}), 42, session_id="s-1")
    with spanloom.turn("stated", user="42"):
        pass
    found = telemetry.attributes("invoke_agent answer")
    assert (found[TENANT], found[SESSION]) == ("acme", "s-1")
    assert found[USER] == telemetry.attributes("invoke_agent stated")[USER]


@contextlib.contextmanager
def helper(name):
    with spanloom.turn(name, tenant=name):
        yield


class Helper:
    def __init__(self, name):
        self.block = spanloom.turn(name, tenant=name)

    def __enter__(self):
        return self.block.__enter__()

    def __exit__(self, *error):
        return self.block.__exit__(*error)


def route(name, block=lambda name: spanloom.turn(name, tenant=name)):
    with block(name):
        work(f"{name}1")
        yield
        with spanloom.step(f"{name}2"):
            yield
            work(f"{name}3")
        yield


async def async_route(name):
    async def task():
        work(f"{name}3")

    async with spanloom.turn(name, tenant=name):
        work(f"{name}1")
        yield
        await asyncio.gather(task())
        yield
        await asyncio.to_thread(work, f"{name}2")
        yield


def assert_two_turns_and_a_reader(telemetry):
    assert list(map(sorted, traces(telemetry))) == [
        ["a", "a1", "a2", "a3"],
        ["b", "b1", "b2", "b3"],
        *[["reader"]] * 4,
    ]
    assert labels(telemetry) == {"reader": None} | {t + n: t for t in "ab" for n in ("", "1", "2", "3")}


@pytest.mark.parametrize(
    "options", [{}, {"block": helper}, {"block": Helper}], ids=["direct", "contextlib", "class"]
)
@pytest.mark.parametrize("in_copies", [False, True], ids=["one context", "a new context for each read"])
def test_generators_read_in_turns_keep_their_own_turns(telemetry, options, in_copies):
    telemetry.instrument()
    routes = [route(name, **options) for name in "ab"]
    for _ in range(4):
        for each in routes:
            contextvars.copy_context().run(next, each, None) if in_copies else next(each, None)
        work("reader")
    assert_two_turns_and_a_reader(telemetry)


async def test_async_generators_read_in_turns_keep_their_tasks_and_threads(telemetry):
    telemetry.instrument()
    untouched = contextvars.copy_context, asyncio.BaseEventLoop.create_task
    routes = [async_route(name) for name in "ab"]
    for _ in range(4):
        for each in routes:
            await anext(each, None)
        work("reader")
    assert_two_turns_and_a_reader(telemetry)
    assert untouched == (contextvars.copy_context, asyncio.BaseEventLoop.create_task)


async def test_task_that_a_streaming_route_starts_stays_in_its_turn_while_the_route_is_paused(telemetry):
    telemetry.instrument()

    async def produce():
        run("graph", conversation_id="thread")

    async def stream():
        with spanloom.turn("route", tenant="a"):
            yield asyncio.create_task(produce())

    async for task in stream():
        await task
    assert telemetry.tree() == ["invoke_agent route", "  invoke_agent graph"]


@pytest.fixture
def inside_a_turn(telemetry):
    telemetry.instrument()
    with spanloom.turn("fixture", tenant="a"):
        yield


def test_generator_that_serves_as_a_context_manager_stays_current(telemetry, inside_a_turn):
    work("test")
    assert labels(telemetry) == {"test": "a"}


@pytest.mark.parametrize(("tenant", "kept"), [("acme", None), ("other", "MARKER")])
def test_tenant_learnt_late_rules_what_the_application_wrote_on_the_turn(telemetry, tenant, kept):
    telemetry.instrument(capture_content="true", privacy={"tenants": {"acme": {"user_content": "drop"}}})

    with spanloom.turn("outer"):
        trace.get_current_span().set_attribute("input.value", "MARKER")
        run("inner", tenant=tenant)

    assert labels(telemetry) == {"outer": tenant, "inner": tenant}
    assert labels(telemetry, "input.value") == {"outer": kept, "inner": None}


def test_late_run_stays_under_a_tenant_that_another_part_of_the_earlier_turn_named(telemetry):
    telemetry.instrument(capture_content="true", privacy={"tenants": {"acme": {"user_content": "drop"}}})
    with spanloom.turn("outer"):
        with spanloom.step("start a worker"):
            worker = contextvars.copy_context()
        run("inner", tenant="acme")

    worker.run(run, "late", input="MARKER")

    assert ["late"] in traces(telemetry) and b"MARKER" not in telemetry.otlp_bytes()
