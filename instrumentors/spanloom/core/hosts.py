"""Names the provider behind a host, for clients that can talk to many."""

from __future__ import annotations

from functools import lru_cache

_PROVIDERS = {
    "openai.com": "openai",
    "openai.azure.com": "azure.ai.openai",
    "cognitiveservices.azure.com": "azure.ai.openai",
    "services.ai.azure.com": "azure.ai.inference",
    "inference.ai.azure.com": "azure.ai.inference",
    "models.ai.azure.com": "azure.ai.inference",
    "anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "cohere.com": "cohere",
    "cohere.ai": "cohere",
    "deepseek.com": "deepseek",
    "mistral.ai": "mistral",
    "x.ai": "x_ai",
    "groq.com": "groq",
    "perplexity.ai": "perplexity",
    "moonshot.ai": "moonshot_ai",
    "moonshot.cn": "moonshot_ai",
    "fireworks.ai": "fireworks",
    "cerebras.ai": "cerebras",
    "together.xyz": "together",
    "together.ai": "together",
    "openrouter.ai": "openrouter",
    "ollama.com": "ollama",
    "z.ai": "zai",
    "minimax.io": "minimax",
    "ml.cloud.ibm.com": "ibm.watsonx.ai",
}
_OLLAMA_PORT = 11434


@lru_cache(maxsize=256)
def provider_at(host: str, port: int | None = None) -> str | None:
    host = host.lower().rstrip(".")
    for domain, provider in _PROVIDERS.items():
        if host == domain or host.endswith("." + domain):
            return provider
    if host.endswith("aiplatform.googleapis.com"):
        return "gcp.vertex_ai"
    if host.startswith("bedrock") and host.endswith((".amazonaws.com", ".api.aws")):
        return "aws.bedrock"
    return "ollama" if port == _OLLAMA_PORT else None
