"""The one table of providers' names."""

from __future__ import annotations

# The names that frameworks and routers give to providers, where GenAI has another.
_ALIASES = {
    "aws.bedrock": ("amazon_bedrock", "aws", "bedrock", "bedrock_converse"),
    "azure.ai.inference": ("azure_ai", "azure_inference"),
    "azure.ai.openai": ("azure", "azure_openai"),
    "gcp.gemini": ("gemini", "google_genai"),
    "gcp.vertex_ai": ("google_vertexai", "vertex", "vertex_ai"),
    "ibm.watsonx.ai": ("ibm", "watsonx"),
    "mistral": ("mistralai",),
    "ollama": ("ollama_chat",),
    "openai": ("openai_like",),
    "x_ai": ("xai",),
}
_PROVIDERS = {alias: provider for provider, aliases in _ALIASES.items() for alias in aliases}


def provider_named(name: str) -> str:
    return _PROVIDERS.get(name, name)
