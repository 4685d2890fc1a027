import asyncio
import functools
import gc
import importlib
import sys
import warnings
import weakref

import pytest
import wrapt
from opentelemetry import context

import spanloom
from spanloom.integration import Library
from spanloom.patching.calls import CallObserver
from spanloom.patching.patcher import Patcher
from tests.support.modes import collect_garbage


class Log(CallObserver):
    def __init__(self):
        super().__init__(context.set_value("inside", True))
        self.events = []

    def begin(self, instance, args, kwargs):
        self.events.append("begin")
        return self

    def returned(self, result):
        self.events.append("returned")

    def raised(self, error):
        self.events.append(type(error).__name__)


@pytest.fixture
def patcher():
    patcher = Patcher()
    yield patcher
    patcher.undo()


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample/__init__.py").write_text("")
    (tmp_path / "sample/client.py").write_text("class Client:\n    def send(self): return 1")
    yield tmp_path / "sample"
    for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
        del sys.modules[name]


def test_patch_waits_for_the_import_and_undo_restores(patcher, package):
    log = Log()
    patcher.observe("sample.client:Client.send", log.begin)
    assert "sample" not in sys.modules
    client = importlib.import_module("sample.client").Client
    original, held = vars(client)["send"].__wrapped__, client().send
    assert (held(), log.events) == (1, ["begin", "returned"])
    patcher.undo()
    assert vars(client)["send"] is original
    assert (held(), len(log.events)) == (1, 2)


def test_module_that_is_still_importing_is_patched_when_it_has_run(patcher, package, monkeypatch):
    log = Log()
    monkeypatch.setattr(
        sys, "patch_now", lambda: patcher.observe("sample.late:run", log.begin), raising=False
    )
    (package / "late.py").write_text("import sys\nsys.patch_now()\ndef run(): pass")
    module = importlib.import_module("sample.late")
    module.run()
    assert (log.events, patcher.missing, type(module.__spec__).__name__) == (
        ["begin", "returned"],
        [],
        "ModuleSpec",
    )


@pytest.mark.parametrize("target", ["sample.client:Client.gone", "sample.client:Gone.send", "sample.gone:f"])
def test_vanished_target_costs_one_warning(patcher, package, caplog, target):
    importlib.import_module("sample.client")
    patcher.observe(target, Log().begin)
    patcher.observe(target, Log().begin)
    (record,) = caplog.records
    assert target in record.getMessage()


def by_wrapt(function, calls):
    return wrapt.FunctionWrapper(function, lambda wrapped, _, a, k: calls.append(1) or wrapped(*a, **k))


def by_functools(function, calls):
    return functools.wraps(function)(lambda *a: calls.append(1) or function(*a))


@pytest.mark.parametrize("wrap", [by_wrapt, by_functools])
def test_undo_keeps_a_later_patch_by_someone_else(patcher, wrap):
    class Client:
        def send(self):
            return 1

    log, calls = Log(), []
    patcher.observe_attribute(Client, "send", log.begin)
    Client.send = wrap(vars(Client)["send"], calls)
    patcher.undo()
    assert (Client().send(), calls, log.events) == (1, [1], [])


def test_subclasses_later_ones_and_mixins(patcher):
    class Base:
        pass

    class Mixin:
        def run(self):
            return 1

    log = Log()
    patcher.observe_subclasses(Base, {"run": log.begin})

    class Later(Mixin, Base):
        pass

    class Deeper(Later):
        pass

    Deeper().run()
    Mixin().run()
    assert log.events == ["begin", "returned"]
    gone = weakref.ref(Deeper)
    del Deeper
    gc.collect()
    patcher.undo()
    assert (gone(), "run" in vars(Later), "__init_subclass__" in vars(Base)) == (None, False, False)


def watched(patcher, function):
    owner, log = type("Owner", (), {"run": staticmethod(function)}), Log()
    patcher.observe_attribute(owner, "run", log.begin)
    return owner.run, log


def test_generator_protocol_and_context(patcher):
    def echo():
        try:
            received = yield context.get_value("inside")
            yield received
        except KeyError:
            yield "caught"
        return "end"

    run, log = watched(patcher, echo)
    stream = run()
    assert (next(stream), context.get_value("inside"), stream.send(5)) == (True, None, 5)
    assert stream.throw(KeyError()) == "caught"
    with pytest.raises(StopIteration, match="end"):
        next(stream)
    assert log.events == ["begin", "returned"]


def test_generator_keeps_its_own_context_between_reads(patcher):
    def steps():
        token = context.attach(context.set_value("own", 1))
        yield
        yield context.get_value("own")
        context.detach(token)

    run, _ = watched(patcher, steps)
    assert [(item, context.get_value("own")) for item in run()] == [(None, None), (1, None)]


async def endless(closed):
    try:
        while True:
            yield context.get_value("inside")
    finally:
        await asyncio.sleep(0)
        closed.append(True)


async def test_dropped_async_generator_is_closed_once(patcher):
    run, log = watched(patcher, endless)
    closed = []
    assert await anext(run(closed)) is True
    await collect_garbage()
    assert (closed, log.events) == ([True], ["begin", "GeneratorExit"])


def test_async_generator_left_open_at_loop_shutdown(patcher, caplog):
    run, log = watched(patcher, endless)
    closed, held = [], []

    async def main():
        held.append(run(closed))
        await anext(held[0])

    asyncio.run(main())
    assert (closed, log.events, caplog.records) == ([True], ["begin", "GeneratorExit"], [])


async def test_coroutine_that_never_runs_warns_as_it_would(patcher):
    async def work():
        pass

    run, log = watched(patcher, work)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run().close()
        run()
        gc.collect()
    assert (["work' was never awaited" in str(each.message) for each in caught], log.events) == ([True], [])


def test_returned_generator_that_is_never_read_is_abandoned(patcher):
    run, log = watched(patcher, lambda: (item for item in "ab"))
    run()
    assert log.events == ["begin", "GeneratorExit"]


def test_failing_hook_is_contained_and_logged_once_without_its_message(patcher, caplog, contained_errors):
    def begin(instance, args, kwargs):
        raise ValueError("private-text")

    owner = type("Owner", (), {"run": lambda self: 1})
    patcher.observe_attribute(owner, "run", begin)
    assert [owner().run(), owner().run()] == [1, 1]
    assert (len(caplog.records), "private-text" in caplog.text, len(contained_errors)) == (1, False, 2)
    contained_errors.clear()


def test_unsupported_version_is_one_warning_and_no_patch(monkeypatch, caplog):
    from openai._base_client import SyncAPIClient

    original = vars(SyncAPIClient)["request"]
    monkeypatch.setattr(spanloom.OpenAIInstrumentor, "library", Library("openai", "openai", "<1"))
    spanloom.OpenAIInstrumentor().instrument()
    (record,) = caplog.records
    assert "supported versions are <1" in record.getMessage()
    assert vars(SyncAPIClient)["request"] is original
