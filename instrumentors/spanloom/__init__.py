"""OpenTelemetry tracing for agentic RAG applications."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spanloom.version import __version__ as __version__

if TYPE_CHECKING:
    from spanloom.instrumentors import AnthropicInstrumentor as AnthropicInstrumentor
    from spanloom.instrumentors import CohereInstrumentor as CohereInstrumentor
    from spanloom.instrumentors import GoogleGenAIInstrumentor as GoogleGenAIInstrumentor
    from spanloom.instrumentors import LangChainInstrumentor as LangChainInstrumentor
    from spanloom.instrumentors import LlamaIndexInstrumentor as LlamaIndexInstrumentor
    from spanloom.instrumentors import MCPInstrumentor as MCPInstrumentor
    from spanloom.instrumentors import OpenAIAgentsInstrumentor as OpenAIAgentsInstrumentor
    from spanloom.instrumentors import OpenAIInstrumentor as OpenAIInstrumentor
    from spanloom.instrumentors import SQLAlchemyInstrumentor as SQLAlchemyInstrumentor
    from spanloom.instrumentors import ToolRegistryInstrumentor as ToolRegistryInstrumentor
    from spanloom.instrumentors import instrument as instrument
    from spanloom.instrumentors import uninstrument as uninstrument

# Names load on first use, because every process under zero-code launch imports this package.
_EXPORTS = {
    "spanloom.instrumentors": (
        "AnthropicInstrumentor CohereInstrumentor GoogleGenAIInstrumentor LangChainInstrumentor "
        "LlamaIndexInstrumentor MCPInstrumentor OpenAIAgentsInstrumentor OpenAIInstrumentor "
        "SQLAlchemyInstrumentor ToolRegistryInstrumentor instrument uninstrument"
    ),
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names.split()}


def __dir__() -> list[str]:
    return [*_HOME, "__version__"]


if not TYPE_CHECKING:
    __all__ = list(_HOME)

    def __getattr__(name: str) -> Any:
        if name not in _HOME:
            raise AttributeError(f"module 'spanloom' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOME[name]), name)
        return value
