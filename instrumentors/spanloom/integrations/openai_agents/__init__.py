"""The OpenAI Agents SDK. Its runner is hooked and not its tracing, which applications often switch off."""

from __future__ import annotations

from spanloom.core.patcher import Patcher
from spanloom.core.tracing import Tracing
from spanloom.integrations.openai_agents import guardrails, models, runs, tools


def install(patcher: Patcher, tracing: Tracing) -> None:
    for part in (runs, models, tools, guardrails):
        part.install(patcher, tracing)
