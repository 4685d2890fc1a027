import asyncio
import copy
import gc
import inspect
import json
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated
from unittest.mock import ANY

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableBranch, RunnableLambda, RunnablePassthrough, RunnableSequence
from langchain_core.runnables.fallbacks import RunnableWithFallbacks
from langchain_core.tools import BaseTool, InjectedToolArg, ToolException, tool
from opentelemetry import context
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import spanloom
from tests.support import langchain as lc
from tests.support import openai_replies as replies
from tests.support.modes import collect_garbage, read_all, read_one

RAG_TREE = ["invoke_workflow rag", "  retrieval atlas", "    embeddings compass", f"  {lc.CHAT}"]


def rag(model=None):
    inputs = {"pages": lc.store().as_retriever(name="atlas"), "question": RunnablePassthrough()}
    chain = (
        inputs | ChatPromptTemplate(["{pages} {question}"]) | (model or lc.chat_model()) | StrOutputParser()
    )
    return chain.with_config(run_name="rag")


@pytest.mark.parametrize("method", [*lc.METHODS, "astream_events"])
async def test_only_the_outermost_chain_has_a_span(telemetry, method):
    chain = rag()
    telemetry.instrument(capture_content=True)
    before = context.get_current()
    await lc.run(chain, method, "north", lc.THREAD)
    assert context.get_current() == before
    assert telemetry.tree() == RAG_TREE
    assert {span.attributes["gen_ai.conversation.id"] for span in telemetry.spans} == {"thread-7"}
    root = telemetry.attributes("invoke_workflow")
    assert ("north" in root["spanloom.input"], "Sunny." in root["spanloom.output"]) == (True, True)


@pytest.mark.parametrize("method", lc.METHODS)
async def test_steps(telemetry, method):
    telemetry.instrument(detail="steps", capture_content=True)
    chain = ChatPromptTemplate(["{city}?"], name="ask") | lc.chat_model() | StrOutputParser()
    await lc.run(chain, method, {"city": "Oslo"})
    root, *steps = telemetry.tree()
    assert root == "invoke_workflow"
    assert sorted(steps) == [f"  {lc.CHAT}", "  execute_step StrOutputParser", "  render_prompt ask"]


@pytest.mark.parametrize("method", [*lc.METHODS, "batch", "abatch"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda step: step,
        lambda step: step | str,
        lambda step: RunnableBranch((lambda _: False, str), step),
        lambda step: RunnablePassthrough.assign(answer=step),
    ],
    ids=["lambda", "sequence", "branch", "assign"],
)
async def test_own_span_nests_in_any_chain(telemetry, method, wrap):
    telemetry.instrument()

    def work(value):
        with telemetry.tracer.start_as_current_span("own"):
            return lc.ChatLocal().invoke("Weather?").content

    await lc.run(wrap(RunnableLambda(work)), method, [{}] if "batch" in method else {})
    root, *rest = telemetry.tree()
    assert (root.split()[0], rest) == ("invoke_workflow", ["  own", "    chat local-7b"])


async def test_own_spans_between_chunks_nest_where_they_are_made(telemetry, is_async):
    telemetry.instrument()

    def spell(word):
        for letter in word:
            telemetry.tracer.start_span("inside").end()
            yield letter

    async def spell_async(word):
        for letter in spell(word):
            yield letter

    stream = RunnableLambda(spell_async).astream("ab") if is_async else RunnableLambda(spell).stream("ab")
    await read_one(stream)
    telemetry.tracer.start_span("outside").end()
    await read_all(stream)
    assert telemetry.tree()[1:] == ["  inside", "  inside", "outside"]


def test_prompt_or_parser_alone_starts_no_trace(telemetry):
    telemetry.instrument()
    ChatPromptTemplate(["Hello"]).invoke({})
    StrOutputParser().invoke("Hello")
    assert not telemetry.spans


