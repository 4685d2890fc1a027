"""Adds to a finished record what no library reports: cost, configured facts, and facts from its children."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from spanloom.config.sections import Sampling
from spanloom.config.settings import Settings
from spanloom.runtime import call_ids, failures, fates, prompt_versions
from spanloom.runtime.cost import Pricer
from spanloom.runtime.merging import is_duplicate
from spanloom.runtime.operation import Operation
from spanloom.runtime.totals import existing_totals, incidents, is_unpriced, outcome, totals_of
from spanloom_conventions.model import records
from spanloom_conventions.model.fields import Tier
from spanloom_conventions.model.providers import provider_named

_DEPLOYMENT_FIELDS = ("env", "deployment_ring", "experiment_id", "experiment_variant", "agent_version")
_TOOL_STATUS = {
    failures.PAUSED: "pending_approval",
    failures.CANCELLED: "cancelled",
    failures.ABANDONED: "cancelled",
}


class Enricher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pricer = Pricer(settings.sections.get("prices"))
        self._tools = settings.sections.get("tools", {})
        self._indexes = settings.sections.get("indexes", {})
        self._sampling: Sampling = settings.sections.get("sampling") or Sampling()
        self._slow_nanoseconds = self._sampling.slow_seconds * 1e9
        self._deployment = {name: value for name in _DEPLOYMENT_FIELDS if (value := getattr(settings, name))}
        self._by_type: dict[type, Callable[[Any], None]] = {
            records.Agent: _name_provider,
            records.Inference: self._inference,
            records.Embeddings: self._model_call,
            records.Rerank: self._model_call,
            records.Retrieval: self._retrieval,
            records.Tool: self._tool,
            records.Sql: self._sql,
        }

    def enrich(self, operation: Operation[Any], end_time: int) -> None:
        if (specific := self._by_type.get(type(operation.record))) is not None:
            specific(operation)
        if operation.parent is None:
            self._root(operation, end_time)
        elif operation.recording:
            totals_of(operation).add(operation)

    def _model_call(self, operation: Operation[records.ModelCall]) -> None:
        self._pricer.price(operation.record)
        if operation.record.cost_usd is None and is_unpriced(operation):
            operation.record.cost_partial = True

    def _inference(self, operation: Operation[records.Inference]) -> None:
        record = operation.record
        if operation.scope.for_models:
            record.__dict__ = operation.scope.for_models | record.present()
        prompt_versions.finish(operation)
        self._model_call(operation)

    def _retrieval(self, operation: Operation[records.Retrieval]) -> None:
        record = operation.record
        configured = self._indexes.get(record.data_source) or self._settings.index_snapshot
        record.index_snapshot = record.index_snapshot or configured

    def _sql(self, operation: Operation[records.Sql]) -> None:
        if self._settings.schema_version:
            operation.record.schema_version = self._settings.schema_version

    def _tool(self, operation: Operation[records.Tool]) -> None:
        record = operation.record
        if (traits := self._tools.get(record.name)) is not None:
            record.side_effect = record.side_effect or traits.side_effect
            record.tier = record.tier or (None if traits.tier is None else str(traits.tier))
            if record.approval_required is None:
                record.approval_required = traits.approval_required
        if record.agent_name is None and (agent := operation.enclosing(records.Agent)) is not None:
            record.agent_name = agent.record.name
        if record.ended_early == failures.PAUSED:
            record.approval_required, record.approval_status = True, "pending"
        record.status = record.status or _tool_status(record)

    def _root(self, operation: Operation[Any], end_time: int) -> None:
        record = operation.record
        if self._deployment:
            record.__dict__ = self._deployment | record.present()
        totals = existing_totals(operation)
        is_run = isinstance(record, records.Run)
        if is_run and totals is not None:
            totals.write_to(record, operation.started)
        reasons = incidents(record)
        if totals is not None:
            reasons.extend(totals.reasons)
        if is_run and record.outcome is None:
            record.outcome = outcome(record, set(reasons), totals is not None and totals.paused)
        if end_time - operation.started > self._slow_nanoseconds:
            reasons.append("slow")
        cost = getattr(record, "cost_usd", None) if totals is None else totals.counts.get("cost_usd")
        if cost is not None and cost > self._sampling.costly_usd:
            reasons.append("costly")
        if (ring := record.deployment_ring) and ring.lower() == "canary":
            reasons.append("canary")
        if reasons:
            record.keep_reasons = sorted(set(reasons))


def tell_the_turn(operation: Operation[Any]) -> None:
    """Pass on what operations that are still running need at once, since the rest of finishing may wait."""
    record, kind = operation.record, type(operation.record)
    if kind is records.Inference:
        call_ids.remember(operation)
        _tell_agents(operation)
    fates.finish(operation)
    if operation.parent is None:
        return
    if operation.recording:
        totals_of(operation)
    if kind is records.Inference or kind is records.Tool:
        if not is_duplicate(operation) and (run := operation.enclosing(records.Run)) is not None:
            field = "own_tool_calls" if kind is records.Tool else "own_llm_calls"
            setattr(run.record, field, (getattr(run.record, field) or 0) + 1)
    elif kind is records.Embeddings:
        if (retrieval := operation.enclosing(records.Retrieval)) is not None:
            retrieval.record.embedding_model = retrieval.record.embedding_model or record.request_model
    elif kind is records.Retrieval or kind is records.Sql:
        _mark_tools(operation.parent, Tier.SQL_RESULTS if kind is records.Sql else Tier.RETRIEVED_CONTENT)


def _tell_agents(call: Operation[records.Inference]) -> None:
    """GenAI requires a provider on an agent. It takes that of the first model call beneath it."""
    agent = call.enclosing(records.Agent) if call.record.provider else None
    while agent is not None and agent.record.provider is None:
        agent.record.provider = call.record.provider
        agent = agent.enclosing(records.Agent)


def _name_provider(agent: Operation[records.Agent]) -> None:
    """An agent that called no model gives its framework's name, which GenAI allows as a custom value."""
    if agent.record.provider is None:
        agent.record.provider = provider_named(agent.runtime.name.partition(".")[2] or "unknown")


def _mark_tools(operation: Operation[Any] | None, tier: Tier) -> None:
    """A tool's result may quote the rows or documents that it fetched."""
    while operation is not None:
        if isinstance(record := operation.record, records.Tool):
            record.result_tiers = (record.result_tiers or frozenset()) | {tier}
        operation = operation.parent


def _tool_status(record: records.Tool) -> str:
    if record.authorization == "denied" or record.approval_status == "rejected":
        return "denied"
    if record.error_type:
        return "error"
    if record.approval_status == "pending":
        return "pending_approval"
    return _TOOL_STATUS.get(record.ended_early or "", "ok")
