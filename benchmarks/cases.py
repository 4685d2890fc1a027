"""Everything that is measured call by call."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from benchmarks import held_out
from benchmarks.case import BYSTANDERS, HELD_OUT, OFF, ON, Case


def _group(name: str, *cases: Case) -> list[Case]:
    return [replace(case, group=name) for case in cases]


_OPENAI = "openai"
_RAG: dict[str, Any] = {"needs": ("model", "enclosing"), "promises": ("retrieval", "embeddings")}
_AGENT: dict[str, Any] = {"needs": ("model", "tool", "enclosing")}
_LONG = {"messages": 60, "tools": 12}

chat = Case("chat", "Short chat", "openai_calls:chat", _OPENAI)
long_chat = chat.but("long", "Chat with 60 messages and 12 tools", _LONG, weight=1.5)
stream = Case("stream", "Stream of 300 chunks", chat.workload, _OPENAI, {"chunks": 300}, weight=1.5)
embeddings = Case(
    "embeddings",
    "16 embeddings",
    "openai_calls:embeddings",
    _OPENAI,
    needs=("embeddings",),
    note="the official suite records no embedded text",
)
langchain = Case("langchain", "LangChain RAG chain", "langchain_apps:rag", "langchain", **_RAG)
llama_index = Case("llama-index", "LlamaIndex query", "llama_index_apps:query", "llama_index", **_RAG)
sql = Case("sql", "SQL statement", "sql:statement", "sqlalchemy", needs=("sql",), weight=0.3)
unique_sql = sql.but(
    "unique", "SQL that never repeats", {"repeats": False}, note="the peer leaves literals in the statement"
)

anthropic = Case("anthropic", "Anthropic chat", "anthropic_calls:chat", "anthropic")
google = Case("google", "Google chat", "google_calls:chat", "google_genai")
cohere = Case("cohere", "Cohere chat", "cohere_calls:chat", "cohere")
rerank = Case("rerank", "Cohere rerank of 20 documents", "cohere_calls:rerank", "cohere", needs=("rerank",))
agent = Case("langgraph", "LangGraph agent", "langchain_apps:agent", langchain.library, **_AGENT)
agents = Case("agents", "OpenAI Agents run", "agents_app:run", "openai_agents", **_AGENT)
mcp = Case("mcp", "MCP tool call", "mcp_app:tool_call", "mcp", needs=("tool",))
bedrock = Case("bedrock", "Bedrock Converse", "bedrock_calls:converse", "bedrock")
litellm = Case("litellm", "LiteLLM chat", "litellm_calls:chat", "litellm")
groq = Case("groq", "Groq chat", "other_clients:groq_chat", "groq")
ollama = Case("ollama", "Ollama chat", "other_clients:ollama_chat", "ollama")
agno = Case("agno", "Agno agent", "agno_app:run", "agno", **_AGENT)
qdrant = Case(
    "qdrant",
    "Qdrant search, 5 hits",
    "qdrant_search:search",
    "qdrant",
    needs=("retrieval",),
    weight=0.4,
    note="the peer records no hits",
)

_BYSTANDER: dict[str, Any] = {"library": None, "needs": (), "weight": 0.15}
_OWN_API: dict[str, Any] = {"calls_spanloom": True, "weight": 0.15}
tools = Case("tools", "`instrument_tools` call", "tools:registry", None, needs=("tool",), **_OWN_API)
turn = Case("turn", "`turn` with one function call", "tools:turn", None, needs=("root",), **_OWN_API)
MIXED = Case("memory", "Mixed calls", "mixed:traffic", None, **_OWN_API)

_CONVENTIONS: dict[str, Any] = {
    "variants": tuple(
        variant._replace(**change)
        for change in ({"convention": "openinference"}, {"convention": "both"}, {"genai_version": "0.1"})
        for variant in (OFF, ON)
    )
}
_image = Case("image", "Chat with an image", "openai_calls:image", _OPENAI)
_large_image = _image.but("5mb", "{} of 5 MB", {"size": 5_000_000})
_responses = Case(
    "responses", "Responses API, 10 messages", "openai_calls:responses", _OPENAI, {"messages": 10}
)


_ALL = [
    *(chat, long_chat, stream, embeddings, anthropic, google, bedrock, groq, litellm),
    *(langchain, llama_index, agents, qdrant, sql, unique_sql),
    *_group(HELD_OUT, *held_out.CASES),
    *_group(
        BYSTANDERS,
        Case("http", "An HTTP request that is no model call", "bystanders:http_request", **_BYSTANDER),
        Case("web-span", "Cleaning a web server's span", "bystanders:web_span", **_BYSTANDER),
        Case("ai-span", "Cleaning another AI library's span", "bystanders:ai_span", **_BYSTANDER),
    ),
    *_group(
        "integrations",
        *(anthropic.but("long", "{}, 60 messages and 12 tools", _LONG), cohere, rerank, ollama),
        *(agent, agno, mcp, tools, turn),
    ),
    *_group(
        "modes",
        *(case.asynchronous() for case in (chat, stream, langchain, llama_index, sql, anthropic, google)),
        *(case.asynchronous() for case in (rerank, tools)),
        *(case.streamed() for case in (anthropic, google, langchain, llama_index, agents)),
        cohere.streamed(10),  # Its client takes milliseconds for each chunk.
    ),
    *_group(
        "conventions",
        *(case.but("conventions", "{}", **_CONVENTIONS) for case in (chat, long_chat, langchain)),
    ),
    *_group(
        "larger",
        long_chat.but("x10", "Chat with 600 messages and 120 tools", {"messages": 600, "tools": 120}),
        stream.but("x10", "Stream of 3,000 chunks", {"chunks": 3000}),
        embeddings.but("x10", "160 embeddings", {"texts": 160}),
        langchain.but("x10", "{}, 40 documents", {"documents": 40}),
        llama_index.but("x10", "{}, 40 documents", {"documents": 40}),
        qdrant.but("x10", "Qdrant search, 50 hits", {"hits": 50}),
        sql.but("x10", "{}, 20 parameters", {"conditions": 20}),
    ),
    *_group(
        "scaling",
        stream.but("100", "Stream of 100 chunks", {"chunks": 100}, weight=0.5, library=None),
        stream.but("10000", "Stream of 10,000 chunks", {"chunks": 10_000}, weight=3, library=None),
        _image.but("small", "{} of 5 KB", {"size": 5000}, weight=0.5),
        _large_image,
    ),
    *_group(
        "shapes",
        stream.but("tool-calls", "Stream of 3 tool calls", {"tools": 3, "tool_calls": 3, "chunks": 100}),
        _responses,
        _responses.streamed(),
        long_chat.but("non-ascii", "Chat with 60 messages, not ASCII", {"is_ascii": False}),
        long_chat.but("unseen", "Chat with 60 messages, all new", {"is_kept": False}),
        Case(
            "wide-graph",
            "Graph of 20 parallel nodes",
            "langchain_apps:wide_graph",
            langchain.library,
            needs=langchain.needs,
        ),
        Case("tool-loop", "Chat after 15 tool calls", "openai_calls:tool_loop", _OPENAI),
        anthropic.but("tool-loop", "{} after 15 tool calls", workload="anthropic_calls:tool_loop"),
        Case(
            "responses-tool-loop",
            "Responses API after 15 tool calls",
            "openai_calls:responses_tool_loop",
            _OPENAI,
        ),
        Case(
            "reasoning",
            "Stream of 200 chunks, half of them reasoning",
            "openai_calls:reasoning_stream",
            _OPENAI,
        ),
        Case("extraction", "A document of 20 KB in, JSON out", "openai_calls:extraction", _OPENAI),
        google.but("long", "{}, 30 messages", {"messages": 30}),
        cohere.but("long", "{}, 30 messages", {"messages": 30}),
        agent.but("long", "{}, 30 messages", {"messages": 30}),
        sql.but("insert", "SQL insert of 20 rows", workload="sql:bulk_insert"),
    ),
]
CASES = {case.name: case for case in _ALL}
