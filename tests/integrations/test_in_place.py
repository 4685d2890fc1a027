"""An application cannot tell that its functions are traced."""

import asyncio
import contextlib
import functools
import gc
import inspect
import json
import pickle
import sys
import threading
import tracemalloc
import types
import warnings
import weakref
from concurrent.futures import Future
from importlib.util import find_spec
from unittest import mock

import pytest
import wrapt
from pydantic import TypeAdapter

import spanloom
from spanloom.patching.patcher import Patcher
from tests.support.unchanged import assert_process_unchanged, assert_unchanged

SHARED = []


def delete(account, /, reason="none", *others, force: bool = False, **options):
    warnings.warn("deprecated", stacklevel=2)
    return account, reason, others, force, options


async def fetch(url):
    warnings.warn("deprecated", stacklevel=2)
    return url


def count():
    yield 1


def shared():
    return SHARED[0]


def fresh():
    return (same(item) for item in "a")


def descend(depth):
    return depth and 1 + descend(depth - 1)


def endless(depth=0):
    return endless(depth + 1)


async def endless_async():
    return await endless_async()


def dive(depth, bottom):
    return dive(depth - 1, bottom) if depth else bottom()


def book(who, /, city: "str", days: "int" = 1, *, budget: "float", late=False):
    return who, city, days, budget, late


def same(value):
    return value


TOOLS = {each.__name__: each for each in (delete, fetch, count, shared, fresh, descend, same)}
TOOLS |= {each.__name__: each for each in (endless, endless_async, dive, book)}
LISTED = {"trace": {"tool_registries": [f"{__name__}:TOOLS"]}}


def test_functions_look_and_behave_the_same(telemetry):
    def described(function):
        code = function.__code__
        return [
            function is globals()[function.__name__] is pickle.loads(pickle.dumps(function)),
            (type(function), inspect.getfullargspec(function), inspect.getsource(function)),
            (inspect.iscoroutinefunction(function), inspect.isgeneratorfunction(function)),
            code.co_varnames[: code.co_argcount + code.co_kwonlyargcount],
            [inspect.signature(function, eval_str=True, follow_wrapped=each) for each in (True, False)],
            (len(defaults := function.__defaults__ or ()), list(defaults), (None,) + defaults, defaults[-1:]),  # noqa: RUF005
            {**(function.__kwdefaults__ or {})},
            TypeAdapter(function).json_schema(),
        ]

    async def program():
        results = delete(1, 2, 3, force=True, account=4), await fetch("u"), list(count())
        with pytest.raises(TypeError) as refused:
            fetch(link=1)
        return results, refused.value, [described(each) for each in TOOLS.values()]

    assert_unchanged(telemetry, program, **LISTED)
    assert telemetry.tree() == [f"execute_tool {name}" for name in ("delete", "fetch", "count", "fetch")]


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((), {}),
        ((1,), {"town": "Oslo"}),
        ((1,), {"days": 2, "budget": 3}),
        ((1, "Oslo"), {}),
        ((), {"who": 1, "city": "Oslo", "budget": 3}),
        ((1, "Oslo"), {"budget": 3, "self": 4}),
        ((1, "Oslo", 2, 3), {}),
        ((1, "Oslo", 2, 3), {"budget": 3}),
    ],
)
def test_wrong_arguments_raise_the_same_error_and_have_a_span(telemetry, args, kwargs):
    refused = assert_unchanged(telemetry, lambda: book(*args, **kwargs), capture_content=True, **LISTED)
    attributes = telemetry.attributes("execute_tool book")
    assert (type(refused), attributes["app.tool.args_valid"]) == (TypeError, False)
    assert set(kwargs) <= set(json.loads(attributes.get("gen_ai.tool.call.arguments", "{}")))
    spanloom.uninstrument()
    assert (type(book.__defaults__), type(book.__kwdefaults__)) == (tuple, dict)


def test_defaults_that_the_application_changes_apply(telemetry, monkeypatch):
    telemetry.instrument(**LISTED)
    monkeypatch.setattr(book, "__defaults__", ("Oslo", 7))
    monkeypatch.setattr(book, "__kwdefaults__", {"budget": 3, "late": True})
    assert (book(1), book(1, days=2)) == ((1, "Oslo", 7, 3, True), (1, "Oslo", 2, 3, True))
    monkeypatch.undo()


