"""What became of each retrieved document, with content off."""

import json
import textwrap

import cohere
import httpx
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.documents import Document
from langgraph.graph import START, StateGraph
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.workflow import Event, StartEvent, StopEvent, Workflow, step
from typing_extensions import TypedDict

import spanloom
from spanloom.runtime import quotes
from tests.support import langchain as lc
from tests.support import openai_replies
from tests.support.http import Script, httpx_of, json_reply
from tests.support.llama_index_parts import LocalModel

TEXTS = {
    "refunds": 'Refunds are "paid" within thirty days.\nTEXTMARK They go to the card that was charged first.',
    "shipping": "Shipping to Zürich and Malmö is free above fifty euros, TEXTMARK except on public holidays.",
    "warranty": "The warranty lasts for two years from delivery TEXTMARK and covers parts as well as labour.",
    "privacy": "Receipts are kept for seven years, because TEXTMARK the tax office may ask to see them.",
}
PAGES = [{"id": name, "text": text} for name, text in TEXTS.items()]


def search(pages=PAGES):
    with spanloom.retrieval("help", documents=pages):
        pass


def ask(prompt):
    script = Script(json_reply(openai_replies.completion()))
    client = openai.OpenAI(api_key="unused", http_client=script.client(httpx_of("openai")))
    client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": prompt}])


def fates(telemetry):
    assert b"MARK" not in telemetry.otlp_bytes()
    turn = telemetry.spans[0].attributes
    return dict(zip(turn["app.documents.ids"], turn["app.documents.fates"], strict=True))


@pytest.mark.parametrize("convention", ["genai", "openinference"])
def test_retrieved_reranked_and_cut_from_the_prompt(telemetry, convention):
    telemetry.instrument(convention=convention)
    with spanloom.turn("helper"):
        search()
        spanloom.rerank("first-three")(lambda texts: texts[:3])(list(TEXTS.values()))
        ask((TEXTS["refunds"] + TEXTS["shipping"] + TEXTS["warranty"])[:150])
    assert fates(telemetry) == {
        "refunds": "in_prompt",
        "shipping": "partly_in_prompt",
        "warranty": "not_in_prompt",
        "privacy": "dropped",
    }
    assert telemetry.attributes("chat")["app.prompt.doc_ids"] == ("refunds", "shipping")


@pytest.mark.parametrize(
    "shape", [json.dumps, repr, lambda pages: textwrap.indent("\n".join(TEXTS.values()), "> ")]
)
def test_a_tools_result_may_be_escaped(telemetry, shape):
    telemetry.instrument()
    with spanloom.turn("helper"):
        search()
        ask(shape(PAGES))
    assert set(fates(telemetry).values()) == {"in_prompt"}


def test_the_last_prompt_counts_and_not_a_guardrails(telemetry):
    telemetry.instrument()
    with spanloom.turn("helper"):
        search(PAGES[:3])
        ask(TEXTS["refunds"])
        ask(TEXTS["shipping"])
        with spanloom.guardrail("grounded"):
            ask(TEXTS["warranty"])
        search(PAGES[3:])
    assert list(fates(telemetry).values()) == ["in_earlier_prompt", "in_prompt", "not_in_prompt", "retrieved"]


def test_nothing_is_claimed_of_a_document_whose_text_is_unknown_or_tiny(telemetry):
    telemetry.instrument()
    with spanloom.turn("helper"):
        search([{"id": "bare"}, {"id": "tiny", "text": "the"}, PAGES[0]])
        ask("the question")
    assert fates(telemetry) == {"bare": "retrieved", "tiny": "retrieved", "refunds": "not_in_prompt"}


def test_a_rerank_client_that_is_given_bare_texts(telemetry):
    script = Script(json_reply({"id": "r", "results": [{"index": 2, "relevance_score": 0.9}]}))
    client = cohere.ClientV2(api_key="unused", httpx_client=script.client(httpx))
    telemetry.instrument()
    with spanloom.turn("helper"):
        search()
        client.rerank(model="rerank-v3.5", query="how long?", documents=list(TEXTS.values()))
    assert list(fates(telemetry).values()) == ["dropped", "dropped", "kept", "dropped"]
    assert telemetry.attributes("rerank")["app.rerank.output_doc_ids"] == ("warranty",)


class State(TypedDict, total=False):
    documents: list
    relevant: list
    notes: list


