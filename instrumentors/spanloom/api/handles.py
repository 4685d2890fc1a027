"""What the application holds while an operation runs, to say more about it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from time import time_ns
from typing import Any, ClassVar, Literal, Self, TypedDict, Unpack

from spanloom.api.references import reference_to
from spanloom.diagnostics import guarded
from spanloom.kinds import rerank, retrieval, run
from spanloom.kinds.fingerprints import fingerprint
from spanloom.kinds.tool import read_arguments, read_result
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.totals import totals_of
from spanloom_conventions.model import records
from spanloom_conventions.model.values import plain


class Facts(TypedDict, total=False):
    input: object
    output: object
    fallback_used: bool | None


class TurnFacts(Facts, total=False):
    turn_index: int | None
    role: str | None
    env: str | None
    deployment_ring: str | None
    experiment_id: str | None
    experiment_variant: str | None
    agent_version: str | None
    config: object
    config_hash: str | None
    outcome: str | None
    step_limit_hit: bool | None
    graph_path: Sequence[str] | None
    checkpoint_id: str | None
    stop_reason: str | None


class ToolFacts(Facts, total=False):
    call_id: str | None
    side_effect: Literal["none", "read", "write"] | None
    tier: str | int | None
    status: str | None
    args_valid: bool | None
    authorization: Literal["allowed", "denied"] | None
    approval_required: bool | None
    approval_status: Literal["pending", "approved", "rejected"] | None
    approver: object
    idempotency_key: str | None


class RetrievalFacts(Facts, total=False):
    query: str | None
    top_k: int | None
    documents: object
    filters: object
    index_snapshot: str | None
    embedding_model: str | None
    count_before_acl: int | None
    count_after_acl: int | None


class RerankFacts(Facts, total=False):
    query: str | None
    top_n: int | None
    min_score: float | None
    input_documents: object
    documents: object


class GuardrailFacts(Facts, total=False):
    stage: str | None
    version: str | None
    decision: str | None
    score: float | None
    reason: str | None


_RENAMED = {
    "role": "user_role",
    "approver": "approver_hash",
    "config": "config_hash",
}
_SEARCH_READERS: dict[tuple[type, str], Callable[[Operation[Any], Any], None]] = {
    (records.Retrieval, "filters"): retrieval.read_filters,
    (records.Retrieval, "documents"): retrieval.read_result,
    (records.Rerank, "input_documents"): rerank.read_request,
    (records.Rerank, "documents"): rerank.read_result,
}
_SCALARS: dict[str, Any] = {"str | None": str, "int | None": int, "float | None": float, "bool | None": bool}


def _write_fact(operation: Operation[Any], fact: str, value: Any) -> None:
    """Convert one fact to its field's name and type, and put it on the record."""
    record, field = operation.record, _RENAMED.get(fact, fact)
    if field in ("input", "output") and isinstance(record, records.Tool):
        (read_arguments if field == "input" else read_result)(operation, value)
        return
    if (read := _SEARCH_READERS.get((type(record), fact))) is not None:
        read(operation, value)
        return
    if field in record.content_fields and not operation.wants_content:
        return
    if field in ("input", "output"):
        (run.read_question if field == "input" else run.read_answer)(record, value)
        return
    annotation = record.annotations[field]
    if fact == "approver":
        value = operation.runtime.pseudonym(value)
    elif fact == "config":
        value = fingerprint(value)
    elif annotation in _SCALARS:
        value = _SCALARS[annotation](plain(value))
    elif annotation.startswith("Sequence"):
        value = [value] if isinstance(value, str) else [str(item) for item in value]
    else:
        value = plain(value)
    setattr(record, field, value)


class Handle:
    """With tracing suppressed or absent, a handle does nothing and its ids are None."""

    kind: ClassVar[type[records.Record]] = records.Record
    facts: ClassVar[Any] = Facts

    def __init__(self, operation: Operation[Any] | None) -> None:
        self._operation = operation

    @classmethod
    def current(cls) -> Self:
        operation = current_operation()
        if operation is not None and not isinstance(operation.record, cls.kind):
            operation = operation.enclosing(cls.kind)
        return cls(operation)

    @property
    def ref(self) -> str | None:
        """For `continue_from`, `follows` and `score`. Safe to store, or to hand to a client."""
        return None if self._operation is None else reference_to(self._operation.span)

    @property
    def trace_id(self) -> str | None:
        return None if (ref := self.ref) is None else ref[3:35]

    def keep(self, reason: str = "must_keep") -> None:
        """Ask samplers to keep this trace."""
        if self._operation is not None:
            totals_of(self._operation).reasons.add(str(reason))

    @classmethod
    def check(cls, facts: Mapping[str, object]) -> None:
        known = cls.facts.__optional_keys__
        if not known.issuperset(facts):
            raise TypeError(
                f"unknown {', '.join(sorted(set(facts) - known))}; use {', '.join(sorted(known))}"
            )

    def state(self, facts: Mapping[str, object]) -> None:
        operation = self._operation
        if operation is not None and operation.observed and not operation.ended:
            for fact, value in facts.items():
                if value is not None:
                    guarded(_write_fact, operation, fact, value)

    def _set(self, facts: Mapping[str, object]) -> None:
        self.check(facts)
        self.state(facts)


class StepHandle(Handle):
    def set(self, **facts: Unpack[Facts]) -> None:
        self._set(facts)


class TurnHandle(Handle):
    kind, facts = records.Run, TurnFacts

    @classmethod
    def current(cls) -> Self:
        operation = current_operation()
        return cls(operation.root if operation and isinstance(operation.root.record, cls.kind) else None)

    def set(self, **facts: Unpack[TurnFacts]) -> None:
        self._set(facts)

    def first_token(self) -> None:
        """Say that the user sees the first word now, if that is later than the model gave it."""
        if self._operation is not None and not (totals := totals_of(self._operation)).first_token_stated:
            totals.first_token, totals.first_token_stated = time_ns(), True


class ToolHandle(Handle):
    kind, facts = records.Tool, ToolFacts

    def set(self, **facts: Unpack[ToolFacts]) -> None:
        self._set(facts)


class RetrievalHandle(Handle):
    kind, facts = records.Retrieval, RetrievalFacts

    def set(self, **facts: Unpack[RetrievalFacts]) -> None:
        self._set(facts)


class RerankHandle(Handle):
    kind, facts = records.Rerank, RerankFacts

    def set(self, **facts: Unpack[RerankFacts]) -> None:
        self._set(facts)


class GuardrailHandle(Handle):
    kind, facts = records.Guardrail, GuardrailFacts

    def set(self, **facts: Unpack[GuardrailFacts]) -> None:
        self._set(facts)


def current_turn() -> TurnHandle:
    """The outermost agent or workflow, also when a framework started it."""
    return TurnHandle.current()


def current_tool() -> ToolHandle:
    return ToolHandle.current()


def current_retrieval() -> RetrievalHandle:
    return RetrievalHandle.current()


def current_guardrail() -> GuardrailHandle:
    return GuardrailHandle.current()
