"""What would leave the process, and how a turn finds its user and tenant."""

from __future__ import annotations

from typing import Any

from spanloom.cli.doctor.findings import Findings
from spanloom.config.otel_providers import Providers
from spanloom.config.settings import OPTIONS, Settings
from spanloom.integration import Library
from spanloom.privacy.policy.gate import Gate
from spanloom.privacy.store import keys
from spanloom.runtime.active import Setup
from spanloom.runtime.identity import IdentityReader
from spanloom.runtime.pipeline import gate_for

# Libraries that write telemetry as soon as the launcher has set up OpenTelemetry, with what it can hold.
_ALWAYS_WRITING = {
    Library("fastapi", "fastapi", ">=0.170"): "query strings and exceptions' messages",
    Library("strands", "strands-agents", ""): "prompts, answers and tools' results",
    Library("google.adk", "google-adk", ""): "tools' descriptions and error messages",
    Library("agent_framework", "agent-framework-core", ""): "tools' descriptions",
}
_FACTS = {"user": "user_id", "tenant": "tenant", "conversation": "conversation_id"}


def check_privacy(settings: Settings, findings: Findings) -> list[dict[str, Any]]:
    gate = gate_for(settings)
    reader = IdentityReader(settings.sections.get("identity"), False)
    rows = {
        "content": _content(settings, gate),
        "other libraries": _other_libraries(Setup(settings, Providers()), findings),
        "hash key": _hash_key(settings, findings),
        **{name: "from " + ", ".join(reader.keys_for(field)) for name, field in _FACTS.items()},
        "tenant rules": _tenant_rules(settings, gate, findings),
    }
    return [{"name": name, "state": state} for name, state in rows.items()]


def _content(settings: Settings, gate: Gate) -> str:
    policy = gate.policy_for(None, {})
    if not policy.wants_content:
        return "none leaves"
    place = "in the content store" if gate.store is not None else settings.capture_content
    return f"{place}: " + ", ".join(f"{tier} {how.name.lower()}" for tier, how in policy._asdict().items())


def _other_libraries(setup: Setup, findings: Findings) -> str:
    writing = {
        library.distribution: holds
        for library, holds in _ALWAYS_WRITING.items()
        if (version := library.installed_version()) and library.supports(version)
    }
    among = f" (here: {', '.join(writing)})" if writing else ""
    if not setup.covers_foreign_telemetry:
        findings.notes.append(
            "foreign_spans is false, so other libraries' spans and log records leave as they are written, "
            "and a framework's model span repeats ours."
            + "".join(f" {name} sends {holds}." for name, holds in writing.items())
        )
        return f"not covered{among}"
    if setup.is_strict:
        return f"all their spans and log records follow the policy{among}"
    return f"AI content and traced exceptions follow the policy; the rest loses only credentials{among}"


def _hash_key(settings: Settings, findings: Findings) -> str:
    if settings.hash_key:
        return "set"
    remedy = f"Set {OPTIONS['hash_key'].variable} to the same secret everywhere."
    if not keys.is_saved(keys.machine_key()):
        findings.problems.append(
            f"No key for pseudonyms can be saved, so a user's hash differs in each process. {remedy}"
        )
        return "random in each process"
    findings.notes.append(
        "The key for pseudonyms is this account's on this machine. On another machine, or in a new "
        f"container, a user has another hash and cannot be erased from here. {remedy}"
    )
    return "this machine's"


def _tenant_rules(settings: Settings, gate: Gate, findings: Findings) -> str:
    if not (count := len(gate.config.tenants)):
        return "none"
    tenants = f"{count} tenant{'s' * (count > 1)}"
    if not gate.policy_for(None, {}).wants_content:
        return f"for {tenants}; without effect while no content leaves"
    if not getattr(settings.sections.get("identity"), "tenant", None):
        findings.notes.append(
            "[privacy.tenants] applies only to a turn that names its tenant under one of the usual keys, "
            "or in spanloom.turn. If the application uses another key, set tenant in [identity]."
        )
    return f"for {tenants}, in turns that name their tenant"
