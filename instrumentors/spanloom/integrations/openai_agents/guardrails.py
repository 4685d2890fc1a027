"""Guardrails on an agent's input and output, and on a tool's."""

from __future__ import annotations

from typing import Any

from spanloom.extend import Call, ControlFlow, Guardrail, Hook, Installer, Tool, as_text
from spanloom.formats.members import string

_STAGES = {
    "InputGuardrail": "input",
    "OutputGuardrail": "output",
    "ToolInputGuardrail": "tool_input",
    "ToolOutputGuardrail": "tool_output",
}


def _start(call: Call[Guardrail]) -> Guardrail:
    stage = next(_STAGES[base.__name__] for base in type(call.instance).__mro__ if base.__name__ in _STAGES)
    return Guardrail(name=string(call.instance.get_name()), stage=stage)


def _read_verdict(call: Call[Guardrail], result: Any) -> None:
    record, verdict = call.record, getattr(result, "output", result)
    behavior = getattr(verdict, "behavior", None)
    blocks = verdict.tripwire_triggered if behavior is None else behavior["type"] != "allow"
    record.decision = "block" if blocks else "allow"
    if blocks and record.stage == "tool_input" and (guarded_tool := call.operation.enclosing(Tool)):
        guarded_tool.record.status = "denied"
    if call.wants_content:
        record.reason = as_text(verdict.output_info)


HOOKS: list[Installer] = [
    Hook(
        "agents.{guardrail:,tool_guardrails:Tool}{Input,Output}Guardrail.run",
        start=_start,
        result=_read_verdict,
    ),
    # A guardrail that stops a run has done its job. The turn's outcome says so.
    ControlFlow({f"agents.exceptions.{kind}TripwireTriggered": None for kind in _STAGES}),
]