async def test_concurrent_runs_stay_apart(telemetry, is_async):
    chain = rag()
    telemetry.instrument()
    configs = [{"configurable": {"thread_id": number}} for number in range(12)]
    if is_async:
        await asyncio.gather(*(lc.run(chain, "astream", "north", config) for config in configs))
    else:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda config: chain.invoke("north", config), configs))
    assert telemetry.tree() == RAG_TREE * 12
    turns = {(span.context.trace_id, span.attributes["gen_ai.conversation.id"]) for span in telemetry.spans}
    assert sorted(int(thread) for _, thread in turns) == list(range(12))


async def test_dropped_stream_ends_every_span(telemetry, is_async):
    chain = rag()
    telemetry.instrument()
    await read_one(chain.astream("north") if is_async else chain.stream("north"))
    await collect_garbage()
    assert telemetry.tree() == RAG_TREE
    assert telemetry.attributes("invoke_workflow")["app.outcome"] == "abandoned"
    assert all(span.status.is_ok for span in telemetry.spans)


@pytest.mark.parametrize("method", lc.METHODS)
async def test_failure_reaches_the_caller_and_not_its_text_the_backend(telemetry, method):
    telemetry.instrument()
    error = ValueError("marker-41")

    def fail(value):
        raise error

    with pytest.raises(ValueError, match="marker-41") as caught:
        await lc.run(RunnableLambda(str) | fail, method, "marker-41")
    assert caught.value is error
    assert (telemetry.attributes()["error.type"], telemetry.attributes()["app.outcome"]) == (
        "ValueError",
        "error",
    )
    assert b"marker-41" not in telemetry.otlp_bytes()


@pytest.mark.parametrize("detail", ["operations", "steps"])
def test_no_content_leaves_by_default(telemetry, detail):
    chain = rag(lc.ChatLocal())
    telemetry.instrument(convention="both", detail=detail)
    chain.invoke("north marker-41")
    assert not [word for word in (b"marker-41", b"north", b"Sunny") if word in telemetry.otlp_bytes()]


def test_state_shows_no_model_document_or_tool_result(telemetry):
    telemetry.instrument(capture_content=True)
    state = {"model": lc.chat_model(default_headers={"x-team": "marker-1"})}
    state |= {"pages": [lc.Document("marker-2", id="p")], "last": ToolMessage("marker-3", tool_call_id="c")}
    RunnableLambda(len).invoke(state)
    shown = json.loads(telemetry.attributes()["spanloom.input"])
    assert shown == {"model": "<ChatOpenAI>", "pages": [{"document": "p"}], "last": {"role": "tool"}}


@pytest.mark.parametrize("method", lc.METHODS)
async def test_unsampled(telemetry, method):
    chain = rag()
    telemetry.use_provider(sampler=ALWAYS_OFF)
    telemetry.instrument(capture_content=True)
    assert "".join(await lc.run(chain, method, "north")) == "Sunny."
    assert not telemetry.spans
    assert sum(point.sum for point in telemetry.metrics()["gen_ai.client.token.usage"]) == 30


def test_finished_runs_are_not_kept(telemetry):
    telemetry.instrument(capture_content=True)
    page, template = lc.Document("north"), ChatPromptTemplate(["{page}"])
    alive = weakref.ref(page), weakref.ref(template)
    (template | lc.ChatLocal()).invoke({"page": page})
    del page, template
    gc.collect()
    assert [each() for each in alive] == [None, None]


def test_objects_copy_and_uninstrument_restores(telemetry):
    targets = [(RunnableSequence, "invoke"), (BaseTool, "run"), (RunnableWithFallbacks, "runnables")]
    originals = [inspect.getattr_static(*target) for target in targets]
    signature = inspect.signature(lc.ChatLocal().stream)
    telemetry.instrument()
    chain = ChatPromptTemplate(["{city}?"]) | lc.ChatLocal()
    assert inspect.signature(lc.ChatLocal().stream) == signature
    for twin in (copy.deepcopy(chain), pickle.loads(pickle.dumps(chain))):
        assert twin.invoke({"city": "Oslo"}).content == "Sunny today."
    assert len(telemetry.spans) == 4
    spanloom.uninstrument()
    chain.invoke({"city": "Oslo"})
    assert len(telemetry.spans) == 4
    assert all(inspect.getattr_static(*target) is was for target, was in zip(targets, originals, strict=True))


