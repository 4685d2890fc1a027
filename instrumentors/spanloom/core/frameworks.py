"""What the frameworks' integrations share: reading a call, knowing a class, and naming a provider."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from spanloom.core.watch import Args, Kwargs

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


def argument(args: Args, kwargs: Kwargs, position: int, *names: str) -> Any:
    """The argument at this position, or under the first of these names that was given."""
    if position < len(args):
        return args[position]
    for name in names:
        if (value := kwargs.get(name)) is not None:
            return value
    return None


class Framework:
    """Knows its classes by name, because they move between releases, and some exist only in a few."""

    def __init__(self, *packages: str) -> None:
        self._packages = packages
        self.lineage: Callable[[type], frozenset[str]] = lru_cache(maxsize=512)(self._lineage)

    def _lineage(self, kind: type) -> frozenset[str]:
        """The names of the framework's own classes among this class and its bases."""
        return frozenset(base.__name__ for base in kind.__mro__ if self.defines(base))

    def is_a(self, value: object, class_name: str) -> bool:
        return class_name in self.lineage(type(value))

    def defines(self, definition: object) -> bool:
        return str(getattr(definition, "__module__", "")).partition(".")[0] in self._packages
