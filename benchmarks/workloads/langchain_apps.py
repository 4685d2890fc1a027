"""LangChain and LangGraph applications over the OpenAI client."""

from __future__ import annotations

import operator
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from langgraph.graph import START, StateGraph

from benchmarks.workloads import Workload
from benchmarks.workloads.openai_calls import Server
from benchmarks.workloads.openai_replies import EMBEDDING_MODEL, MODEL
from benchmarks.workloads.text import Conversation
from benchmarks.workloads.tools import search_docs


def _connection(server: Server) -> dict[str, Any]:
    clients = {"http_client": server.wire.client(False), "http_async_client": server.wire.client(True)}
    return {"api_key": "unused", "max_retries": 0, **clients}


def make_model(server: Server) -> ChatOpenAI:
    return ChatOpenAI(model=MODEL, use_responses_api=False, stream_usage=True, **_connection(server))


def rag(documents: int = 4, chunks: int = 0, is_async: bool = False) -> Workload:
    server = Server(dimensions=64)
    embeddings = OpenAIEmbeddings(
        model=EMBEDDING_MODEL, check_embedding_ctx_length=False, **_connection(server)
    )
    store = InMemoryVectorStore(embeddings)
    server.wire.queue(server.replies.embeddings(documents))
    ids = store.add_documents([Document("", metadata={"source": f"wiki/{n}.md"}) for n in range(documents)])
    prompt = ChatPromptTemplate([("system", "Answer from these notes:\n{notes}"), ("user", "{question}")])
    notes = store.as_retriever(search_kwargs={"k": documents}) | _join
    chain: Any = (
        {"notes": notes, "question": RunnablePassthrough()} | prompt | make_model(server) | StrOutputParser()
    )
    method = ("a" if is_async else "") + ("stream" if chunks else "invoke")

    def prepare() -> tuple[str, list[str]]:
        replies = server.replies
        answer = replies.chat_stream(chunks) if chunks else replies.chat(server.prose(400))
        server.wire.queue(replies.embeddings(1), answer)
        return server.prose(60), [server.prose(600) for _ in ids]

    def call(sent: tuple[str, list[str]]) -> Any:
        question, texts = sent
        for each, text in zip(ids, texts, strict=True):  # As from a corpus too large to repeat itself.
            store.store[each]["text"] = text
        return getattr(chain, method)(question)

    return Workload(prepare, call, is_async, bool(chunks))


def _join(documents: list[Document]) -> str:
    return "\n\n".join(document.page_content for document in documents)


def agent(messages: int = 0, is_async: bool = False) -> Workload:
    server = Server()
    conversation = Conversation(server.prose, messages) if messages else None
    graph: Any = create_agent(
        make_model(server), [search_docs], system_prompt=server.prose(300), name="assistant"
    )

    def prepare() -> dict[str, Any]:
        replies, prose = server.replies, server.prose
        server.wire.queue(replies.tool_call("search_docs", query=prose(60)), replies.chat(prose(400)))
        return {
            "messages": conversation.turn()[0] if conversation else [{"role": "user", "content": prose(60)}]
        }

    return Workload(prepare, lambda sent: (graph.ainvoke if is_async else graph.invoke)(sent), is_async)


class _State(TypedDict):
    question: str
    findings: Annotated[list[str], operator.add]


def wide_graph(nodes: int = 20) -> Workload:
    server = Server()
    model, builder = make_model(server), StateGraph(_State)

    async def look(state: _State) -> dict[str, list[str]]:
        return {"findings": [state["question"][:40]]}

    async def conclude(state: _State) -> dict[str, list[str]]:
        return {"findings": [(await model.ainvoke("\n".join(state["findings"]))).text]}

    names = [f"look_{number}" for number in range(nodes)]
    for name in names:
        builder.add_node(name, look).add_edge(START, name)
    graph: Any = builder.add_node(conclude).add_edge(names, "conclude").compile()

    def prepare() -> dict[str, Any]:
        server.wire.queue(server.replies.chat(server.prose(400)))
        return {"question": server.prose(60), "findings": []}

    return Workload(prepare, lambda sent: graph.ainvoke(sent), is_async=True)
