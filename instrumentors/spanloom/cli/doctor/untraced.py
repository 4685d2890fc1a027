"""Installed AI libraries that no integration covers."""

from __future__ import annotations

from typing import Any

from spanloom.cli.doctor.findings import Findings
from spanloom.instrumentors import integrations
from spanloom.integration import Library

# Grouped by what is traced without an integration. A library that has one is not reported.
_KNOWN = {
    "its calls are not traced": (
        "ai21 assemblyai azure-ai-inference azure-search-documents claude-agent-sdk deepgram-sdk elevenlabs "
        "google-cloud-aiplatform google-generativeai gpt4all ibm-watsonx-ai llama-cpp-python marqo replicate "
        "turbopuffer vllm writer-sdk xai-sdk zhipuai"
    ),
    "only its model calls through a traced client are traced": (
        "ag2 autogen-agentchat baml-py camel-ai guardrails-ai guidance instructor langroid letta llm marvin "
        "mem0ai mirascope nemoguardrails outlines pipecat-ai semantic-kernel txtai"
    ),
    "only its requests in a known format are traced": "cerebras-cloud-sdk fireworks-ai together",
}


def check_untraced(findings: Findings) -> list[dict[str, Any]]:
    covered = {kind.library.distribution for kind in integrations() if kind.library}
    found = [
        {"distribution": name, "version": version, "reason": reason}
        for reason, names in _KNOWN.items()
        for name in names.split()
        if name not in covered and (version := Library(name, name, "").installed_version())
    ]
    if names := ", ".join(each["distribution"] for each in found):
        findings.notes.append(
            f"Spanloom has no integration for {names}. List the functions that call them in [trace]."
        )
    return found
