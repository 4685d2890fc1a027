import asyncio
import json
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import pytest
import sqlalchemy
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.chat_engine import CondenseQuestionChatEngine, ContextChatEngine, SimpleChatEngine
from llama_index.core.chat_engine.types import StreamingAgentChatResponse
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import QueryFusionRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from opentelemetry import trace

import spanloom
from spanloom.extend import retrieval
from tests.support import openai_replies as replies
from tests.support.http import STALL, Script, sse_reply
from tests.support.llama_index_parts import (
    LocalModel,
    Reverser,
    before_end,
    call,
    endings,
    openai_model,
    weather_index,
)
from tests.support.modes import collect_garbage, read_all, read_one

ROOT = "invoke_workflow RetrieverQueryEngine"
RETRIEVAL = ["  retrieval weather", "    embeddings local-vectors"]
QUERY_TREE = [ROOT, *RETRIEVAL, "  rerank reverser-1", "  text_completion local"]
FOUND = '[{"id":"rain","score":1.0,"version":"3"},{"id":"sun","score":0.6,"version":"3"}]'


def query_engine(llm=None, **options):
    return weather_index().as_query_engine(
        llm=llm or LocalModel(), node_postprocessors=[Reverser()], **options
    )


def answer_on(span):
    (message,) = json.loads(span.attributes["gen_ai.output.messages"])
    return message["parts"][0]["content"]


async def test_query(telemetry, is_async):
    telemetry.instrument()
    filters = MetadataFilters(filters=[MetadataFilter(key="team", value="north")])
    assert str(await call(query_engine(filters=filters), "query", is_async, "Weather?")) == "Sunny."
    assert telemetry.tree() == QUERY_TREE
    assert telemetry.attributes(ROOT) == {
        "gen_ai.operation.name": "invoke_workflow",
        "gen_ai.workflow.name": "RetrieverQueryEngine",
        "gen_ai.usage.input_tokens": 23,
        "gen_ai.usage.output_tokens": 7,
        "app.llm_calls": 1,
        "app.config_hash": ANY,
        "app.cost_partial": True,
        "app.documents.ids": ("rain", "sun"),
        "app.documents.fates": ("dropped", "in_prompt"),
        "app.outcome": "success",
    }
    assert telemetry.attributes("retrieval") == {
        "gen_ai.operation.name": "retrieval",
        "gen_ai.data_source.id": "weather",
        "gen_ai.request.top_k": 2,
        "gen_ai.retrieval.documents": FOUND,
        "app.embedding.model": "local-vectors",
        "app.retrieval.filter_keys": ("team",),
        "app.retrieval.returned": 2,
        "app.retrieval.top_score": 1.0,
        "app.retrieval.doc_versions": ("3", "3"),
    }
    assert telemetry.attributes("rerank") == {
        "gen_ai.operation.name": "rerank",
        "gen_ai.request.model": "reverser-1",
        "gen_ai.retrieval.documents": '[{"id":"sun","score":6.0,"version":"3"}]',
        "app.reranker.model": "reverser-1",
        "app.rerank.top_n": 1,
        "app.rerank.input_doc_ids": ("rain", "sun"),
        "app.rerank.output_doc_ids": ("sun",),
        "app.rerank.output_scores": (6.0,),
        "spanloom.name": "Reverser",
        "spanloom.input_documents": FOUND,
    }
    assert len(telemetry.attributes("text_completion")["gen_ai.prompt.version"]) > 7
    assert not [word for word in (b"Weather?", b"Oslo", b"Sunny", b"north") if word in telemetry.otlp_bytes()]


async def test_query_in_openinference_with_content(telemetry):
    telemetry.instrument(convention="openinference", capture_content=True)
    query_engine().query("Weather?")
    kinds = [span.attributes["openinference.span.kind"] for span in telemetry.spans]
    assert kinds == ["CHAIN", "RETRIEVER", "EMBEDDING", "RERANKER", "LLM"]
    assert not [name for span in telemetry.spans for name in span.attributes if name.startswith("gen_ai.")]
    root, found, reranked = (telemetry.attributes(name) for name in (ROOT, "retrieval", "rerank"))
    assert "Weather?" in root["input.value"] and "Sunny." in root["output.value"]
    assert found["retrieval.documents.0.document.content"] == "Rain in Oslo."
    assert reranked["reranker.query"] == "Weather?"
    assert reranked["reranker.input_documents.1.document.score"] == 0.6
    assert reranked["reranker.output_documents.0.document.score"] == 6.0
    assert "{context_str}" in telemetry.attributes("text_completion")["llm.prompt_template.template"]


