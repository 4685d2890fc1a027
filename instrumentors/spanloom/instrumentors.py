"""Our integrations, with the versions that each is tested on, and the functions that start them all."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from opentelemetry.util._importlib_metadata import entry_points

from spanloom.config.settings import Settings
from spanloom.diagnostics import guarded
from spanloom.integration import ENTRY_POINT_PREFIX, Integration, Library, SelectiveIntegration, configuration


class OpenAIInstrumentor(Integration):
    name = "openai"
    library = Library("openai", "openai", ">=1.66.3,<4")
    hooks = "spanloom.integrations.openai:HOOKS"


class AnthropicInstrumentor(Integration):
    name = "anthropic"
    library = Library("anthropic", "anthropic", ">=0.49,<3")
    hooks = "spanloom.integrations.anthropic:HOOKS"


class GoogleGenAIInstrumentor(Integration):
    name = "google_genai"
    library = Library("google.genai", "google-genai", ">=2,<4")
    hooks = "spanloom.integrations.google_genai:HOOKS"


class CohereInstrumentor(Integration):
    name = "cohere"
    library = Library("cohere", "cohere", ">=5.18,<8")
    hooks = "spanloom.integrations.cohere:HOOKS"


class GroqInstrumentor(Integration):
    name = "groq"
    library = Library("groq", "groq", ">=1.7,<2")
    hooks = "spanloom.integrations.any_client.sdks:GROQ"


class MistralInstrumentor(Integration):
    name = "mistral"
    library = Library("mistralai.client", "mistralai", ">=3.14,<4")
    hooks = "spanloom.integrations.any_client.sdks:MISTRAL"


class VoyageInstrumentor(Integration):
    name = "voyage"
    library = Library("voyageai", "voyageai", ">=0.6.1,<1")
    hooks = "spanloom.integrations.any_client.sdks:VOYAGE"


class HttpxInstrumentor(SelectiveIntegration):
    name = "httpx"
    library = Library("httpx", "httpx", ">=0.25.1,<1")
    hooks = "spanloom.integrations.any_client:HTTPX"


class Httpx2Instrumentor(SelectiveIntegration):
    name = "httpx2"
    library = Library("httpx2", "httpx2", ">=2.18.4,<3")
    hooks = "spanloom.integrations.any_client:HTTPX2"


class RequestsInstrumentor(SelectiveIntegration):
    name = "requests"
    library = Library("requests", "requests", ">=2.31,<3")
    hooks = "spanloom.integrations.any_client:REQUESTS"


class BotocoreInstrumentor(SelectiveIntegration):
    name = "botocore"
    library = Library("botocore", "botocore", ">=1.40.61,<2")
    hooks = "spanloom.integrations.bedrock:BOTOCORE"


class AiobotocoreInstrumentor(SelectiveIntegration):
    name = "aiobotocore"
    library = Library("aiobotocore", "aiobotocore", ">=2.25.1,<4")
    hooks = "spanloom.integrations.bedrock:AIOBOTOCORE"


class LangChainInstrumentor(Integration):
    name = "langchain"
    library = Library("langchain_core", "langchain-core", ">=0.3.60,<2")
    hooks = "spanloom.integrations.langchain:HOOKS"


class LlamaIndexInstrumentor(Integration):
    name = "llama_index"
    library = Library("llama_index.core", "llama-index-core", ">=0.12,<0.15")
    hooks = "spanloom.integrations.llama_index:HOOKS"


class SQLAlchemyInstrumentor(Integration):
    name = "sqlalchemy"
    library = Library("sqlalchemy", "sqlalchemy", ">=2.0.28,<2.2")
    hooks = "spanloom.integrations.sqlalchemy:HOOKS"


class OpenAIAgentsInstrumentor(Integration):
    name = "openai_agents"
    library = Library("agents", "openai-agents", ">=0.23.1,<1")
    hooks = "spanloom.integrations.openai_agents:HOOKS"


class MCPInstrumentor(Integration):
    name = "mcp"
    library = Library("mcp", "mcp", ">=1.10,<3")
    hooks = "spanloom.integrations.mcp:HOOKS"


class CrewAIInstrumentor(Integration):
    name = "crewai"
    library = Library("crewai", "crewai", ">=1.15.44,<2")
    hooks = "spanloom.integrations.agent_frameworks.crewai:HOOKS"


class DSPyInstrumentor(Integration):
    name = "dspy"
    library = Library("dspy", "dspy", ">=3.5.1,<4")
    hooks = "spanloom.integrations.agent_frameworks.dspy:HOOKS"


class AgnoInstrumentor(Integration):
    name = "agno"
    library = Library("agno", "agno", ">=3.1.10,<4")
    hooks = "spanloom.integrations.agent_frameworks.agno:HOOKS"


class HaystackInstrumentor(Integration):
    name = "haystack"
    library = Library("haystack", "haystack-ai", ">=3.4.1,<4")
    hooks = "spanloom.integrations.agent_frameworks.haystack:HOOKS"


class SmolagentsInstrumentor(Integration):
    name = "smolagents"
    library = Library("smolagents", "smolagents", ">=1.26,<2")
    hooks = "spanloom.integrations.agent_frameworks.smolagents:HOOKS"


class QdrantInstrumentor(Integration):
    name = "qdrant"
    library = Library("qdrant_client", "qdrant-client", ">=1.13,<2")
    hooks = "spanloom.integrations.vector_stores.qdrant:HOOKS"


class ChromaInstrumentor(Integration):
    name = "chroma"
    library = Library("chromadb", "chromadb", ">=1.0.12,<2")
    hooks = "spanloom.integrations.vector_stores.chroma:HOOKS"


class MilvusInstrumentor(Integration):
    name = "milvus"
    library = Library("pymilvus", "pymilvus", ">=2.5.6,<4")
    hooks = "spanloom.integrations.vector_stores.milvus:HOOKS"


class LanceDBInstrumentor(Integration):
    name = "lancedb"
    library = Library("lancedb", "lancedb", ">=0.22,<1")
    hooks = "spanloom.integrations.vector_stores.lancedb:HOOKS"


class PineconeInstrumentor(Integration):
    name = "pinecone"
    library = Library("pinecone", "pinecone", ">=7.3,<12")
    hooks = "spanloom.integrations.vector_stores.pinecone:HOOKS"


class WeaviateInstrumentor(Integration):
    name = "weaviate"
    library = Library("weaviate", "weaviate-client", ">=4.14,<5")
    hooks = "spanloom.integrations.vector_stores.weaviate:HOOKS"


class ElasticsearchInstrumentor(Integration):
    name = "elasticsearch"
    library = Library("elasticsearch", "elasticsearch", ">=8.12,<10")
    hooks = "spanloom.integrations.vector_stores.search_engines:ELASTICSEARCH"


class OpenSearchInstrumentor(Integration):
    name = "opensearch"
    library = Library("opensearchpy", "opensearch-py", ">=2.4.2,<4")
    hooks = "spanloom.integrations.vector_stores.search_engines:OPENSEARCH"


class FaissInstrumentor(Integration):
    name = "faiss"
    library = Library("faiss", "faiss-cpu", ">=1.9,<2")
    hooks = "spanloom.integrations.vector_stores.faiss:HOOKS"


class PgvectorInstrumentor(Integration):
    name = "pgvector"
    library = Library("sqlalchemy.dialects.postgresql", "sqlalchemy", ">=2.0.28,<2.2")
    hooks = "spanloom.integrations.vector_stores.pgvector:HOOKS"


class PydanticAIInstrumentor(Integration):
    name = "pydantic_ai"
    library = Library("pydantic_ai", "pydantic-ai-slim", ">=2.85,<3")
    hooks = "spanloom.integrations.self_tracing.pydantic_ai:HOOKS"


class GoogleADKInstrumentor(Integration):
    name = "google_adk"
    library = Library("google.adk", "google-adk", ">=2.17.1,<3")
    hooks = "spanloom.integrations.self_tracing.google_adk:HOOKS"


class StrandsInstrumentor(Integration):
    name = "strands"
    library = Library("strands", "strands-agents", ">=1.72,<2")
    hooks = "spanloom.integrations.self_tracing.strands:HOOKS"


class AgentFrameworkInstrumentor(Integration):
    name = "agent_framework"
    library = Library("agent_framework", "agent-framework-core", ">=1.26,<2")
    hooks = "spanloom.integrations.self_tracing.agent_framework:HOOKS"


class LiteLLMInstrumentor(Integration):
    name = "litellm"
    library = Library("litellm", "litellm", ">=1.115.1,<2")
    hooks = "spanloom.integrations.litellm:HOOKS"


class ToolRegistryInstrumentor(Integration):
    """Traces the functions and registries that the `trace` setting lists."""

    name = "tools"
    hooks = "spanloom.api.hand_written:HOOKS"

    def is_needed(self, settings: Settings) -> bool:
        return "trace" in settings.sections

    def _uninstrument(self, **kwargs: Any) -> None:
        super()._uninstrument(**kwargs)
        _release_registries()


def _release_registries() -> None:
    """Undo `instrument_tools`, if it was ever called."""
    if (registries := sys.modules.get("spanloom.api.hand_written.registries")) is not None:
        registries.uninstrument_tools()


def integrations() -> list[type[Integration]]:
    """Ours, and those that other packages offer through an entry point named `spanloom_*`."""
    for point in entry_points(group="opentelemetry_instrumentor"):
        name = point.name.removeprefix(ENTRY_POINT_PREFIX)
        if name != point.name and name not in Integration.registered:
            guarded(point.load)
    return list(Integration.registered.values())


def start(kinds: Iterable[type[Integration]], keywords: dict[str, Any]) -> None:
    """Start those that are not running yet. The settings are read once for all."""
    settings, providers = configuration(keywords)
    for integration in (kind() for kind in kinds):
        if not integration.is_instrumented_by_opentelemetry:
            integration.instrument_with(settings, providers)


def instrument(**settings: Any) -> None:
    """Trace every supported library, now or when it is imported. Takes providers and settings."""
    start(integrations(), settings)


def uninstrument() -> None:
    for integration in [kind() for kind in reversed(Integration.registered.values())]:
        if integration.is_instrumented_by_opentelemetry:
            integration.uninstrument()
    _release_registries()