def test_vanished_hook_costs_one_warning(telemetry, monkeypatch, caplog):
    monkeypatch.delattr("langchain_core.tools.BaseTool._parse_input")
    chain = rag()
    telemetry.instrument()
    chain.invoke("north")
    assert telemetry.tree() == RAG_TREE
    (warning,) = caplog.messages
    assert "_parse_input was not found" in warning


def test_graph_module_imported_before_langchain():
    program = (
        "import spanloom; spanloom.instrument()\n"
        "from langgraph.pregel import Pregel\n"
        "print(Pregel.stream.__globals__['__name__'])"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout.startswith("spanloom"), "spanloom:" in result.stderr) == (True, False)


@tool
def divide(by: int, secret: Annotated[str, InjectedToolArg] = "") -> float:
    """Divide ten."""
    if by < 0:
        raise ToolException("marker-41")
    return 10 / by


def call_to(name, **arguments):
    return {"type": "tool_call", "id": "call_1", "name": name, "args": arguments}


async def test_tool(telemetry, is_async):
    telemetry.instrument(capture_content=True)
    await lc.invoke(divide, is_async, call_to("divide", by=4, secret="injected"))
    assert telemetry.attributes() == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "divide",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "call_1",
        "gen_ai.tool.description": "Divide ten.",
        "gen_ai.tool.call.arguments": '{"by":4}',
        "gen_ai.tool.call.result": "2.5",
        "app.tool.args_valid": True,
        "app.tool.status": "ok",
        "spanloom.arguments_hash": ANY,
    }


@pytest.mark.parametrize(
    ("by", "error_type", "is_valid"),
    [("marker-41", "ValidationError", False), (-1, "ToolException", True)],
)
async def test_error_that_becomes_the_result(telemetry, is_async, by, error_type, is_valid):
    telemetry.instrument()
    forgiving = divide.model_copy(update={"handle_tool_error": True, "handle_validation_error": True})
    await lc.invoke(forgiving, is_async, {"by": by})
    attributes = telemetry.attributes()
    assert attributes["error.type"].endswith(error_type)
    assert (attributes["app.tool.args_valid"], attributes["app.tool.status"]) == (is_valid, "error")
    assert b"marker-41" not in telemetry.otlp_bytes()


def test_error_message_returned_by_a_tool(telemetry):
    telemetry.instrument()

    @tool
    def refuse() -> ToolMessage:
        """Refuse."""
        return ToolMessage("No.", tool_call_id="call_1", status="error")

    refuse.invoke(call_to("refuse"))
    assert telemetry.attributes()["error.type"] == "tool_error"


async def test_retried_tool(telemetry, is_async):
    telemetry.instrument()
    divisors = iter([0, 2])

    @tool
    async def flaky() -> float:
        """Fail once."""
        return 10 / next(divisors)

    flaky.func = lambda: 10 / next(divisors)
    await lc.invoke(flaky.with_retry(wait_exponential_jitter=False), is_async, {})
    assert telemetry.tree() == ["execute_tool flaky", "  attempt 1", "  attempt 2"]
    assert telemetry.attributes("execute_tool")["app.tool.status"] == "ok"


@pytest.mark.parametrize("method", lc.METHODS)
async def test_agent_executor_and_its_limit(telemetry, method):
    try:
        from langchain_classic import agents
    except ImportError:
        from langchain import agents
    telemetry.instrument()
    model = lc.calling(replies.tool_call("call_1", "divide", by=2))
    prompt = ChatPromptTemplate(["{input}", ("placeholder", "{agent_scratchpad}")])
    plan = agents.create_tool_calling_agent(model, [divide], prompt)
    executor = agents.AgentExecutor(agent=plan, tools=[divide], name="old", max_iterations=1)
    await lc.run(executor, method, {"input": "Half of ten?"})
    assert telemetry.tree() == ["invoke_agent old", f"  {lc.CHAT}", "  execute_tool divide"]
    assert telemetry.attributes("invoke_agent")["app.outcome"] == "step_limit"