async def test_streamed_answer_is_read_after_the_query_has_returned(telemetry, is_async):
    telemetry.instrument(capture_content=True)
    engine = query_engine(openai_model(Script(replies.chat())), streaming=True)
    response = await call(engine, "query", is_async, "Weather?")
    assert ROOT in telemetry.open.values()
    assert trace.get_current_span() is trace.INVALID_SPAN
    with telemetry.tracer.start_as_current_span("reader"):
        assert "".join(await read_all(response.response_gen)) == "Sunny."
    assert telemetry.tree() == [*QUERY_TREE[:-1], "  chat gpt-4o-mini", "reader"]
    root = telemetry.one(ROOT)
    assert (answer_on(root), root.attributes["gen_ai.usage.output_tokens"]) == ("Sunny.", 7)
    assert root.attributes["app.ttft_ms"] > 0


@pytest.mark.parametrize("reads", [0, 1])
async def test_abandoned_answer(telemetry, is_async, reads):
    telemetry.instrument(capture_content=True)
    response = await call(query_engine(streaming=True), "query", is_async, "Weather?")
    for _ in range(reads):
        await read_one(response.response_gen)
    reference = weakref.ref(response)
    del response
    await collect_garbage()
    assert reference() is None
    assert telemetry.attributes(ROOT)["app.outcome"] == "abandoned"
    if reads:
        assert answer_on(telemetry.one(ROOT)) == "Sun"


@pytest.mark.parametrize("streaming", [False, True])
async def test_failed_query(telemetry, is_async, streaming):
    def fail():
        raise ConnectionError

    telemetry.instrument()
    with pytest.raises(ConnectionError):
        response = await call(
            query_engine(LocalModel(work=fail), streaming=streaming), "query", is_async, "?"
        )
        await read_all(response.response_gen)
    failed = {name: ending for name, ending in endings(telemetry).items() if ending}
    assert failed == {ROOT: "ConnectionError", "text_completion local": "ConnectionError"}


async def test_cancelled_query(telemetry):
    telemetry.instrument()
    script = Script(sse_reply([STALL]))
    task = asyncio.create_task(query_engine(openai_model(script)).aquery("Weather?"))
    await script.stalled.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert endings(telemetry)[ROOT] == endings(telemetry)["chat gpt-4o-mini"] == "cancelled"


