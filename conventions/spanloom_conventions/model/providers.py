"""The one table of providers' names."""

from __future__ import annotations

from typing import NamedTuple


class Names(NamedTuple):
    """What others call a provider. GenAI's present name is the key of `PROVIDERS`."""

    aliases: tuple[str, ...] = ()  # in frameworks and routers
    former: tuple[str, ...] = ()  # in earlier versions of GenAI, and in other instrumentations
    openinference: tuple[str, str] | None = None  # who hosts the model, and the shape of its API
    price_list: str | None = None  # in `genai-prices`


PROVIDERS = {
    "aws.bedrock": Names(
        ("amazon_bedrock", "aws", "bedrock", "bedrock_converse"), (), ("aws", "amazon"), "aws"
    ),
    "azure.ai.openai": Names(("azure", "azure_openai"), ("az.ai.openai",), ("azure", "openai"), "azure"),
    "azure.ai.inference": Names(
        ("azure_ai", "azure_inference"), ("az.ai.inference",), ("azure", "azure.ai.inference"), "azure"
    ),
    "cohere": Names(("cohere_chat",)),
    "fireworks": Names(("fireworks_ai",)),
    "gcp.gemini": Names(("google_genai",), ("gemini",), ("google", "google"), "google"),
    "gcp.vertex_ai": Names(
        ("google_vertexai", "vertex", "vertex_ai_beta"),
        ("vertex_ai", "vertexai"),
        ("google", "vertexai"),
        "google",
    ),
    "gcp.gen_ai": Names(("google",), (), ("google", "gcp.gen_ai"), "google"),
    "ibm.watsonx.ai": Names(("ibm", "watsonx"), (), ("ibm", "ibm")),
    "mistral": Names((), ("mistral_ai", "mistralai"), ("mistralai", "mistralai")),
    "moonshot_ai": Names(("moonshot",), (), ("moonshot", "moonshot"), "moonshotai"),
    "ollama": Names(("ollama_chat",)),
    "openai": Names(("openai_like", "text-completion-openai")),
    "together": Names(("together_ai",)),
    "voyageai": Names(("voyage",)),
    "x_ai": Names((), ("xai",), ("xai", "xai"), "x-ai"),
}
_BY_FORMER = {former: name for name, names in PROVIDERS.items() for former in names.former}
_BY_ALIAS = {alias: name for name, names in PROVIDERS.items() for alias in names.aliases} | _BY_FORMER
_NO_OTHER_NAMES = Names()


def provider_named(name: str) -> str:
    """GenAI's name for the provider that a framework or router calls `name`."""
    return _BY_ALIAS.get(name, name)


def present_name(name: str) -> str:
    """Replace only a former name. On a span any other word is a custom value, which GenAI allows."""
    return _BY_FORMER.get(name, name)


def names_of(provider: str) -> Names:
    return PROVIDERS.get(provider, _NO_OTHER_NAMES)
