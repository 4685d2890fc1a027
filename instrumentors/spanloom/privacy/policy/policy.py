"""Takes one finished record through the gate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from spanloom.privacy.policy.documents import DOCUMENT_FIELDS, DOCUMENT_METADATA, without_content
from spanloom.privacy.policy.provenance import Provenance
from spanloom.privacy.policy.record_filter import RecordFilter
from spanloom.privacy.policy.treatments import (
    NOTHING,
    Counts,
    Treatments,
)
from spanloom_conventions.model.records import Inference, Record, Run

if TYPE_CHECKING:
    from spanloom.privacy.policy.gate import Gate

_HAS_STORED = "spanloom.has_stored"

# Metadata that a model or an end user may have written.
_WORDS = frozenset((
    "name", "tool_calls_requested", "filter_keys", "graph_path", "agent_name", "label", "decision",
    "stop_reason", "outcome", "description",
))  # fmt: skip
# Metadata that names something. It may be a URL with a password, but its digits are not personal data.
_LOCATORS = frozenset((
    "data_source", "index_snapshot", "idempotency_key", "embedding_model", "prompt_name", "prompt_version",
))  # fmt: skip


class _Scope(Protocol):
    @property
    def shared(self) -> Record: ...


class Origin(Protocol):
    """The operation that a record describes."""

    @property
    def trace_id(self) -> int: ...

    @property
    def scope(self) -> _Scope: ...

    @property
    def memo(self) -> dict[str, Any]: ...


class _Guarded(dict[type[Record], frozenset[str]]):
    """The fields of each record type that need a look when content is off."""

    def __missing__(self, kind: type[Record]) -> frozenset[str]:
        fields = self[kind] = kind.content_fields.union(DOCUMENT_FIELDS, _WORDS, _LOCATORS)
        return fields


_GUARDED = _Guarded()


class Policy:
    """The gate with one set of treatments."""

    def __init__(self, gate: Gate, treatments: Treatments) -> None:
        self.gate = gate
        self.treatments = treatments
        self.wants_content = treatments != NOTHING
        self._hidden_parameters = gate.hiding.parameters

    def admit(self, record: Record, origin: Origin) -> None:
        """Remove from a finished record, in place, all that may not leave."""
        fields = vars(record)
        if self._hidden_parameters and isinstance(record, Inference):
            for name in self._hidden_parameters:
                fields.pop(name, None)
        guarded = _GUARDED[type(record)]
        # Some clients take an endpoint's URL as the model.
        if "://" in (fields.get("request_model") or ""):
            for name in fields.keys() & ("request_model", "response_model"):
                fields[name] = self.gate.locator(fields[name], Counts())
        if guarded.isdisjoint(fields):
            return
        counts = self._admit_content(record, origin) if self.wants_content else Counts()
        gate = self.gate
        for name in guarded.intersection(fields):
            value = fields[name]
            if name in record.content_fields:
                if not self.wants_content:
                    del fields[name]
            elif not value:
                continue
            elif name in DOCUMENT_FIELDS:
                if not (self.wants_content or all(map(DOCUMENT_METADATA.issuperset, value))):
                    value = without_content(value)
                fields[name] = gate.document_ids(value, counts)
            elif name in _LOCATORS:
                fields[name] = gate.locator(value, counts)
            elif isinstance(value, (list, tuple)):
                fields[name] = [gate.label(word, counts) for word in value]
            else:
                fields[name] = gate.label(value, counts)
        if gate.store is not None:
            self._move_to_store(record, origin, counts)
        if counts:
            record.redactions = {kind.lower(): count for kind, count in counts.items()}

    def _admit_content(self, record: Record, origin: Origin) -> Counts:
        # The tenant may have been named since the operation started.
        treatments = self.treatments.narrowed(self.gate.tenant_limit(origin.scope.shared.tenant))
        memo = origin.memo
        seen = memo.get(__name__) or memo.setdefault(__name__, Provenance())
        admission = RecordFilter(self.gate, treatments, record, seen)
        admission.run()
        return admission.counts

    def _move_to_store(self, record: Record, origin: Origin, counts: Counts) -> None:
        fields = vars(record)
        content = {name: fields.pop(name) for name in list(fields) if name in record.content_fields}
        for name in DOCUMENT_FIELDS:
            if (documents := fields.get(name)) and (bare := without_content(documents)) != documents:
                content[name], fields[name] = documents, bare
        shared = origin.scope.shared
        owner = Record(
            tenant=record.tenant or shared.tenant, user_id_hash=record.user_id_hash or shared.user_id_hash
        )
        # Even with no content: a turn may have learnt its user only after some was stored, perhaps by
        # another instrumentation's span.
        if content or isinstance(record, Run) or origin.memo.get(_HAS_STORED):
            origin.memo[_HAS_STORED] = True
            references = self.gate.put(content, origin.trace_id, owner, self.treatments, counts)
            record.content_refs = references or None
