"""Guardrails on an agent's input and output, and on a tool's."""

from __future__ import annotations

from functools import partial
from typing import Any

from spanloom.formats.members import string
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime import failures
from spanloom.runtime.hooks import OperationObserver
from spanloom.runtime.operation import Operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Guardrail, Tool
from spanloom_conventions.model.values import dumps, plain

# Each kind's module and stage.
_KINDS = {
    "InputGuardrail": ("agents.guardrail", "input"),
    "OutputGuardrail": ("agents.guardrail", "output"),
    "ToolInputGuardrail": ("agents.tool_guardrails", "tool_input"),
    "ToolOutputGuardrail": ("agents.tool_guardrails", "tool_output"),
}


def install(patcher: Patcher, runtime: Runtime) -> None:
    for kind, (module, stage) in _KINDS.items():
        patcher.observe(f"{module}:{kind}.run", partial(_begin, runtime, stage))
        # A guardrail that stops a run has done its job. The turn's outcome says so.
        failures.CONTROL_FLOW[f"agents.exceptions.{kind}TripwireTriggered"] = None


def _begin(runtime: Runtime, stage: str, guardrail: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    operation = runtime.start(Guardrail(name=string(guardrail.get_name()), stage=stage))
    return None if operation is None else OperationObserver(operation, _read_verdict)


def _read_verdict(operation: Operation[Guardrail], result: Any) -> None:
    record, verdict = operation.record, getattr(result, "output", result)
    behavior = getattr(verdict, "behavior", None)
    blocks = verdict.tripwire_triggered if behavior is None else behavior["type"] != "allow"
    record.decision = "block" if blocks else "allow"
    tool = operation.enclosing(Tool)
    if blocks and record.stage == "tool_input" and tool is not None:
        tool.record.status = "denied"
    if operation.wants_content and (reason := verdict.output_info) is not None:
        record.reason = reason if isinstance(reason, str) else dumps(plain(reason))
