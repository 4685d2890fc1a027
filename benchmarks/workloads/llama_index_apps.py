"""A LlamaIndex query engine over the OpenAI client."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

from llama_index.core import VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.core.utils import get_tokenizer
from llama_index.embeddings.openai import OpenAIEmbedding
from llama_index.llms.openai import OpenAI

from benchmarks.workloads import Workload
from benchmarks.workloads.openai_calls import Server
from benchmarks.workloads.openai_replies import EMBEDDING_MODEL, MODEL

get_tokenizer()  # Slow to load, so do it once before the forks.


def query(documents: int = 4, chunks: int = 0, is_async: bool = False) -> Workload:
    server = Server(dimensions=64)
    clients = {"http_client": server.wire.client(False), "async_http_client": server.wire.client(True)}
    connection: dict[str, Any] = {"api_key": "unused", "max_retries": 0, **clients}
    nodes = [TextNode(text=server.prose(600), metadata={"source": f"wiki/{n}.md"}) for n in range(documents)]
    server.wire.queue(server.replies.embeddings(documents))
    index = VectorStoreIndex(nodes, embed_model=OpenAIEmbedding(model=EMBEDDING_MODEL, **connection))
    usage = {"stream_options": {"include_usage": True}} if chunks else {}
    llm = OpenAI(model=MODEL, additional_kwargs=usage, **connection)
    engine: Any = index.as_query_engine(llm, similarity_top_k=documents, streaming=bool(chunks))
    stored = index.docstore._kvstore._collections_mappings["docstore/data"]

    def prepare() -> tuple[str, list[str]]:
        replies = server.replies
        answer = replies.chat_stream(chunks) if chunks else replies.chat(server.prose(400))
        server.wire.queue(replies.embeddings(1), answer)
        return server.prose(60), [server.prose(600) for _ in nodes]

    async def read(question: str) -> AsyncIterator[str]:
        async for piece in (await engine.aquery(question)).async_response_gen():
            yield piece

    def call(sent: tuple[str, list[str]]) -> Any:
        question, texts = sent
        for node, text in zip(stored.values(), texts, strict=True):  # As from a corpus too large to repeat.
            node["__data__"]["text"] = text
        if is_async:
            return read(question) if chunks else engine.aquery(question)
        return engine.query(question).response_gen if chunks else engine.query(question)

    return Workload(prepare, call, is_async, bool(chunks))
