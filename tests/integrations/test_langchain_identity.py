"""Whose work a LangChain call is, with no tracing code in the application."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from langchain_core.language_models import LLM
from langchain_core.runnables import ConfigurableField, Runnable, RunnableLambda, RunnablePassthrough
from langchain_core.tools import tool
from langgraph import func, types
from langgraph.checkpoint.memory import InMemorySaver

import spanloom
from spanloom.cli import main
from spanloom.privacy.store import flush
from tests.support import langchain as lc
from tests.support.modes import read_all
from tests.support.unchanged import assert_unchanged

ANN = {"user_id": "ann", "tenant_id": "acme", "thread_id": "thread-a"}
BOB = {"user_id": "bob", "tenant_id": "bolt", "thread_id": "thread-b"}
CONFIGS = [{"configurable": ANN}, {"metadata": BOB}]
OWNER_KEYS = ("app.user.id_hash", "app.tenant", "gen_ai.conversation.id")
has_context = pytest.mark.skipif(not hasattr(types, "Durability"), reason="no runtime context yet")


def owner_of(span):
    return tuple(span.attributes.get(key) for key in OWNER_KEYS)


@pytest.fixture
def owners(telemetry):
    """What Ann's and Bob's spans say when the application names them through the API."""
    telemetry.instrument(capture_content=True)
    for who in (ANN, BOB):
        with spanloom.turn("t", user=who["user_id"], tenant=who["tenant_id"], session=who["thread_id"]):
            pass
    found = [owner_of(span) for span in telemetry.spans]
    assert all(map(all, found))
    telemetry.clear()
    return found


def traces(telemetry):
    by_id = {}
    for span in telemetry.spans:
        by_id.setdefault(span.context.trace_id, []).append(span)
    return list(by_id.values())


@tool
def shout(text: str) -> str:
    """Say it loudly."""
    return text.upper()


class Echo(LLM):
    @property
    def _llm_type(self):
        return "echo"

    def _call(self, prompt, *arguments, **options):
        return prompt


def answer(state):
    return {"value": lc.ChatLocal().invoke(state["value"]).content}


RUNNABLES = {
    "chat": lambda: (lc.ChatLocal(), "north"),
    "client": lambda: (lc.chat_model(), "north"),
    "completion": lambda: (Echo(), "north"),
    "tool": lambda: (shout, "north"),
    "retriever": lambda: (lc.store().as_retriever(), "north"),
    "chain": lambda: (RunnableLambda(str) | lc.ChatLocal(), "north"),
    "graph": lambda: (lc.graph(answer), {"value": "north"}),
}


@pytest.mark.parametrize("kind", RUNNABLES)
async def test_identity_comes_from_any_config(telemetry, owners, kind):
    runnable, value = RUNNABLES[kind]()
    for method in lc.METHODS:
        for config in ({"configurable": ANN}, {"metadata": ANN}, ANN):
            telemetry.clear()
            await lc.run(runnable, method, value, config)
            await lc.run(runnable.with_config(config), method, value)
            assert {owner_of(span) for span in telemetry.spans} == {owners[0]}, (method, config)


@dataclass
class Caller:
    user_id: str
    tenant_id: str


@has_context
@pytest.mark.parametrize("context", [Caller("ann", "acme"), {"user_id": "ann", "tenant_id": "acme"}])
def test_identity_comes_from_the_runtime_context(telemetry, owners, context):
    lc.graph(answer).invoke({"value": "Hi"}, {"configurable": {"thread_id": "thread-a"}}, context=context)
    assert [owner_of(span) for span in telemetry.spans] == [owners[0]] * 3


def test_a_step_with_no_span_passes_its_identity_on(telemetry, owners):
    inner = RunnableLambda(lambda text: lc.ChatLocal().invoke(text)).with_config(configurable=BOB)
    (RunnablePassthrough() | inner).invoke("Hi")
    assert owner_of(telemetry.one("chat")) == owners[1]


def test_labels_are_the_applications_own_and_are_said_once(telemetry):
    telemetry.instrument(capture_content=True, identity={"labels": ["plan"]})
    model = lc.ChatLocal().with_config(tags=["draft"], metadata={"aside": "inner"})
    flow = lc.graph(("ask", RunnableLambda(lambda state: "Hi") | model | (lambda reply: {})))
    config = {"tags": ["beta"], "metadata": {"plan": "pro", "note": "outer", **ANN}, "configurable": {"a": 1}}
    flow.invoke({"value": ""}, config)
    found = [
        (each.attributes["spanloom.tags"], *(json.loads(each.attributes.get(key, "0")) for key in LABEL_KEYS))
        for each in telemetry.spans
    ]
    assert found == [
        (("beta",), {"plan": "pro"}, {"note": "outer"}),
        (("beta",), {"plan": "pro"}, 0),
        (("beta", "draft"), {"plan": "pro"}, {"aside": "inner"}),
    ]


LABEL_KEYS = ("spanloom.metadata", "spanloom.run_metadata")
DROP_ACME = {"tenants": {"acme": {"user_content": "drop"}}}


def test_tenant_rules_and_erasure_need_no_code(telemetry, tmp_path):
    def ask_both():
        agent = lc.agent(lc.chat_model(), [shout])
        for config, question in zip(CONFIGS, ("ANNS-QUESTION", "BOBS-QUESTION"), strict=True):
            agent.invoke({"messages": [("user", question)]}, config)

    def questions_in(data):
        return [b"ANNS-QUESTION" in data, b"BOBS-QUESTION" in data]

    def stored():
        assert flush()
        return questions_in(b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()))

    telemetry.instrument(capture_content=True, privacy=DROP_ACME)
    ask_both()
    assert questions_in(telemetry.otlp_bytes()) == [False, True]
    telemetry.instrument(content_store=str(tmp_path))
    ask_both()
    assert stored() == [True, True]
    assert main(["content", "purge", "--store", str(tmp_path), "--user", "bob"]) == 0
    assert stored() == [True, False]


async def test_a_worker_that_began_in_one_turn_serves_the_next_as_its_own(telemetry, owners):
    jobs, workers = asyncio.Queue(), []

    async def work():
        await lc.graph(answer, name="job").ainvoke({"value": "Hi"}, await jobs.get())

    async def start_workers(state):
        workers.extend(asyncio.create_task(work()) for _ in range(2))

    await lc.graph(start_workers).ainvoke(
        {"value": ""}, {"configurable": ANN, "metadata": ANN, "tags": ["a"]}
    )
    telemetry.clear()
    for config in ({"configurable": BOB}, {"configurable": {"thread_id": "thread-c"}}):
        jobs.put_nowait(config)
    await asyncio.wait_for(asyncio.gather(*workers), 30)
    assert telemetry.tree() == ["invoke_workflow job", "  execute_step answer", "    chat local-7b"] * 2
    found = [{owner_of(span) for span in trace} for trace in traces(telemetry)]
    assert found == [{owners[1]}, {(None, None, "thread-c")}]
    assert not [span for span in telemetry.spans if "spanloom.tags" in span.attributes]


class Bare(Runnable):
    """It runs its work without telling LangChain."""

    def invoke(self, input, config=None, **options):
        return lc.ChatLocal().invoke(input).content


def refuse(text):
    raise ValueError("no")


BATCHED = {
    "sequence": lambda: RunnableLambda(str) | lc.ChatLocal() | (lambda reply: reply.content),
    "bare": lambda: RunnableLambda(str) | Bare(),
    "bound": lambda: (RunnableLambda(str) | Bare()).with_config(run_name="named"),
    "lambda": lambda: RunnableLambda(Bare().invoke),
    "retry": lambda: (RunnableLambda(str) | Bare()).with_retry(),
    "fallbacks": lambda: (RunnableLambda(str) | refuse).with_fallbacks([RunnableLambda(str) | Bare()]),
    "parallel": lambda: RunnableLambda(str) | {"only": Bare()},
    "configurable": lambda: (
        RunnableLambda(str)
        | lc.ChatLocal().configurable_fields(temperature=ConfigurableField("tenant_heat"))
        | (lambda reply: reply.content)
    ),
}


@pytest.mark.parametrize("detail", ["operations", "steps"])
@pytest.mark.parametrize("kind", BATCHED)
async def test_each_input_of_a_batch_is_its_own_run(telemetry, owners, kind, detail):
    telemetry.instrument(capture_content=True, detail=detail)
    chain = BATCHED[kind]()
    configs = [{"configurable": ANN | {"tenant_heat": 0.1}}, CONFIGS[1]]
    for method in ("batch", "abatch", "batch_as_completed", "abatch_as_completed"):
        telemetry.clear()
        result = getattr(chain, method)(["ANNS", "BOBS"], configs)
        await (
            read_all(result) if "completed" in method else result if method == "abatch" else asyncio.sleep(0)
        )
        runs = {owner_of(trace[0]): trace for trace in traces(telemetry)}
        assert len(traces(telemetry)) == 2 and set(runs) == set(owners), method
        for owner, own, others in zip(owners, ("ANNS", "BOBS"), ("BOBS", "ANNS"), strict=True):
            root = runs[owner][0]
            assert {owner_of(span) for span in runs[owner]} == {owner}
            assert root.attributes["app.llm_calls"] == 1
            assert own in str(root.attributes) and "Sunny today." in str(root.attributes)
            assert others not in str([span.attributes for span in runs[owner]])


def test_a_batch_runs_as_it_does_untraced(telemetry, is_async):
    def program():
        seen = []

        class Together(Bare):
            def batch(self, inputs, config=None, **options):
                seen.append((inputs, [sorted(each["metadata"]) for each in config]))
                return inputs

            async def abatch(self, *arguments, **options):
                return self.batch(*arguments, **options)

        chain = RunnableLambda(lambda n: 6 // n) | Together() | str | Bare()
        arguments = ([1, 0, 2], [{"metadata": {"thread_id": name}} for name in "abc"])
        if is_async:
            return asyncio.run(chain.abatch(*arguments, return_exceptions=True)), seen
        return chain.batch(*arguments, return_exceptions=True), seen

    _, seen = assert_unchanged(telemetry, program)
    assert [inputs for inputs, _ in seen] == [[6, 3]]
    found = [
        (owner_of(trace[0])[2], trace[0].attributes.get("error.type"), len(trace))
        for trace in traces(telemetry)
    ]
    assert found == [("a", None, 2), ("b", "ZeroDivisionError", 1), ("c", None, 2)]


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: RunnableLambda(str) | model])
async def test_one_request_for_several_users_is_nobodys(telemetry, owners, wrap, is_async):
    method = "abatch" if is_async else "batch"
    await lc.run(wrap(Echo()), method, ["ANNS", "BOBS"], CONFIGS)
    shared = telemetry.one("text_completion")
    assert (owner_of(shared), shared.parent) == ((None, None, None), None)
    assert "ANNS" not in str(shared.attributes) and "BOBS" not in str(shared.attributes)
    telemetry.clear()
    await lc.run(wrap(Echo()), method, ["ANNS", "ANNS TOO"], CONFIGS[0])
    shared = telemetry.one("text_completion")
    assert owner_of(shared) == owners[0] and "ANNS TOO" in str(shared.attributes)


def test_a_completion_models_metadata_for_each_prompt(telemetry, owners):
    for metadata in ([ANN, BOB], [BOB, BOB]):
        Echo().generate(["a", "b"], callbacks=[None, None], metadata=metadata)
    assert [owner_of(span) for span in telemetry.spans] == [(None, None, None), owners[1]]


@pytest.mark.skipif(not hasattr(lc.ChatLocal, "_iter_v2_events"), reason="this release has no such stream")
async def test_identity_of_a_models_event_stream(telemetry, owners):
    list(lc.ChatLocal().stream_events("Hi", CONFIGS[0], version="v3"))
    await (await lc.ChatLocal().astream_events("Hi", CONFIGS[0], version="v3"))
    assert [owner_of(span) for span in telemetry.spans] == [owners[0]] * 2


def test_a_tasks_question_is_said_once(telemetry):
    ask = func.task(lambda: types.interrupt("which account?"))

    @func.entrypoint(checkpointer=InMemorySaver())
    def flow(value):
        return ask().result()

    telemetry.instrument(capture_content=True)
    flow.invoke("Pay", lc.THREAD)
    (question,) = json.loads(telemetry.attributes("invoke_workflow")["gen_ai.output.messages"])
    assert question["parts"] == [{"type": "text", "content": "which account?"}]


async def test_turns_are_numbered(telemetry, is_async):
    from spanloom.integrations.langchain import turns

    @tool
    def confirm() -> str:
        """Ask first."""
        return types.interrupt("which account?")

    telemetry.instrument(capture_content=True)
    saver, resume = InMemorySaver(), types.Command(resume="savings")
    asking = lc.agent(lc.calling(lc.replies.tool_call("c", "confirm")), [confirm], checkpointer=saver)
    for forget in (lambda: None, turns._turns.clear):  # The second is like a new process for every run.
        for value in (lc.QUESTION, resume, lc.QUESTION, resume):
            forget()
            await lc.invoke(asking, is_async, value, lc.THREAD)
    roots = telemetry.named("invoke_agent")
    assert [span.attributes["app.turn_index"] for span in roots] == [0, 0, 1, 1, 2, 2, 3, 3]
    (question,) = json.loads(roots[0].attributes["gen_ai.output.messages"])
    assert question["parts"] == [{"type": "text", "content": "which account?"}]
    telemetry.clear()
    flow = lc.graph(answer, checkpointer=InMemorySaver())
    for thread in "aaba":
        await lc.invoke(flow, is_async, {"value": "Hi"}, {"thread_id": thread})
    assert [span.attributes["app.turn_index"] for span in telemetry.named("invoke_workflow")] == [0, 1, 0, 2]


@pytest.mark.parametrize("link_pauses", [True, False])
def test_the_write_to_the_checkpointer_can_be_switched_off(telemetry, link_pauses):
    telemetry.instrument(link_pauses=link_pauses)
    saver = InMemorySaver()
    flow = lc.graph(("ask", lambda state: {"value": types.interrupt("Sure?")}), checkpointer=saver)
    flow.invoke({"value": ""}, lc.THREAD)
    channels = {channel for _, channel, _ in saver.get_tuple(lc.THREAD).pending_writes}
    flow.invoke(types.Command(resume="yes"), lc.THREAD)
    assert (channels != {"__interrupt__"}, bool(telemetry.named("invoke")[1].links)) == (link_pauses,) * 2


@pytest.mark.skipif(not hasattr(types, "TracePolicy"), reason="this release has no trace policies")
async def test_a_nodes_trace_policy_holds(telemetry, is_async):
    def shorten(value):
        processed.append(value)
        return {"length": len(value["value"])}

    processed, builder = [], lc.StateGraph(lc.State)
    builder.add_node(
        "fetch", lambda _: {"value": "PAYLOAD"}, trace_policy=types.TracePolicy(process_outputs=shorten)
    )
    hidden = types.TracePolicy(process_inputs=types.omit_payload, process_outputs=types.omit_payload)
    builder.add_node("use", lambda _: {"value": "done"}, trace_policy=hidden)
    builder.add_edge(lc.START, "fetch").add_edge("fetch", "use")
    telemetry.instrument(capture_content=True, convention="openinference")
    await lc.invoke(builder.compile(), is_async, {"value": "start"})
    steps = [
        (span.attributes.get("input.value"), span.attributes.get("output.value"))
        for span in telemetry.spans[1:]
    ]
    assert steps == [('{"value":"start"}', '{"length":7}'), ("{}", "{}")]
    assert b"PAYLOAD" not in telemetry.otlp_bytes()
    assert len(processed) == 1  # LangGraph's own call
