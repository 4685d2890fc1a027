"""Whose work a LlamaIndex call is, and that each unit of work has one root, with no tracing code."""

import asyncio
import json

import pytest
from llama_index.core import Document, DocumentSummaryIndex, VectorStoreIndex
from llama_index.core.base.llms import types
from llama_index.core.extractors import TitleExtractor
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.instrumentation.dispatcher import instrument_tags
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.core.schema import TextNode
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import (
    HumanResponseEvent,
    InputRequiredEvent,
    StartEvent,
    StopEvent,
    Workflow,
    step,
)

from spanloom.cli import main
from spanloom.privacy.store import flush
from tests.support.llama_index_parts import LocalEmbedding, LocalModel, before_end, call, weather_index

ANN = {"user_id": "ann", "tenant_id": "acme", "session_id": "chat-a"}
BOB = {"user_id": "bob", "tenant_id": "bolt", "session_id": "chat-b"}


def owners(telemetry):
    keys = ("app.tenant", "gen_ai.conversation.id")
    return {
        ("app.user.id_hash" in each.attributes, *map(each.attributes.get, keys)) for each in telemetry.spans
    }


class Ask(Workflow):
    @step
    async def ask(self, event: StartEvent) -> StopEvent:
        return StopEvent(result=(await LocalModel().acomplete(event.question)).text)


CALLS = {
    "query": lambda: (weather_index().as_query_engine(llm=LocalModel()), "query"),
    "retrieve": lambda: (weather_index().as_retriever(), "retrieve"),
    "complete": lambda: (LocalModel(), "complete"),
    "embed": lambda: (LocalEmbedding(), "get_query_embedding"),
    "tool": lambda: (FunctionTool.from_defaults(lambda text: text, name="echo"), "call"),
}


@pytest.mark.parametrize("kind", CALLS)
async def test_identity_comes_from_instrument_tags(telemetry, kind, is_async):
    component, method = CALLS[kind]()
    telemetry.instrument()
    with instrument_tags(ANN):
        await call(component, method, is_async, "Weather?")
    assert owners(telemetry) == {(True, "acme", "chat-a")}


async def test_a_workflow_takes_identity_from_its_arguments_and_labels_from_its_tags(telemetry):
    telemetry.instrument(capture_content=True, identity={"labels": ["plan"]})
    with instrument_tags({"plan": "pro", "note": "outer"}):
        await Ask().run(question="Weather?", **ANN)
    assert owners(telemetry) == {(True, "acme", "chat-a")}
    keys = ("spanloom.metadata", "spanloom.run_metadata")
    found = [[json.loads(span.attributes.get(key, "0")) for key in keys] for span in telemetry.spans]
    assert found == [[{"plan": "pro"}, {"note": "outer"}], [{"plan": "pro"}, 0], [{"plan": "pro"}, 0]]


async def test_a_worker_does_not_give_a_later_turn_the_tags_of_the_first(telemetry):
    jobs, workers = asyncio.Queue(), []

    async def work():
        await Ask().run(question="Weather?", session_id=await jobs.get())

    class Starter(Workflow):
        @step
        async def start(self, event: StartEvent) -> StopEvent:
            workers.append(asyncio.create_task(work()))
            return StopEvent()

    telemetry.instrument()
    with instrument_tags(ANN):
        await Starter().run()
    telemetry.clear()
    jobs.put_nowait("chat-b")
    await asyncio.wait_for(workers[0], 30)
    assert owners(telemetry) == {(False, None, "chat-b")}


def test_tenant_rules_and_erasure_need_no_code(telemetry, tmp_path):
    def ask_both():
        for tags, question in ((ANN, "ANNS-QUESTION"), (BOB, "BOBS-QUESTION")):
            with instrument_tags(tags):
                weather_index().as_query_engine(llm=LocalModel()).query(question)

    def questions_in(data):
        return [b"ANNS-QUESTION" in data, b"BOBS-QUESTION" in data]

    telemetry.instrument(capture_content=True, privacy={"tenants": {"acme": {"user_content": "drop"}}})
    ask_both()
    assert questions_in(telemetry.otlp_bytes()) == [False, True]
    telemetry.instrument(content_store=str(tmp_path))
    ask_both()
    assert flush()
    assert main(["content", "purge", "--store", str(tmp_path), "--user", "bob"]) == 0
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert questions_in(stored) == [True, False]


