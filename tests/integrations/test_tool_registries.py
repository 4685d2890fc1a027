import copy
import gc
import inspect
import json
import os
import subprocess
import sys
import types
import weakref
from dataclasses import dataclass
from functools import partial

import pytest

import spanloom
from tests.api.test_turn import ask
from tests.support import openai_replies as replies


def search(query: str, limit: int = 3):
    """Finds things."""
    return [query] * limit


async def fetch(url):
    return url


@dataclass
class Entry:
    name: str
    func: object


class Holder:
    def __init__(self):
        self._tools = {}

    def register(self, function):
        self._tools[function.__name__] = function

    def call(self, name, *args):
        return self._tools[name](*args)


class Toolbox:
    def search(self, query):
        return [query]


@pytest.mark.parametrize(
    ("make", "pick"),
    [
        (lambda: {"search": search}, lambda registry: registry["search"]),
        (lambda: {"search": partial(search, limit=1)}, lambda registry: registry["search"]),
        (lambda: {"search": {"schema": {}, "fn": search}}, lambda registry: registry["search"]["fn"]),
        (lambda: [search], lambda registry: registry[0]),
        (lambda: [Entry("search", lambda query: [query])], lambda registry: registry[0].func),
        (lambda: types.SimpleNamespace(search=search), lambda registry: registry.search),
        (Toolbox, lambda registry: registry.search),
    ],
)
def test_shapes_of_registry(telemetry, make, pick):
    telemetry.instrument(capture_content=True)
    registry = make()
    signature = inspect.signature(pick(registry))
    spanloom.instrument_tools(registry)
    spanloom.instrument_tools(registry)
    assert pick(registry)("q")[0] == "q"
    assert inspect.signature(pick(registry)) == signature
    assert json.loads(telemetry.attributes("execute_tool search")["gen_ai.tool.call.arguments"]) == {
        "query": "q"
    }
    spanloom.uninstrument()
    assert (pick(registry)("q")[0], len(telemetry.spans), vars(search)) == ("q", 1, {})


async def test_async_tool_stays_async_and_schemas_stay(telemetry):
    from pydantic import TypeAdapter

    telemetry.instrument()
    tools = spanloom.instrument_tools({"fetch": fetch, "search": search})
    assert inspect.iscoroutinefunction(tools["fetch"]) and await tools["fetch"]("u") == "u"
    assert TypeAdapter(tools["search"]).json_schema() == TypeAdapter(search).json_schema()
    assert (tools["search"].__doc__, list(copy.deepcopy(tools))) == ("Finds things.", ["fetch", "search"])
    assert telemetry.tree() == ["execute_tool fetch"]


def test_tools_added_later(telemetry):
    telemetry.instrument()
    plain, holder = {}, spanloom.instrument_tools(Holder())
    live = spanloom.instrument_tools(plain)
    live["at_once"] = search
    plain["at_once"]("q")
    plain["after_reply"] = search
    ask()
    plain["after_reply"]("q")
    holder.register(search)
    holder.call("search", "q")
    assert [span.name for span in telemetry.named("execute_tool")] == [
        "execute_tool at_once",
        "execute_tool after_reply",
        "execute_tool search",
    ]


def test_registry_made_for_each_request_is_freed(telemetry):
    telemetry.instrument()

    def per_request():
        pass

    gone = weakref.ref(per_request)
    spanloom.instrument_tools({"tool": per_request})
    del per_request
    ask()
    gc.collect()
    assert gone() is None


def test_a_function_is_no_registry():
    with pytest.raises(TypeError, match="not function"):
        spanloom.instrument_tools(search)


@pytest.mark.parametrize("in_turn", [True, False])
def test_call_id_only_where_unambiguous(telemetry, in_turn):
    telemetry.instrument()
    tools = spanloom.instrument_tools({"once": lambda: ask(), "twice": lambda: None, "last": lambda: None})
    names = ["once", "twice", "twice", "last"]

    def loop():
        ask(replies.chat(tool_calls=[replies.tool_call(f"c{n}", name) for n, name in enumerate(names)]))
        for name in [*names, "last"]:
            tools[name]()

    (spanloom.turn()(loop) if in_turn else loop)()
    ids = [span.attributes.get("gen_ai.tool.call.id") for span in telemetry.named("execute_tool")]
    assert ids == ["c0", None, None, "c3", None]


APPLICATION = """
import sys
import library

def check(text): return True
def find(query): return library.best(query, [{"id": "a"}])
def lookup(query): return find(query)
TOOLS = {"lookup": lookup}
TOOLS["later"] = lambda: None

def run(question):
    check(question)
    TOOLS["lookup"](question)
    library.TABLE["pay"]()
    print(sys.gettrace())

if __name__ == "__main__":
    run("q")
"""
LIBRARY = """
def best(query, documents): return documents
def pay(): pass
TABLE = {"pay": pay}
"""
CONFIG = """
[trace]
agents = ["app:run"]
guardrails = ["__main__:check"]
retrievers = ["app:find"]
rerankers = ["library:best"]
tools = ["library:pay", "library:typo", "app:mistyped", "nowhere:f", "no-colon"]
tool_registries = ["app:TOOLS"]
"""


@pytest.mark.parametrize("command", [["app.py"], ["-m", "app"]])
def test_zero_code_for_a_hand_written_agent(tmp_path, command):
    for name, text in {"app.py": APPLICATION, "library.py": LIBRARY, "spanloom.toml": CONFIG}.items():
        (tmp_path / name).write_text(text)
    launcher = os.path.join(os.path.dirname(sys.executable), "opentelemetry-instrument")
    flags = ["--traces_exporter=spanloom", "--metrics_exporter=none", "--logs_exporter=none"]
    result = subprocess.run(
        [launcher, *flags, "--spanloom_config=spanloom.toml", sys.executable, *command],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout == "None\n"
    warned = sorted(line.split()[1] for line in result.stderr.splitlines())
    assert warned == ["app:mistyped", "library:typo", "no-colon", "nowhere:f"]
    spans = [
        span
        for line in (tmp_path / "spanloom-traces.jsonl").read_text().splitlines()
        for scope in json.loads(line)["resourceSpans"][0]["scopeSpans"]
        for span in scope["spans"]
    ]
    names = {span["spanId"]: span["name"] for span in spans}
    assert {span["name"]: names.get(span.get("parentSpanId")) for span in spans} == {
        "invoke_agent run": None,
        "apply_guardrail check": "invoke_agent run",
        "execute_tool lookup": "invoke_agent run",
        "retrieval find": "execute_tool lookup",
        "rerank best": "retrieval find",
        "execute_tool pay": "invoke_agent run",
    }
