"""OpenAI, Azure OpenAI and compatible servers."""

from __future__ import annotations

from typing import Any

from spanloom.core.openai_responses import RESPONSES
from spanloom.core.patcher import Patcher
from spanloom.core.stainless import Stainless
from spanloom.core.tracing import Tracing
from spanloom.integrations.openai import chat, embeddings


class _OpenAI(Stainless):
    package = "openai"
    endpoints = {  # noqa: RUF012
        "/chat/completions": chat.CHAT,
        "/completions": chat.COMPLETIONS,
        "/responses": RESPONSES,
        "/embeddings": embeddings.EMBEDDINGS,
    }

    def provider_of(self, client: Any) -> str:
        is_azure = any(cls.__name__ == "BaseAzureClient" for cls in type(client).__mro__)
        return "azure.ai.openai" if is_azure else "openai"


def install(patcher: Patcher, tracing: Tracing) -> None:
    _OpenAI(tracing).install(patcher)
