"""OpenAI, Azure OpenAI and compatible servers."""

from __future__ import annotations

from typing import Any

from spanloom.formats.openai import chat, embeddings
from spanloom.formats.openai.responses import RESPONSES
from spanloom.http.stainless import Stainless
from spanloom.patching.patcher import Patcher
from spanloom.runtime.runtime import Runtime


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


def install(patcher: Patcher, runtime: Runtime) -> None:
    _OpenAI(runtime).install(patcher)


HOOKS = [install]
