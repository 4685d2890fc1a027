"""Google's GenAI SDK, for the Gemini API and Vertex AI."""

from __future__ import annotations

from spanloom.integrations.google_genai import functions, transport
from spanloom.patching.patcher import Patcher
from spanloom.runtime.cost import load_price_list
from spanloom.runtime.runtime import Runtime


def install(patcher: Patcher, runtime: Runtime) -> None:
    transport.install(patcher, runtime)
    functions.install(patcher, runtime)
    load_price_list()


HOOKS = [install]
