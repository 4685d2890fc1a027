import inspect
import weakref
from unittest import mock

import pytest

import spanloom
from spanloom.patching.patcher import Patcher


def test_a_traced_method_can_be_held_weakly():
    class Desk:
        @spanloom.step()
        def answer(self):
            return self

    desk = Desk()
    assert weakref.WeakMethod(desk.answer)()() is desk


class Clerk:
    def _file(self):
        return self


def test_the_applications_private_method_can_be_held_weakly_too(telemetry):
    telemetry.instrument(trace={"tools": [f"{__name__}:Clerk._file"]})
    clerk = Clerk()
    assert (clerk._file(), telemetry.tree()) == (clerk, ["execute_tool _file"])
    assert weakref.WeakMethod(clerk._file)()() is clerk


@pytest.mark.parametrize("name", ["run", "_run"])
def test_a_patched_method_describes_itself_as_before(name, monkeypatch):
    def run(self, count: int = 1) -> str:
        """Runs."""

    def described(method):
        return inspect.signature(method), method.__doc__, method.__annotations__, method.__module__

    owner, patcher = type("Owner", (), {name: run}), Patcher()
    before = described(getattr(owner(), name))
    monkeypatch.setitem(globals(), "Owner", owner)
    patcher.observe(f"{__name__}:Owner.{name}", lambda *_: None)
    assert patcher.is_ours(vars(owner)[name])
    assert described(getattr(owner(), name)) == before
    assert described(vars(owner)[name]) == described(run)
    patcher.undo()
    assert vars(owner)[name] is run


@pytest.fixture
def family():
    class Base:
        pass

    class Mixin:
        def run(self):
            return "mixin"

    class Model(Mixin, Base):
        pass

    patcher, calls = Patcher(), []
    patcher.observe_subclasses(Base, {"run": lambda instance, args, kwargs: calls.append(instance)})
    yield Mixin, Model, calls
    patcher.undo()


def test_a_mock_of_a_mixins_method_is_called(family):
    mixin, model, calls = family
    with mock.patch.object(mixin, "run", return_value="mock"):
        assert model().run() == "mock"
    assert (model().run(), model.run(model()), len(calls)) == ("mixin", "mixin", 2)


def test_an_override_later_in_the_order_is_called(family):
    mixin, model, calls = family

    class Override(mixin):
        def run(self):
            return "override"

    class Both(model, Override):
        pass

    assert (Both().run(), len(calls)) == ("override", 1)
