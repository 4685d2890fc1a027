"""What the outermost span says about the whole turn."""

from __future__ import annotations

import hashlib
from threading import RLock
from typing import Any

import msgspec

from spanloom.runtime import flags
from spanloom.runtime.failures import PAUSED
from spanloom.runtime.identity import Identity
from spanloom.runtime.merging import is_duplicate
from spanloom.runtime.operation import Operation
from spanloom_conventions.model.records import Embeddings, Guardrail, Inference, ModelCall, Run, Tool

BLOCK = "block"
_MAX_REMEMBERED = 1000  # tool calls, or names of things used, in one turn
# A record with none of these has no incident, though it may have a flag.
_INCIDENT_FIELDS = frozenset(("keep_reasons", "error_type", "fallback_used", "decision", "step_limit_hit"))
# MLflow takes a trace's usage from its root alone, so the cached tokens are added up too.
_LEFT_OUT_IF_ZERO = ("cache_read_tokens", "cache_write_tokens")
_SUMMED = ("input_tokens", "output_tokens", "cost_usd", *_LEFT_OUT_IF_ZERO)


class Totals(msgspec.Struct):
    # Re-entrant, because the garbage collector can end an abandoned stream in the middle of `add`.
    _lock: RLock = msgspec.field(default_factory=RLock)
    counts: dict[str, Any] = {}
    reasons: set[str] = set()
    used: set[str] = set()  # models, prompts and tools
    calls: dict[tuple[str | None, str], object] = {}  # by tool and arguments: the first such call
    identities: set[Identity] = set()  # of the operations that named their own
    cost_partial: bool = False
    awaited: dict[str | None, bool] = {}  # by background response: whether its usage is still due
    paused: bool = False  # the last agent or workflow directly beneath the root is waiting for a person
    first_token: int | None = None  # nanoseconds since the epoch
    first_token_stated: bool = False

    def add(self, operation: Operation[Any]) -> None:
        record = operation.record
        with self._lock:
            if isinstance(record, ModelCall):
                if not is_duplicate(operation):
                    self._add_model_call(operation, record)
            elif isinstance(record, Tool):
                if not is_duplicate(operation):
                    self._add_tool_call(operation, record)
            elif isinstance(record, Run) and operation.parent is operation.root:
                self.paused = record.ended_early == PAUSED
            self.reasons.update(incidents(record))

    def _add_tool_call(self, operation: Operation[Any], record: Tool) -> None:
        self.counts["tool_calls"] = self.counts.get("tool_calls", 0) + 1
        if record.declared is not False:
            self._note_use(f"tool {record.name}")
        outer = operation.parent and operation.parent.record
        is_second_span = isinstance(outer, Tool) and outer.name == record.name
        if record.arguments_hash and flags.can_be_repeat(record) and not is_second_span:
            # The attempts of one operation share its id, and are not repeats.
            key, call = (record.name, record.arguments_hash), record.operation_id or object()
            if self.calls.get(key, call) != call:
                self.reasons.add(flags.REPEATED_CALL)
            elif len(self.calls) < _MAX_REMEMBERED:
                self.calls[key] = call

    def _note_use(self, name: str) -> None:
        if len(self.used) < _MAX_REMEMBERED:
            self.used.add(name)

    def _add_model_call(self, operation: Operation[Any], record: ModelCall) -> None:
        counts = self.counts
        for name in _SUMMED:
            if (amount := getattr(record, name, None)) or (
                amount is not None and name not in _LEFT_OUT_IF_ZERO
            ):
                counts[name] = counts.get(name, 0) + amount
        if record.background and record.input_tokens is None and record.cost_partial:
            self.awaited.setdefault(record.response_id, True)  # A framework's span may end after the fetch.
        elif record.cost_partial:
            self.cost_partial = True
        if record.fetched:  # The call was counted when it was made.
            if record.input_tokens is not None:
                self.awaited[record.response_id] = False
            return
        self._note_use(f"model {record.request_model} {getattr(record, 'prompt_version', None)}")
        if isinstance(record, Inference):
            counts["llm_calls"] = counts.get("llm_calls", 0) + 1
            wait = record.time_to_first_chunk
            if wait is not None and not (
                self.first_token_stated or record.tool_calls_requested or operation.enclosing(Tool)
            ):
                self.first_token = operation.started + int(wait * 1e9)

    def sole_identity(self) -> Identity:
        """The user, tenant and conversation that the turn's operations named, if they agree."""
        named = [set(values) - {None} for values in zip(*list(self.identities), strict=True)]
        return Identity(*(values.pop() if len(values) == 1 else None for values in named))

    def write_to(self, record: Run, started: int) -> None:
        with self._lock:
            vars(record).update(self.counts)
            used = sorted(self.used)
        if used and record.config_hash is None:
            record.config_hash = hashlib.sha256(ascii(used).encode()).hexdigest()[:12]
        if record.cost_usd is not None:
            record.cost_usd = round(record.cost_usd * 1e12) / 1e12
        if self.cost_partial or any(list(self.awaited.values())):
            record.cost_partial = True
        if self.first_token is not None:
            record.ttft_ms = (self.first_token - started) / 1e6
        if "step_limit" in self.reasons:
            record.step_limit_hit = True


def existing_totals(operation: Operation[Any]) -> Totals | None:
    return operation.memo.get(__name__)


def totals_of(operation: Operation[Any]) -> Totals:
    # setdefault is atomic, so parallel branches agree on one.
    totals: Totals = operation.memo.get(__name__) or operation.memo.setdefault(__name__, Totals())
    return totals


def tenants_of(operation: Operation[Any]) -> list[str]:
    """Whose rules hold for an operation. Work with no tenant may quote that of any tenant in its turn."""
    totals = None if operation.scope.identity.tenant else existing_totals(operation)
    named = (operation.record, operation.scope.identity, *list(totals.identities if totals else ()))
    return [each.tenant for each in named if each.tenant]


def is_unpriced(operation: Operation[ModelCall]) -> bool:
    """Whether a call without a cost was billed all the same."""
    record = operation.record
    if is_duplicate(operation):
        return False
    if record.input_tokens or record.output_tokens:
        return True
    if record.fetched:
        return False
    if record.error_type:
        return record.response_id is not None
    return bool(record.server_address or record.billed_units) or (
        isinstance(record, (Embeddings, Inference)) and bool(record.response_id)
    )


def incidents(record: Any) -> list[str]:
    """The reasons to keep a trace that one record gives."""
    reasons = [flag] if (flag := flags.flag_of(record)) else []
    if _INCIDENT_FIELDS.isdisjoint(record.__dict__):
        return reasons
    reasons += record.keep_reasons or ()
    # A failed attempt that was retried is not an incident; its operation fails too if they all do.
    if record.error_type and record.attempt is None:
        reasons.append("error")
    if record.fallback_used:
        reasons.append("fallback")
    if isinstance(record, Guardrail) and record.decision == BLOCK:
        reasons.append("guardrail_block")
    elif isinstance(record, Run) and record.step_limit_hit:
        reasons.append("step_limit")
    return reasons


def outcome(record: Run, reasons: set[str], paused: bool) -> str:
    if record.step_limit_hit:
        return "step_limit"
    if "guardrail_block" in reasons:
        return "blocked"
    if record.error_type:
        return "error"
    return record.ended_early or (PAUSED if paused else "success")
