"""The reference application on LangChain. It has no tracing code: see run.py."""

from __future__ import annotations

import argparse
import asyncio
from collections.abc import Sequence
from typing import Any

import company
from langchain.agents import create_agent
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from langgraph.checkpoint.memory import InMemorySaver


class WordOverlapReranker(BaseDocumentCompressor):
    model: str = company.RERANK_MODEL
    top_n: int = company.TOP_N

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Any = None
    ) -> Sequence[Document]:
        for document in documents:
            document.metadata["relevance_score"] = company.relevance(query, document.page_content)
        return sorted(documents, key=lambda document: -document.metadata["relevance_score"])[: self.top_n]


def build_agent() -> Any:
    model = ChatOpenAI(model=company.CHAT_MODEL, stream_usage=True, use_responses_api=False)
    # Without this flag, the first call downloads a tokenizer.
    embeddings = OpenAIEmbeddings(model=company.EMBEDDING_MODEL, check_embedding_ctx_length=False)
    pages = [
        Document(page.text, id=page.id, metadata={"version": page.version}) for page in company.DOCUMENTS
    ]
    store = InMemoryVectorStore.from_documents(pages, embeddings)
    retriever = store.as_retriever(name=company.INDEX_NAME, search_kwargs={"k": company.TOP_K})
    rewrite = ChatPromptTemplate([company.REWRITE_PROMPT], name="rewrite-query") | model | StrOutputParser()
    reranker = WordOverlapReranker()

    @tool
    def search_docs(query: str) -> str:
        """Search the finance team's documents."""
        rewritten = rewrite.invoke({"query": query})
        found = reranker.compress_documents(retriever.invoke(rewritten), rewritten)
        return "\n".join(f"[{document.id}] {document.page_content}" for document in found)

    return create_agent(
        model,
        [search_docs, company.run_sql, company.create_ticket],
        system_prompt=company.INSTRUCTIONS,
        name=company.AGENT_NAME,
        checkpointer=InMemorySaver(),
    )


def show(chunk: Any, source: dict[str, Any]) -> None:
    if source["langgraph_node"] == "model":
        print(chunk.text, end="", flush=True)


async def ask_async(agent: Any, turn: dict[str, Any]) -> None:
    async for chunk, source in agent.astream(**turn):
        show(chunk, source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--async", dest="is_async", action="store_true", help="use the async API")
    is_async = parser.parse_args().is_async
    agent = build_agent()
    turn: dict[str, Any] = {
        "input": {"messages": [{"role": "user", "content": company.QUESTION}]},
        "config": {"configurable": {"thread_id": company.CONVERSATION_ID}},
        "stream_mode": "messages",
    }
    if is_async:
        asyncio.run(ask_async(agent, turn))
    else:
        for chunk, source in agent.stream(**turn):
            show(chunk, source)
    print()


if __name__ == "__main__":
    main()
