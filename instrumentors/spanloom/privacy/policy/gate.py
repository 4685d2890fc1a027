"""Decides which policy is in force, and takes out of each record what may not leave the process."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, Protocol

from spanloom.diagnostics import warn_once
from spanloom.privacy.policy.config import PrivacyConfig
from spanloom.privacy.policy.documents import DOCUMENT_METADATA, without_content
from spanloom.privacy.policy.policy import LIMIT_KEY, NOTHING, Policy, Treatment, block_limit
from spanloom.privacy.policy.provenance import Provenance
from spanloom.privacy.policy.record_filter import RecordFilter
from spanloom.privacy.policy.scrubber import WITHHELD as WITHHELD
from spanloom.privacy.policy.scrubber import Scrubber
from spanloom.privacy.redact.rules import Counts
from spanloom_conventions.model.records import Evaluation, Inference, Record, Run

if TYPE_CHECKING:
    from spanloom.privacy.store.writing import StoreWriter

_HAS_STORED = "spanloom.has_stored"


class Origin(Protocol):
    """The operation that a record describes."""

    @property
    def trace_id(self) -> int: ...

    @property
    def scope(self) -> Any: ...  # its plain identity, which the tenants' rules go by

    @property
    def identities(self) -> Iterable[Any]: ...

    @property
    def memo(self) -> dict[str, Any]: ...


class Gate(Scrubber):
    def __init__(
        self,
        *,
        capture: bool = False,
        policy: PrivacyConfig | None = None,
        content_store: str | None = None,
        hash_key: str | None = None,
    ) -> None:
        super().__init__(policy or PrivacyConfig(), hash_key)
        self.has_tenant_rules = bool(self.config.tenants)
        self.store: StoreWriter | None = None
        if content_store:
            from spanloom.privacy.store.writing import writer_for

            self.store = writer_for(content_store)
        elif capture and self.config.presidio is not None:
            warn_once(
                "Presidio is too slow for a request's thread and needs content_store. No content is captured."
            )
            capture = False
        self._default = self.config.policy if capture or content_store else NOTHING

    def policy_for(self, tenant: object, context: Mapping[str, Any]) -> Policy:
        """The policy in force for an operation that starts in `context`. `tenant` is the plain name."""
        policy = self._default
        if policy is not NOTHING:
            for limit in (self.tenant_limit(tenant), context.get(LIMIT_KEY), block_limit.get()):
                policy = policy.narrowed(limit)
        return policy

    def tenant_limit(self, tenant: object) -> Policy | None:
        if not (self.has_tenant_rules and tenant):
            return None
        return self.config.tenants.get(str(tenant).strip().casefold())

    def for_any_tenant(self, policy: Policy) -> Policy:
        """The policy for a text that could be any tenant's."""
        return reduce(Policy.narrowed, self.config.tenants.values(), policy)

    def for_start(self, record: Record) -> Record:
        """The record, or a cleaned copy if its span's name and first attributes would give a secret away."""
        changed = self.changed_metadata(record, record.start_fields, Counts())
        return type(record)(**vars(record) | changed) if changed else record

    def admit_scope(self, shared: Record) -> None:
        """Clean, in place, the fields that every span beneath will repeat."""
        vars(shared).update(self.changed_metadata(shared, shared.inherited_fields, Counts()))

    def admit(self, record: Record, policy: Policy, origin: Origin) -> None:
        """Remove from a finished record, in place, all that may not leave."""
        fields = vars(record)
        if self.hiding.parameters and isinstance(record, Inference):
            for name in self.hiding.parameters:
                fields.pop(name, None)
        if wants_content := policy.wants_content:
            if isinstance(record, Evaluation) and not origin.scope.identity.tenant:
                policy = self.for_any_tenant(policy)  # Its explanation may quote the turn that it judges.
            seen = origin.memo.get(__name__) or origin.memo.setdefault(__name__, Provenance())
            content_filter = RecordFilter(self, policy, record, seen)
            content_filter.run()
            counts = content_filter.counts
        else:
            counts = Counts()
            for name in record.content_fields.intersection(fields):
                del fields[name]
        for name in record.document_fields:
            if documents := fields.get(name):
                if not (wants_content or all(map(DOCUMENT_METADATA.issuperset, documents))):
                    documents = without_content(documents)
                fields[name] = self.document_ids(documents, counts)
        fields.update(self.changed_metadata(record, fields, counts))
        if self.store is not None:
            self._move_to_store(record, policy, origin, counts)
        if counts:
            record.redactions = {kind.lower(): count for kind, count in counts.items()}

    def _move_to_store(self, record: Record, policy: Policy, origin: Origin, counts: Counts) -> None:
        fields = vars(record)
        content = {name: fields.pop(name) for name in list(fields) if name in record.content_fields}
        for name in record.document_fields:
            if (documents := fields.get(name)) and (bare := without_content(documents)) != documents:
                content[name], fields[name] = documents, bare
        # Even with no content: a turn may have learnt its user only after some was stored, perhaps by
        # another instrumentation's span. And a score may name a reply.
        if content or isinstance(record, (Run, Inference)) or origin.memo.get(_HAS_STORED):
            origin.memo[_HAS_STORED] = True
            others = [
                Record(
                    user_id_hash=each.user_id and self.pseudonym(each.user_id),
                    tenant=each.tenant,
                    conversation_id=each.conversation_id,
                )
                for each in origin.identities
            ]
            record.content_refs = self.put(content, origin.trace_id, record, policy, counts, *others) or None

    def put(
        self,
        fields: dict[str, Any],
        trace_id: int,
        owner: Record,
        policy: Policy,
        counts: Counts,
        *others: Record,
    ) -> dict[str, str]:
        """Hand admitted content to the store, and give a reference for each field.

        Erasing the user, tenant or conversation of any of these records erases the content.
        """
        from spanloom.privacy.store import layout

        assert self.store is not None
        named = (owner, *others)
        owners = layout.owners(
            users=[str(each.user_id_hash) for each in named if each.user_id_hash],
            tenants=[str(each.tenant) for each in named if each.tenant],
            sessions=[self.exported_id(str(each.conversation_id)) for each in named if each.conversation_id],
            judged_trace=getattr(owner, "judged_trace_id", None),
            judged_response=owner.response_id if isinstance(owner, Evaluation) else None,
        )
        scrub = None
        if self.config.presidio is not None and Treatment.REDACT in policy:
            from spanloom.privacy.redact import presidio

            scrub = partial(presidio.scrub, self.config.presidio)
        response_id = owner.response_id if isinstance(owner, Inference) else None
        references = self.store.put(fields, trace_id, owners, self.key_id, scrub, response_id)
        if fields and not references:
            counts["NOT_STORED"] += len(fields)
        return references
