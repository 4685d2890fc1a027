"""The OpenAI Agents SDK. Its runner is hooked and not its tracing, which applications often switch off."""

from __future__ import annotations

from spanloom.integrations.openai_agents import guardrails, models, runs, tools
from spanloom.patching.patcher import Patcher
from spanloom.runtime.runtime import Runtime


def install(patcher: Patcher, runtime: Runtime) -> None:
    for part in (runs, models, tools, guardrails):
        part.install(patcher, runtime)


HOOKS = [install]
