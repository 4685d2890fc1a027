"""Tells from an instrumentation scope's name who wrote a span or log record."""

from __future__ import annotations

import re
from functools import lru_cache

# Tracers' names, and the packages that name Python loggers. An AI library that is missing here is still
# recognised by its attributes.
_LIBRARIES = """
    ag2 agent_framework agno anthropic autogen autogen_agentchat autogen_core bedrock chromadb cohere
    com.anthropic crewai dspy fastmcp gcp.vertex.agent genai google.adk google.genai google_adk google_genai
    google_generativeai groq haystack instructor lancedb langchain langchain_anthropic langchain_aws
    langchain_classic langchain_cohere langchain_community langchain_core langchain_google_genai
    langchain_openai langfuse langfuse_sdk langgraph langsmith litellm llama_index llamaindex mcp
    mcp_python_sdk milvus mistralai mistralai_sdk_tracer mlflow ollama openai openai_agents openai_v2
    openinference openlit opentelemetry.util.genai pinecone pydantic_ai qdrant semantic_kernel smolagents
    strands strands_agents strands_tools traceloop vertexai weaviate
"""
_INSTRUMENTATION = "opentelemetry.instrumentation."
_SUITES = (_INSTRUMENTATION, "opentelemetry.util.genai", "openinference.", "openlit.")
# These trace themselves beside an integration of ours, which decides what becomes of their spans.
_INTEGRATED = ("anthropic", "com.anthropic", "mcp-python-sdk")
_INSTALLED_FILE = re.compile(r'-packages[/\\]([^"\n]{1,200})", line ')


def is_own(scope: str) -> bool:
    return scope == "spanloom" or scope.startswith("spanloom.")


@lru_cache(maxsize=1024)
def is_ai_library(scope: str) -> bool:
    words = re.split("[. /]", scope.removeprefix(_INSTRUMENTATION).lower().replace("-", "_"))
    return not {".".join(words[:length]) for length in (1, 2, 3)}.isdisjoint(_LIBRARIES.split())


def passed_through_ai_library(stack_trace: str) -> bool:
    """Such an error may quote a conversation even if nothing traced raised it, as a parser's does."""
    return any(is_ai_library(path.replace("\\", "/")) for path in _INSTALLED_FILE.findall(stack_trace))


def is_adoptable(scope: str) -> bool:
    """Another suite's spans are only cleaned, and perhaps translated."""
    return not scope.startswith(_SUITES + _INTEGRATED)
