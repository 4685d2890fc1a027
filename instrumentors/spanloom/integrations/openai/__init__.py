"""OpenAI, Azure OpenAI and compatible servers."""

from __future__ import annotations

from typing import Any

from spanloom.extend import OPENAI_ENDPOINTS, Installer, Listener, Stainless, note_unmetered
from spanloom.integrations.openai import websocket


class _OpenAI(Stainless):
    def provider_of(self, client: Any) -> str:
        is_azure = any(cls.__name__ == "BaseAzureClient" for cls in type(client).__mro__)
        return "azure.ai.openai" if is_azure else "openai"


_REALTIME = "openai.resources.{,beta.}realtime.realtime:{,Async}RealtimeConnection"

HOOKS: list[Installer] = [
    _OpenAI("openai", OPENAI_ENDPOINTS),
    *websocket.HOOKS,
    Listener(f"{_REALTIME}.send", note_unmetered, optional=True),
]
