import functools
import gc
import operator
import os
import sys
import types
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import pytest

import spanloom


def add(a, b=1):
    return a + b


class Named(NamedTuple):
    name: str
    fn: object


@dataclass(slots=True, frozen=True)
class Slotted:
    name: str
    fn: object


class Refusing(dict):
    def __setitem__(self, name, function):
        raise ValueError("already registered")


@pytest.mark.parametrize(
    ("make", "pick"),
    [
        (lambda: {"sum": (add, {"type": "object"})}, lambda registry: registry["sum"][0]),
        (lambda: [Named("sum", add)], lambda registry: registry[0].fn),
        (lambda: [Slotted("sum", add)], lambda registry: registry[0].fn),
        (lambda: Refusing(sum=add), lambda registry: registry["sum"]),
    ],
)
def test_shapes_of_entry(telemetry, make, pick):
    telemetry.instrument()
    spanloom.instrument_tools(registry := make())
    assert (pick(registry)(1), registry, telemetry.tree()) == (2, make(), ["execute_tool sum"])
    spanloom.uninstrument()
    assert pick(registry) is add


@pytest.mark.parametrize("builtin", [abs, operator.neg, functools.partial(operator.mul, -1), {-2: 2}.get])
@pytest.mark.parametrize(
    ("make", "pick"),
    [
        (lambda tool: Refusing(size=tool), lambda registry: registry["size"]),
        (lambda tool: {"size": {"fn": tool}}, lambda registry: registry["size"]["fn"]),
        (lambda tool: [Named("size", tool)], lambda registry: registry[0].fn),
        (lambda tool: [Slotted("size", tool)], lambda registry: registry[0].fn),
        (lambda tool: types.SimpleNamespace(size=tool), lambda registry: registry.size),
        (lambda tool: type("Box", (), {"size": tool})(), lambda registry: registry.size),
    ],
)
def test_builtin_gets_an_equal_proxy(telemetry, builtin, make, pick):
    telemetry.instrument()
    spanloom.instrument_tools(registry := make(builtin))
    spanloom.instrument_tools(registry)
    assert (pick(registry)(-2), pick(registry) in {builtin}) == (2, True)
    assert telemetry.tree() == ["execute_tool size"]
    spanloom.uninstrument()
    assert pick(registry) is builtin


def test_builtin_that_may_be_guarded_or_reads_its_caller_stays_itself(telemetry, caplog):
    telemetry.instrument()
    spanloom.instrument_tools(tools := {"delete": os.remove, "calculate": eval})
    assert tools["delete"] is os.remove and tools["calculate"]("add(1)") == 2
    assert "delete is not traced" in caplog.text


@pytest.mark.parametrize("of_instance", [False, True])
def test_each_kind_of_method_and_no_property(telemetry, of_instance):
    class Box:
        @functools.cached_property
        def database(self):
            return "database"

        @staticmethod
        def static():
            return 1

        @classmethod
        def on_class(cls):
            return 2

    telemetry.instrument()
    box = Box()
    spanloom.instrument_tools(box if of_instance else Box)
    assert (type(box.database), box.static(), box.on_class()) == (str, 1, 2)
    assert telemetry.tree() == ["execute_tool static", "execute_tool on_class"]


def test_decorated_entries_are_one_tool_call_each(telemetry):
    telemetry.instrument()
    tools = {"find": spanloom.retrieval("kb")(add), "sum": spanloom.tool()(add)}
    spanloom.instrument_tools(tools)
    tools["find"](1)
    tools["sum"](1)
    assert telemetry.tree() == ["execute_tool find", "  retrieval kb", "execute_tool add"]


def test_returned_table_prints_and_grows_as_the_original(telemetry):
    telemetry.instrument()
    listed, named = spanloom.instrument_tools([]), spanloom.instrument_tools({})
    assert (repr(listed), repr(named)) == ("[]", "{}")
    listed += [add]
    named |= {"sum": add}
    assert (listed[0](1), named["sum"](1)) == (2, 2)
    assert telemetry.tree() == ["execute_tool add", "execute_tool sum"]


def test_entries_without_a_function_get_a_warning(caplog):
    spanloom.instrument_tools([types.SimpleNamespace(name="sum")])
    assert "no function was found" in caplog.text


@pytest.mark.parametrize(("pick", "most_kept"), [(lambda agent: agent, 0), (lambda agent: agent.tools, 64)])
def test_agents_that_register_their_own_methods_are_freed(pick, most_kept):
    class Agent:
        def __init__(self):
            self.tools = {"search": self.search}
            spanloom.instrument_tools(pick(self))

        def search(self):
            pass

    agents = [weakref.ref(Agent()) for _ in range(100)]
    gc.collect()
    assert sum(agent() is not None for agent in agents) <= most_kept


@pytest.mark.parametrize("function", [add, abs])
def test_path_to_a_function_that_an_instance_holds(telemetry, monkeypatch, function):
    module = types.ModuleType("billing")
    module.desk = types.SimpleNamespace(refund=function)
    monkeypatch.setitem(sys.modules, "billing", module)
    telemetry.instrument(trace={"tools": ["billing:desk.refund"]})
    assert (module.desk.refund(1), telemetry.tree()) == (function(1), [f"execute_tool {function.__name__}"])
    spanloom.uninstrument()
    assert module.desk.refund is function
