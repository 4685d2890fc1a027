"""Decides what of a record may leave the process."""

from __future__ import annotations

import hmac
import json
import os
from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol

from spanloom.diagnostics import contain, warn_once
from spanloom.privacy.admission import DOCUMENT_FIELDS, DOCUMENT_METADATA, Admission, without_content
from spanloom.privacy.hiding import Hiding
from spanloom.privacy.provenance import Provenance
from spanloom.privacy.treatments import (
    LIMIT_KEY,
    NOTHING,
    Counts,
    Treatment,
    Treatments,
    block_limit,
    parse_treatments,
)
from spanloom_conventions.records import Inference, Record
from spanloom_conventions.values import plain

if TYPE_CHECKING:
    from spanloom.privacy.policy import Policy
    from spanloom.privacy.redaction import Redactor
    from spanloom.privacy.store.writing import StoreWriter

# Made at import, so that the workers of a server that forks afterwards agree.
_PROCESS_KEY = os.urandom(32)
_MAX_KNOWN_LABELS = 4096
_LONGEST_KNOWN_LABEL = 256
_HAS_STORED = "spanloom.has_stored"
WITHHELD = "<WITHHELD>"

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


class Gate:
    def __init__(
        self,
        *,
        capture: bool = False,
        policy: Policy | None = None,
        content_store: str | None = None,
        hash_key: str | None = None,
    ) -> None:
        if policy is not None:
            self.policy = policy
        self.hiding = Hiding()
        self.has_lasting_key = bool(hash_key)
        self.covers_foreign_spans = policy is not None and policy.foreign_spans
        self.clean_definitions: dict[tuple[Treatment, str], tuple[Any, Counts]] = {}
        self._key = hash_key.encode("utf-8", "replace") if hash_key else _PROCESS_KEY
        self._tenants = policy.tenants if policy else {}
        self._known_labels: set[str] = set()
        self._known_locators: set[str] = set()
        self._views: dict[Treatments, View] = {}
        treatments = policy.treatments if policy else parse_treatments({})
        self.store: StoreWriter | None = None
        if content_store:
            from spanloom.privacy.store.writing import writer_for

            self.store = writer_for(content_store)
        elif capture and policy is not None and policy.presidio is not None:
            warn_once(
                "Presidio is too slow for a request's thread and needs content_store. No content is captured."
            )
            capture = False
        self._default = self._view_of(treatments if capture or content_store else NOTHING)

    @cached_property
    def policy(self) -> Policy:
        from spanloom.privacy.policy import Policy

        return Policy()

    def view(self, tenant: str | None, context: Mapping[str, Any]) -> View:
        """The policy in force for an operation that starts in `context`."""
        view = self._default
        if view.wants_content:
            for limit in (self.tenant_limit(tenant), context.get(LIMIT_KEY), block_limit.get()):
                if limit is not None:
                    view = self._view_of(view.treatments.narrowed(limit))
        return view

    def tenant_limit(self, tenant: object) -> Treatments | None:
        return self._tenants.get(str(tenant).strip().casefold()) if self._tenants and tenant else None

    def tenant_view(self, tenant: object) -> View:
        return self._view_of(self._default.treatments.narrowed(self.tenant_limit(tenant)))

    def _view_of(self, treatments: Treatments) -> View:
        return self._views.get(treatments) or self._views.setdefault(treatments, View(self, treatments))

    def admit_scope(self, record: Record) -> None:
        """Clean the free-form metadata and tags that every span beneath will repeat."""
        fields = vars(record)
        for name in ("metadata", "tags"):
            if value := fields.pop(name, None):
                try:
                    fields[name] = self._redacting.value(plain(value), Counts())
                except Exception as error:
                    contain(error)

    def pseudonym(self, value: object) -> str:
        return hmac.digest(self._key, str(value).encode("utf-8", "replace"), "sha256")[:16].hex()

    def digest(self, value: Any) -> str:
        """What stands for hashed content. A hashed user id is that user's pseudonym."""
        text = value if isinstance(value, str) else json.dumps(plain(value), sort_keys=True)
        return f"<HASH:{self.pseudonym(text)}>"

    @cached_property
    def key_id(self) -> str:
        """Tells one key from another, and says nothing of it."""
        return hmac.digest(self._key, b"\xffkey id", "sha256")[:16].hex()

    def put(
        self, fields: dict[str, Any], trace_id: int, owner: Record, treatments: Treatments, counts: Counts
    ) -> dict[str, str]:
        """Hand admitted content to the store, and give a reference for each field."""
        from spanloom.privacy.store import layout

        assert self.store is not None
        owners: tuple[str, ...] = (layout.tenant_owner(owner.tenant),) if owner.tenant else ()
        if owner.user_id_hash:
            owners += (layout.user_owner(owner.user_id_hash),)
            if not self.has_lasting_key:
                warn_once("no hash_key is set, so `spanloom content purge --user` will not find this content")
        scrub = None
        if self.policy.presidio is not None and Treatment.REDACT in treatments:
            from spanloom.privacy import presidio

            scrub = partial(presidio.scrub, self.policy.presidio)
        references = self.store.put(fields, trace_id, owners, self.key_id, scrub)
        if fields and not references:
            counts["NOT_STORED"] += len(fields)
        return references

    def redactor(self, treatment: Treatment) -> Redactor:
        return self._keeping if treatment is Treatment.KEEP else self._redacting

    def label(self, word: Any, counts: Counts) -> Any:
        """A short text of metadata, redacted."""
        if type(word) is str and word in self._known_labels:
            return word
        return _remembering(self._known_labels, self._redacting, word, counts)

    def locator(self, name: Any, counts: Counts) -> Any:
        """An id or a URL, without credentials and email addresses."""
        if type(name) is str and name in self._known_locators:
            return name
        return _remembering(self._known_locators, self._locating, name, counts)

    def document_ids(self, documents: list[Any], counts: Counts) -> list[Any]:
        names = [f"{each.get('id', '')} {each.get('version', '')}" for each in documents]
        for position in list(self._locating.suspects(names)):
            document = documents[position]
            clean = {key: self.locator(document[key], counts) for key in ("id", "version") if key in document}
            documents = [*documents[:position], document | clean, *documents[position + 1 :]]
        return documents

    @cached_property
    def _keeping(self) -> Redactor:
        return self._build_redactor(frozenset(), custom=False)

    @cached_property
    def _locating(self) -> Redactor:
        return self._build_redactor(frozenset(("EMAIL",)), custom=False)

    @cached_property
    def _redacting(self) -> Redactor:
        from spanloom.privacy.detectors import PERSONAL_TYPES

        return self._build_redactor(PERSONAL_TYPES, custom=True)

    def _build_redactor(self, personal_types: frozenset[str], custom: bool) -> Redactor:
        from spanloom.privacy.redaction import Redactor

        return Redactor(self.policy, personal_types - self.policy.allow, custom)


def _remembering(known: set[str], redactor: Redactor, value: Any, counts: Counts) -> Any:
    try:
        clean = redactor.value(value, counts)
    except Exception as error:
        contain(error)
        return WITHHELD
    if clean is value and type(value) is str and len(value) <= _LONGEST_KNOWN_LABEL:
        if len(known) >= _MAX_KNOWN_LABELS:
            known.clear()
        known.add(value)
    return clean


class View:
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
        if guarded.isdisjoint(fields):
            return
        counts = self._admit_content(record, origin) if self.wants_content else Counts()
        gate, known = self.gate, self.gate._known_labels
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
            elif isinstance(value, list | tuple):
                fields[name] = [gate.label(word, counts) for word in value]
            elif type(value) is not str or value not in known:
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
        admission = Admission(self.gate, treatments, record, seen)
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
        # Even with no content: a turn may have learnt its user only after some was stored.
        if content or origin.memo.get(_HAS_STORED):
            origin.memo[_HAS_STORED] = True
            references = self.gate.put(content, origin.trace_id, owner, self.treatments, counts)
            record.content_refs = references or None
