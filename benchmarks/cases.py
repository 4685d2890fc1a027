"""Everything that is measured call by call."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.results import CALLER, IN_ALL
from benchmarks.suites import Variant

OFF, ON = Variant(content=False), Variant(content=True)

HEADLINE, START_UP = "headline", "start-up"
GROUPS = {
    HEADLINE: "Headline workloads",
    START_UP: "Start-up and first call",
    "integrations": "Other integrations",
    "modes": "Async and streamed",
    "conventions": "Conventions",
    "larger": "Ten times larger",
    "scaling": "Stream length and image size",
    "shapes": "Other shapes",
    "held-out": "Held-out shapes",
}


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    workload: str
    library: str | None
    """A peer is entered if it has an instrumentor for this library. With None, no peer is."""
    shape: dict[str, Any] = field(default_factory=dict)
    needs: tuple[str, ...] = ("model",)
    """The kinds of span without which a suite has not recorded the operation."""
    promises: tuple[str, ...] = ()
    """Further kinds that Spanloom alone is held to, so that it cannot win by recording less."""
    note: str | None = None
    """What a peer leaves out that Spanloom records."""
    group: str = HEADLINE
    variants: tuple[Variant, ...] = (OFF, ON)
    calls_spanloom: bool = False
    weight: float = 1
    """Its share of the time: a small cost on a long call needs more rounds."""

    @property
    def builder(self) -> str:
        return f"benchmarks.workloads.{self.workload}"

    @property
    def module(self) -> str:
        return self.builder.partition(":")[0]

    @property
    def targets(self) -> dict[str, float]:
        return {CALLER: 0.5, IN_ALL: 1.0} if self.library else {}

    def but(self, suffix: str, title: str, shape: dict[str, Any] | None = None, **changes: Any) -> Case:
        title = title.format(self.title)
        name, shape = f"{self.name}-{suffix}", self.shape | (shape or {})
        return replace(self, name=name, title=title, shape=shape, **changes)

    def asynchronous(self) -> Case:
        return self.but("async", "{}, async", {"is_async": True})

    def streamed(self, chunks: int = 100) -> Case:
        return self.but("stream", f"{{}}, {chunks} chunks", {"chunks": chunks})


def _group(name: str, *cases: Case) -> list[Case]:
    return [replace(case, group=name) for case in cases]


_OPENAI = "openai"
_RAG: dict[str, Any] = {"needs": ("model", "enclosing"), "promises": ("retrieval", "embeddings")}
_AGENT: dict[str, Any] = {"needs": ("model", "tool", "enclosing")}
_LONG = {"messages": 60, "tools": 12}

chat = Case("chat", "Short chat", "openai_calls:chat", _OPENAI)
long_chat = chat.but("long", "Chat with 60 messages and 12 tools", _LONG, weight=1.5)
stream = Case("stream", "Stream of 300 chunks", chat.workload, _OPENAI, {"chunks": 300}, weight=1.5)
embeddings = Case("embeddings", "16 embeddings", "openai_calls:embeddings", _OPENAI, needs=("embeddings",))
langchain = Case("langchain", "LangChain RAG chain", "langchain_apps:rag", "langchain", **_RAG)
llama_index = Case("llama-index", "LlamaIndex query", "llama_index_apps:query", "llama_index", **_RAG)
sql = Case("sql", "SQL statement", "sql:statement", "sqlalchemy", needs=("sql",), weight=0.3)

anthropic = Case("anthropic", "Anthropic chat", "anthropic_calls:chat", "anthropic")
google = Case("google", "Google chat", "google_calls:chat", "google_genai")
cohere = Case("cohere", "Cohere chat", "cohere_calls:chat", "cohere")
rerank = Case("rerank", "Cohere rerank of 20 documents", "cohere_calls:rerank", "cohere", needs=("rerank",))
agent = Case("langgraph", "LangGraph agent", "langchain_apps:agent", langchain.library, **_AGENT)
agents = Case("agents", "OpenAI Agents run", "agents_app:run", "openai_agents", **_AGENT)
mcp = Case("mcp", "MCP tool call", "mcp_app:tool_call", "mcp", needs=("tool",))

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
    *(chat, long_chat, stream, embeddings, langchain, llama_index, sql),
    *_group(
        "integrations",
        *(anthropic, anthropic.but("long", "{}, 60 messages and 12 tools", _LONG), google, cohere, rerank),
        *(agent, agents, mcp, tools, turn),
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
        sql.but("unique", "SQL that never repeats", {"repeats": False}),
        Case("tool-loop", "Chat after 15 tool calls", "openai_calls:tool_loop", _OPENAI),
        anthropic.but("tool-loop", "{} after 15 tool calls", workload="anthropic_calls:tool_loop"),
    ),
    # Kept out of tuning, to show whether gains on the cases above are general.
    *_group(
        "held-out",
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
