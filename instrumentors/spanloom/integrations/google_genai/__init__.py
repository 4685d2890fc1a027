"""Google's GenAI SDK, for the Gemini API and Vertex AI."""

from __future__ import annotations

from spanloom.core.cost import load_price_list
from spanloom.core.patcher import Patcher
from spanloom.core.tracing import Tracing
from spanloom.integrations.google_genai import functions, transport


def install(patcher: Patcher, tracing: Tracing) -> None:
    transport.install(patcher, tracing)
    functions.install(patcher, tracing)
    load_price_list()