def test_dropped_documents_leave_no_metadata_in_the_prompt(telemetry):
    metadata = {"owner": "Ida Holm", "salary": 91234, "readers": ["Per Lund", "Eva Berg"]}
    index = VectorStoreIndex(
        [TextNode(text="Rain in Oslo, all week long.", metadata=metadata)], embed_model=LocalEmbedding()
    )
    telemetry.instrument(capture_content=True, privacy={"retrieved_content": "drop"})
    index.as_query_engine(llm=LocalModel()).query("Weather?")
    assert "Weather?" in telemetry.attributes("text_completion")["gen_ai.input.messages"]
    sent = telemetry.otlp_bytes().decode("latin-1")
    assert [word for word in ("Oslo", "Ida Holm", "salary: 91234", "Per Lund") if word in sent] == []


def steps():
    return [TokenTextSplitter(tokenizer=str.split), TitleExtractor(llm=LocalModel(), show_progress=False)]


def pages():
    return [Document(text="Rain in Oslo.", id_="rain"), Document(text="Sun in Rome.", id_="sun")]


def pipeline():
    return IngestionPipeline(transformations=[*steps(), LocalEmbedding()])


def vector_index():
    return VectorStoreIndex([], transformations=steps(), embed_model=LocalEmbedding())


INGESTIONS = [
    (
        "VectorStoreIndex.from_documents",
        lambda: VectorStoreIndex.from_documents(
            pages(), transformations=steps(), embed_model=LocalEmbedding()
        ),
    ),
    ("VectorStoreIndex.insert", lambda: vector_index().insert(pages()[0])),
    ("VectorStoreIndex.refresh_ref_docs", lambda: vector_index().refresh_ref_docs(pages())),
    ("IngestionPipeline.run", lambda: pipeline().run(documents=pages())),
    ("IngestionPipeline.run", lambda: asyncio.run(pipeline().arun(documents=pages()))),
    ("TitleExtractor.extract", lambda: steps()[1].extract([TextNode(text="Rain.", id_="rain")])),
    (
        "DocumentSummaryIndex.build_index_from_nodes",
        lambda: DocumentSummaryIndex(steps()[0](pages()), llm=LocalModel(), embed_model=LocalEmbedding()),
    ),
]


@pytest.mark.parametrize(("name", "ingest"), INGESTIONS)
def test_ingestion_is_one_trace(telemetry, name, ingest):
    telemetry.instrument(capture_content=True, convention="both")
    ingest()
    root, *rest = telemetry.tree()
    assert root == f"invoke_workflow {name}"
    assert "  text_completion local" in rest
    assert set(rest) <= {"  text_completion local", "  embeddings local-vectors"}
    given = json.loads(telemetry.attributes(root)["input.value"])
    assert all(each.keys() == {"id"} for each in (given if isinstance(given, list) else [given]))


async def test_a_paused_workflow_says_what_it_asked(telemetry):
    class Asking(Workflow):
        @step
        async def ask(self, event: StartEvent) -> InputRequiredEvent:
            return InputRequiredEvent(prefix="which account?")

        @step
        async def finish(self, event: HumanResponseEvent) -> StopEvent:
            return StopEvent()

    telemetry.instrument(capture_content=True, convention="both")
    handler = Asking().run()
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            break
    await handler.cancel_run()
    await before_end()
    assert "which account?" in telemetry.attributes("invoke_workflow")["output.value"]


@pytest.mark.skipif(not hasattr(types, "CitableBlock"), reason="this release has no such blocks")
def test_blocks_that_quote_sources_keep_their_text(telemetry):
    quoted = [types.TextBlock(text="QUOTED-PAGE")]
    message = types.ChatMessage(blocks=[types.CitableBlock(title="Notes", source="wiki", content=quoted)])
    for privacy, is_kept in (({}, True), ({"retrieved_content": "drop"}, False)):
        telemetry.clear()
        telemetry.instrument(capture_content=True, privacy=privacy)
        LocalModel().chat([message])
        assert (b"QUOTED-PAGE" in telemetry.otlp_bytes()) == is_kept
