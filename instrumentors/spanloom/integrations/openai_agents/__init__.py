"""The OpenAI Agents SDK. Its runner is hooked and not its tracing, which applications often switch off."""

from spanloom.integrations.openai_agents import guardrails, models, runs, tools, traces

HOOKS = [*runs.HOOKS, *traces.HOOKS, *models.HOOKS, *tools.HOOKS, *guardrails.HOOKS]