@pytest.mark.parametrize("key", ["documents", "relevant"])
async def test_a_grading_node(telemetry, is_async, key):
    model = lc.ChatLocal()

    def retrieve(state):
        found = [Document(text, id=name) for name, text in TEXTS.items()]
        search(found)
        return {"documents": found}

    def grade(state):
        for document in state["documents"]:
            model.invoke(f"Is this relevant? {document.page_content}")
        return {key: state["documents"][:2], "notes": []}

    def generate(state):
        model.invoke([("system", state[key][0].page_content), ("user", "how long?")])
        return {key: state[key]}

    graph = StateGraph(State).add_sequence([retrieve, grade, generate]).add_edge(START, "retrieve").compile()
    telemetry.instrument()
    await lc.invoke(graph, is_async, {})
    assert list(fates(telemetry).values()) == ["in_prompt", "not_in_prompt", "dropped", "dropped"]
    dropped = {
        span.name: span.attributes.get("app.step.dropped_doc_ids") for span in telemetry.named("execute_step")
    }
    assert dropped == {
        "execute_step retrieve": None,
        "execute_step grade": ("warranty", "privacy"),
        "execute_step generate": None,
    }


async def test_a_grading_step_of_a_llama_index_workflow(telemetry):
    class Found(Event):
        nodes: list

    class Graded(Event):
        relevant: list

    class Flow(Workflow):
        @step
        async def retrieve(self, event: StartEvent) -> Found:
            nodes = [NodeWithScore(node=TextNode(id_=name, text=text)) for name, text in TEXTS.items()]
            search(nodes)
            return Found(nodes=nodes)

        @step
        async def grade(self, event: Found) -> Graded:
            return Graded(relevant=event.nodes[2:])

        @step
        async def answer(self, event: Graded) -> StopEvent:
            return StopEvent(result=LocalModel().complete(event.relevant[0].text).text)

    telemetry.instrument()
    await Flow().run()
    assert list(fates(telemetry).values()) == ["dropped", "dropped", "in_prompt", "not_in_prompt"]


@pytest.mark.parametrize(
    ("prompts", "fate"), [(TEXTS.values(), "dropped"), ([" ".join(TEXTS.values())], "in_prompt")]
)
def test_a_last_step_that_passes_nothing_on_has_graded_or_answered(telemetry, prompts, fate):
    @spanloom.step("last")
    def last(pages):
        for prompt in prompts:
            ask(prompt)
        return {"documents": []}

    telemetry.instrument()
    with spanloom.turn("helper"):
        search()
        last(PAGES)
    assert set(fates(telemetry).values()) == {fate}


def test_a_grading_step_but_not_a_second_search(telemetry):
    @spanloom.step("search again")
    def search_again(earlier):
        search(PAGES[:1])
        return PAGES[:1]

    telemetry.instrument()
    with spanloom.turn("helper"):
        search()
        search_again(PAGES)
        spanloom.step("grade")(lambda pages: pages[:3])(PAGES)
    assert list(fates(telemetry).values()) == ["kept", "kept", "kept", "dropped"]
    assert "app.step.dropped_doc_ids" not in telemetry.attributes("execute_step search again")


def test_no_embedding_in_a_graphs_state_or_a_tools_result(telemetry):
    pages = [Document("north", metadata={"embedding": [0.4375] * 16})]
    nodes = [NodeWithScore(node=TextNode(text="north", embedding=[0.4375] * 16, metadata=pages[0].metadata))]
    graph = StateGraph(State).add_node("find", lambda state: {"documents": pages}).add_edge(START, "find")
    telemetry.instrument(capture_content=True)
    graph.compile().invoke({})
    spanloom.tool("find")(lambda: [pages, nodes])()
    assert b"north" in telemetry.otlp_bytes() and b".4375" not in telemetry.otlp_bytes()


@given(st.integers(60, 400), st.integers(0, 50), st.integers(0, 3))
def test_a_chunk_that_only_overlaps_a_quoted_one_is_not_quoted(size, overlap, chosen):
    book = " ".join(f"word{number}" for number in range(400))
    chunks = {
        "From the handbook of the firm. " + book[n * size : (n + 1) * size + overlap]: str(n)
        for n in range(4)
    }
    assert quotes.shares_quoted(chunks, f"Context:\n{list(chunks)[chosen]}\nQuestion") == {str(chosen): 1}
