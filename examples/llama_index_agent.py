"""The reference application on LlamaIndex. It has no tracing code: see run.py."""

from __future__ import annotations

import asyncio
import os

import company
from llama_index.core import PromptTemplate, QueryBundle, VectorStoreIndex
from llama_index.core.agent.workflow import AgentStream, FunctionAgent
from llama_index.core.memory import Memory
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.embeddings.openai import OpenAIEmbedding
from llama_index.llms.openai import OpenAI


class OverlapReranker(BaseNodePostprocessor):
    model: str = company.RERANK_MODEL
    top_n: int = company.TOP_N

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        for node in nodes:
            node.score = company.relevance(str(query_bundle), node.text)
        return sorted(nodes, key=NodeWithScore.get_score, reverse=True)[: self.top_n]


def build_index(base_url: str | None) -> VectorStoreIndex:
    nodes = [
        TextNode(
            id_=page.id,
            text=page.text,
            metadata={"version": page.version},
            excluded_embed_metadata_keys=["version"],
        )
        for page in company.DOCUMENTS
    ]
    embeddings = OpenAIEmbedding(model_name=company.EMBEDDING_MODEL, api_base=base_url)
    index = VectorStoreIndex(nodes, embed_model=embeddings)
    index.set_index_id(company.INDEX_NAME)
    return index


def build_agent(base_url: str | None) -> FunctionAgent:
    # Without this option, a streamed reply does not say how many tokens it used.
    options = {"stream_options": {"include_usage": True}}
    llm = OpenAI(model=company.CHAT_MODEL, api_base=base_url, additional_kwargs=options)
    retriever = build_index(base_url).as_retriever(similarity_top_k=company.TOP_K)
    reranker = OverlapReranker()

    def search_docs(query: str) -> str:
        """Search the finance team's documents."""
        rewritten = llm.predict(PromptTemplate(company.REWRITE_PROMPT), query=query)
        nodes = reranker.postprocess_nodes(retriever.retrieve(rewritten), query_str=rewritten)
        return "\n".join(f"[{node.node_id}] {node.text}" for node in nodes)

    return FunctionAgent(
        name=company.AGENT_NAME,
        description="Answers the finance team's questions.",
        system_prompt=company.INSTRUCTIONS,
        llm=llm,
        tools=[search_docs, company.run_sql, company.create_ticket],
    )


async def main() -> None:
    agent = build_agent(os.environ.get("OPENAI_BASE_URL"))
    handler = agent.run(company.QUESTION, memory=Memory.from_defaults(session_id=company.CONVERSATION_ID))
    async for event in handler.stream_events():
        if isinstance(event, AgentStream):
            print(event.delta, end="", flush=True)
    await handler
    print()


if __name__ == "__main__":
    asyncio.run(main())
