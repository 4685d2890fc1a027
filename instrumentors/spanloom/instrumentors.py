"""One instrumentor for each library, with the versions that it is tested on."""

from __future__ import annotations

import sys
from pkgutil import resolve_name
from typing import Any

from spanloom.core.instrumentor import Instrumentor, Library
from spanloom.core.patcher import Patcher
from spanloom.core.providers import Providers
from spanloom.core.settings import Settings
from spanloom.diagnostics import guarded


class _Instrumentor(Instrumentor):
    def _prepare_export(self, settings: Settings, providers: Providers, patcher: Patcher) -> None:
        """Each `attach` is called by every instrumentor, so it counts its users. It returns its undo."""
        sampling = settings.sections.get("sampling")
        stages = {
            "spanloom.export.delivery:attach": True,
            "spanloom.export.foreign:attach": settings.translate or "privacy" in settings.sections,
            "spanloom.export.tail:attach": sampling is not None and sampling.keep_share is not None,
        }
        for stage, is_wanted in stages.items():
            attach = guarded(resolve_name, stage) if is_wanted else None
            if attach is not None and (undo := guarded(attach, settings, providers)) is not None:
                patcher.on_undo(undo)


class OpenAIInstrumentor(_Instrumentor):
    name = "openai"
    library = Library("openai", "openai", ">=1.66.3,<4")


class AnthropicInstrumentor(_Instrumentor):
    name = "anthropic"
    library = Library("anthropic", "anthropic", ">=0.49,<3")


class GoogleGenAIInstrumentor(_Instrumentor):
    name = "google_genai"
    library = Library("google.genai", "google-genai", ">=2,<4")


class CohereInstrumentor(_Instrumentor):
    name = "cohere"
    library = Library("cohere", "cohere", ">=5.18,<8")


class LangChainInstrumentor(_Instrumentor):
    name = "langchain"
    library = Library("langchain_core", "langchain-core", ">=0.3.60,<2")


class LlamaIndexInstrumentor(_Instrumentor):
    name = "llama_index"
    library = Library("llama_index.core", "llama-index-core", ">=0.12,<0.15")


class SQLAlchemyInstrumentor(_Instrumentor):
    name = "sqlalchemy"
    library = Library("sqlalchemy", "sqlalchemy", ">=2.0.28,<2.2")


class OpenAIAgentsInstrumentor(_Instrumentor):
    name = "openai_agents"
    library = Library("agents", "openai-agents", ">=0.23.1,<1")


class MCPInstrumentor(_Instrumentor):
    name = "mcp"
    library = Library("mcp", "mcp", ">=1.10,<3")


class ToolRegistryInstrumentor(_Instrumentor):
    """Traces the functions and registries that the `trace` setting lists."""

    name = "tools"

    def _is_needed(self, settings: Settings) -> bool:
        return "trace" in settings.sections

    def _uninstrument(self, **kwargs: Any) -> None:
        super()._uninstrument(**kwargs)
        _release_registries()


def _release_registries() -> None:
    """Undo `instrument_tools`, if it was ever called."""
    if (registries := sys.modules.get("spanloom.integrations.tools.registries")) is not None:
        registries.uninstrument_tools()


INSTRUMENTORS: tuple[type[Instrumentor], ...] = tuple(_Instrumentor.__subclasses__())


def instrument(**settings: Any) -> None:
    """Trace every supported library, now or when it is imported. Takes providers and settings."""
    for instrumentor in (kind() for kind in INSTRUMENTORS):
        if not instrumentor.is_instrumented_by_opentelemetry:
            instrumentor.instrument(**settings)


def uninstrument() -> None:
    for instrumentor in (kind() for kind in reversed(INSTRUMENTORS)):
        if instrumentor.is_instrumented_by_opentelemetry:
            instrumentor.uninstrument()
    _release_registries()
