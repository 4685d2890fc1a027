"""Names the provider behind a host, for clients that can talk to many."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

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
    "huggingface.co": "huggingface",
    "api.cloudflare.com": "cloudflare",
    "databricks.com": "databricks",
    "azuredatabricks.net": "databricks",
    "snowflakecomputing.com": "snowflake",
    "voyageai.com": "voyageai",
    "writer.com": "writer",
    "deepinfra.com": "deepinfra",
    "sambanova.ai": "sambanova",
    "novita.ai": "novita",
    "api.nvidia.com": "nvidia",
}
# At these, the path of the URL says whose prices apply.
_PRICED_BY_PATH = ("huggingface", "cloudflare", "databricks")
_OLLAMA_PORT = 11434
_DEFAULT_PORTS = {"https": 443, "http": 80}


@lru_cache(maxsize=256)
def provider_at(host: str, port: int | None = None) -> str | None:
    host = host.lower().rstrip(".")
    for domain, provider in _PROVIDERS.items():
        if host == domain or host.endswith("." + domain):
            return provider
    if "aiplatform." in host and host.endswith(".googleapis.com"):
        return "gcp.vertex_ai"
    if host.startswith("bedrock") and host.endswith((".amazonaws.com", ".api.aws")):
        return "aws.bedrock"
    return "ollama" if port == _OLLAMA_PORT else None


@lru_cache(maxsize=256)
def origin_of(base_url: str, default_provider: str | None) -> Mapping[str, Any]:
    """The fields of a model call that its URL gives. A password in the URL is not among them."""
    try:
        url = urlsplit(base_url)
        host, port = url.hostname, url.port
    except ValueError:
        host = None
    if not host:
        return {"provider": default_provider}
    provider = provider_at(host, port)
    origin = {
        "provider": provider or default_provider,
        "server_address": host,
        "server_port": port or _DEFAULT_PORTS.get(url.scheme),
    }
    return origin | {"server_path": url.path} if provider in _PRICED_BY_PATH else origin