def test_shared_generator_is_left_alone_and_a_new_one_is_followed(telemetry):
    def program():
        SHARED[:] = [(number for number in range(3))]
        return [next(shared()) for _ in range(3)], shared() is SHARED[0], list(fresh())

    assert assert_unchanged(telemetry, program, **LISTED) == ([0, 1, 2], True, ["a"])
    assert telemetry.tree()[-2:] == ["execute_tool fresh", "  execute_tool same"]


def test_recursion_goes_as_deep(telemetry):
    depth = sys.getrecursionlimit() - len(inspect.stack(0)) - 20
    assert_unchanged(telemetry, lambda: (descend(depth), sys.getrecursionlimit()), **LISTED)
    assert len(telemetry.spans) == depth + 1


def endless_caller():
    same(1)
    endless_caller()


@pytest.mark.parametrize("recurse", [endless, lambda: asyncio.run(endless_async()), endless_caller])
def test_endless_recursion_overflows_quietly(telemetry, recurse):
    def program():
        with pytest.raises(RecursionError):
            recurse()
        return sys.getrecursionlimit()

    assert assert_unchanged(telemetry, program, **LISTED) == sys.getrecursionlimit()


def test_recursion_limit_moves_only_to_prevent_an_overflow(telemetry):
    telemetry.instrument(**LISTED)
    limit, together, seen = sys.getrecursionlimit(), threading.Barrier(4, timeout=60), []
    assert dive(50, sys.getrecursionlimit) == limit

    def bottom():
        together.wait()
        seen.append(sys.getrecursionlimit())

    threads = [threading.Thread(target=dive, args=(limit // 3, bottom)) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert (len(seen), len(set(seen)), sys.getrecursionlimit()) == (4, 1, limit)
    dive(limit // 3, lambda: sys.setrecursionlimit(5000))
    kept = sys.getrecursionlimit()
    sys.setrecursionlimit(limit)
    assert kept == 5000


@pytest.mark.parametrize("make", [Future, asyncio.Future])
def test_later_failure_of_a_future_is_recorded_and_still_logged(telemetry, make):
    async def program():
        future = make()
        is_same = same(future) is future
        future.set_exception(KeyError("late"))
        await asyncio.sleep(0)
        return is_same

    assert_unchanged(telemetry, program, **LISTED)
    assert telemetry.attributes()["error.type"] == "KeyError"


@pytest.mark.parametrize("shape", [str, lambda text: "{" + text, lambda text: {"rows": [text + "é"]}])
def test_large_values_are_not_copied_with_content_off(telemetry, shape):
    telemetry.instrument(**LISTED)
    same("warm")
    value = shape("x" * 20_000_000)
    tracemalloc.start()
    same(value)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1_000_000


def test_entries_that_share_a_function_keep_their_names(telemetry):
    class Api:
        def __call__(self, key=None):
            pass

        def get(self, key=None):
            pass

    def send(key):
        pass

    tools = {"a": Api(), "b": Api(), "c": Api().get, "d": Api().get, "e": send, "f": send}
    tools |= {"g": functools.partial(send, "secret-1"), "h": functools.partial(send, key="secret-2")}
    before = dict(tools)
    telemetry.instrument(capture_content=True)
    spanloom.instrument_tools(tools)
    for name in tools:
        tools[name](*([1] if name in "ef" else []))
    Api().get()
    assert all(tools[name] is before[name] for name in tools)
    assert telemetry.tree() == [f"execute_tool {name}" for name in tools]
    assert b"secret-" not in telemetry.otlp_bytes()


def test_standard_function_is_a_tool_only_for_the_application(telemetry):
    telemetry.instrument(capture_content=True)
    spanloom.instrument_tools({"dump": json.dumps})
    json.dumps({})
    assert telemetry.tree() == ["execute_tool dump"]


def test_closure_goes_by_value_untraced_and_is_freed(telemetry):
    def make():
        def recurse(depth):
            return recurse(depth - 1) if depth else "done"

        return recurse

    telemetry.instrument()
    spanloom.instrument_tools([function := make()])
    sent = pytest.importorskip("cloudpickle").dumps(function)
    assert (function(1), pickle.loads(sent)(1), len(telemetry.spans)) == ("done", "done", 2)
    gone = weakref.ref(function)
    del function
    spanloom.uninstrument()
    gc.collect()
    assert gone() is None


def test_patched_methods_keep_their_identity_and_mocks_do_not_stick():
    class Mixin:
        def run(self):
            warnings.warn("deprecated", stacklevel=2)

    class Base(Mixin):
        pass

    patcher, calls = Patcher(), []
    patcher.observe_subclasses(Base, {"run": lambda *_: calls.append(1)})
    with mock.patch.object(Mixin, "run"):
        later = type("Later", (Base,), {})
    held = later()
    with pytest.warns(UserWarning) as warned:
        weakref.WeakMethod(held.run)()(), Mixin().run()
    assert later.run is Base.run is Mixin.run is weakref.ref(Base.run)()
    assert (type(Base.run), calls, warned[0].filename) == (types.FunctionType, [1], __file__)
    patcher.undo()


@pytest.mark.parametrize("ours_first", [False, True])
def test_another_suite_undoes_its_own_patch_and_not_ours(ours_first):
    from opentelemetry.instrumentation.utils import unwrap

    owner, patcher, calls = type("Owner", (), {"run": lambda self: 1}), Patcher(), []
    original = owner.run
    patches = [
        lambda: wrapt.wrap_function_wrapper(owner, "run", lambda run, *_: calls.append("theirs") or run()),
        lambda: patcher.observe_attribute(owner, "run", lambda *_: calls.append("ours")),
    ]
    for patch in reversed(patches) if ours_first else patches:
        patch()
    owner().run()
    unwrap(owner, "run")
    owner().run()
    patcher.undo()
    assert (calls, owner.run) == (["theirs", "ours", "ours"], original)


@pytest.mark.parametrize("runner", ["coverage run", "pdb -c continue -c quit", "cProfile -o profile"])
def test_main_script_under_a_developers_tool(tmp_path, runner):
    if find_spec(runner.split()[0]) is None:
        pytest.skip("not installed")
    (tmp_path / "app.py").write_text(
        "def first(): pass\ndef run(): pass\nrun()\nprint([name for name in globals() if name[0] != '_'])"
    )
    (tmp_path / "spanloom.toml").write_text('[trace]\nagents = ["app:run"]\ntools = ["__main__:run"]')
    settings = {"OTEL_TRACES_EXPORTER": "spanloom", "OTEL_PYTHON_SPANLOOM_CONFIG": "spanloom.toml"}
    assert_process_unchanged(tmp_path, "-m", *runner.split(), "app.py", **settings)
    written = (tmp_path / "spanloom-traces.jsonl").read_text()
    assert "invoke_agent run" in written and "execute_tool run" in written


@pytest.mark.parametrize("kind", ["sync", "async", "helper"])
async def test_streaming_responses_keep_their_own_turns(telemetry, kind):
    from starlette.responses import StreamingResponse

    @contextlib.contextmanager
    def turn(name):
        with spanloom.turn(name, tenant=name):
            yield

    def words(name):
        with turn(name) if kind == "helper" else spanloom.turn(name, tenant=name):
            for _ in range(2):
                yield spanloom.step(name)(same)(name)

    async def async_words(name):
        async with spanloom.turn(name, tenant=name):
            for _ in range(2):
                yield await asyncio.to_thread(spanloom.step(name)(same), name)

    async def serve(name):
        body = (async_words if kind == "async" else words)(name)
        await StreamingResponse(body)({"type": "http"}, asyncio.Event().wait, lambda _: asyncio.sleep(0))
        spanloom.step("after")(same)(name)

    telemetry.instrument()
    await asyncio.gather(serve("a"), serve("b"))
    tenants = sorted((span.name[13:], span.attributes.get("app.tenant")) for span in telemetry.spans)
    assert tenants == [("a", "a")] * 3 + [("after", None)] * 2 + [("b", "b")] * 3
    assert len({span.context.trace_id for span in telemetry.spans}) == 4


def test_function_that_a_route_took_is_traced(telemetry, monkeypatch):
    from fastapi import FastAPI
    from fastapi.testclient import TestClient

    app = FastAPI()

    @app.get("/")
    async def answer(question: str):
        return question

    monkeypatch.setitem(globals(), "answer", answer)
    listed = {"agents": [f"{__name__}:answer"]}
    assert_unchanged(telemetry, lambda: TestClient(app).get("/?question=why").json(), trace=listed)
    assert telemetry.one("invoke_agent answer")