async def test_concurrent_queries_are_separate_traces(telemetry):
    telemetry.instrument()
    engine = query_engine()
    await asyncio.gather(*(engine.aquery("Weather?") for _ in range(10)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(engine.query, ["Weather?"] * 10))
    assert telemetry.tree() == QUERY_TREE * 20


@pytest.mark.parametrize("detail", ["operations", "steps"])
async def test_engine_inside_a_turn_has_a_span_only_on_request(telemetry, detail):
    telemetry.instrument(detail=detail)
    with spanloom.turn("assistant"):
        response = query_engine(streaming=True).query("Weather?")
    assert str(response) == "Sunny."
    tree = telemetry.tree()
    if detail == "steps":
        assert (tree[1], tree[-1]) == ("  execute_step RetrieverQueryEngine", "      text_completion local")
    else:
        assert tree == ["invoke_agent assistant", *QUERY_TREE[1:]]


CHAT_ENGINES = ["SimpleChatEngine", "ContextChatEngine", "CondenseQuestionChatEngine"]


def chat_engine(name, llm):
    options = {"llm": llm, "memory": ChatMemoryBuffer.from_defaults()}
    if name == "SimpleChatEngine":
        return SimpleChatEngine.from_defaults(**options)
    if name == "ContextChatEngine":
        return ContextChatEngine.from_defaults(weather_index().as_retriever(), **options)
    return CondenseQuestionChatEngine.from_defaults(weather_index().as_query_engine(llm=llm), **options)


@pytest.mark.parametrize("method", ["chat", "stream_chat"])
@pytest.mark.parametrize("name", CHAT_ENGINES)
async def test_chat_engine(telemetry, is_async, name, method):
    telemetry.instrument(capture_content=True)
    response = await call(
        chat_engine(name, openai_model(Script(replies.chat()))), method, is_async, "Weather?"
    )
    if method == "stream_chat":
        pieces = await read_all(response.async_response_gen() if is_async else response.response_gen)
        assert "".join(pieces) == "Sunny."
        await before_end()
    retrieves = name != "SimpleChatEngine"
    assert telemetry.tree() == [f"invoke_workflow {name}", *RETRIEVAL * retrieves, "  chat gpt-4o-mini"]
    root = telemetry.one("invoke_workflow")
    assert (answer_on(root), root.attributes["gen_ai.usage.input_tokens"]) == ("Sunny.", 23)


def test_prompt_version_does_not_change_with_the_conversation(telemetry):
    telemetry.instrument()
    engine = chat_engine("ContextChatEngine", LocalModel())
    for question in ("Weather?", "And tomorrow?", "Really?"):
        engine.chat(question)
    assert len({span.attributes["gen_ai.prompt.version"] for span in telemetry.named("text_completion")}) == 1


async def test_own_spans_and_sql_nest_in_a_retriever(telemetry, is_async):
    class Warehouse(BaseRetriever):
        def _retrieve(self, query_bundle):
            with telemetry.tracer.start_as_current_span("mine"), database.connect() as connection:
                connection.exec_driver_sql("SELECT name FROM sqlite_master")
            return [NodeWithScore(node=TextNode(id_="row", text="A row."), score=float("nan"))]

    telemetry.instrument()
    database = sqlalchemy.create_engine("sqlite://")
    await call(RetrieverQueryEngine.from_args(Warehouse(), llm=LocalModel()), "query", is_async, "Weather?")
    database.dispose()
    assert telemetry.tree()[1:4] == ["  retrieval Warehouse", "    mine", "      SELECT sqlite_master"]


def test_unnamed_index_gives_a_stable_span_name(telemetry):
    telemetry.instrument()
    weather_index(name=None).as_retriever().retrieve("Weather?")
    assert telemetry.tree()[0] == "retrieval SimpleVectorStore"


def test_nested_filters_give_their_keys():
    inner = MetadataFilters(filters=[MetadataFilter(key="year", value=2026)])
    filters = MetadataFilters(filters=[MetadataFilter(key="team", value="north"), inner])
    assert retrieval.filter_keys(filters) == ["team", "year"]


def test_postprocessor_without_a_model_is_named_by_its_class(telemetry):
    nodes = weather_index().as_retriever().retrieve("Weather?")
    telemetry.instrument()
    SimilarityPostprocessor(similarity_cutoff=0.7).postprocess_nodes(nodes)
    attributes = telemetry.attributes("rerank SimilarityPostprocessor")
    assert (attributes["app.rerank.min_score"], attributes["app.rerank.output_doc_ids"]) == (0.7, ("rain",))


def test_cohere_fills_in_the_postprocessors_span_and_leaves_the_node_ids(telemetry):
    pytest.importorskip("cohere")
    from tests.support import cohere_replies

    class Remote(BaseNodePostprocessor):
        def _postprocess_nodes(self, nodes, query_bundle=None):
            client = cohere_replies.client(Script(cohere_replies.rerank((1, 0.9))))
            reply = client.rerank(model="rerank-v3.5", query="?", documents=[node.text for node in nodes])
            return [NodeWithScore(node=nodes[r.index].node, score=r.relevance_score) for r in reply.results]

    nodes = weather_index().as_retriever().retrieve("Weather?")
    telemetry.instrument()
    Remote().postprocess_nodes(nodes)
    assert telemetry.tree() == ["rerank rerank-v3.5"]
    attributes = telemetry.attributes()
    assert (attributes["gen_ai.provider.name"], attributes["spanloom.input_documents"]) == ("cohere", FOUND)
    assert (attributes["app.rerank.output_doc_ids"], attributes["app.rerank.output_scores"]) == (
        ("sun",),
        (0.9,),
    )


@pytest.mark.parametrize("mode", ["tree_summarize", "accumulate", "refine"])
def test_synthesizers_own_event_loop_and_threads_stay_in_the_trace(telemetry, mode):
    telemetry.instrument()
    weather_index().as_query_engine(llm=LocalModel(), response_mode=mode, use_async=True).query("Weather?")
    tree = telemetry.tree()
    assert (tree[:3], set(tree[3:])) == ([ROOT, *RETRIEVAL], {"  text_completion local"})


async def test_fusion_retriever_holds_the_retrievals_that_it_runs(telemetry):
    retrievers = [weather_index(name).as_retriever() for name in ("north", "south")]
    fusion = QueryFusionRetriever(retrievers, llm=LocalModel(), num_queries=1, use_async=False)
    telemetry.instrument()
    await fusion.aretrieve("Weather?")
    retrievals = [line for line in telemetry.tree() if "retrieval" in line]
    assert retrievals == ["retrieval QueryFusionRetriever", "  retrieval north", "  retrieval south"]


def test_every_hook_exists(telemetry):
    telemetry.instrument()
    assert spanloom.LlamaIndexInstrumentor().patcher.missing == []


def test_vanished_hook_costs_one_warning_and_nothing_else(telemetry, monkeypatch, caplog):
    monkeypatch.delattr(StreamingAgentChatResponse, "__post_init__")
    telemetry.instrument()
    query_engine().query("Weather?")
    assert telemetry.tree() == QUERY_TREE
    assert ["__post_init__" in record.message for record in caplog.records if record.name == "spanloom"] == [
        True
    ]
