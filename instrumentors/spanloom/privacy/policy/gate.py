"""Decides what of a record may leave the process."""

from __future__ import annotations

import hmac
import os
import re
from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from spanloom.diagnostics import contain, warn_once
from spanloom.privacy.policy.hiding import Hiding
from spanloom.privacy.policy.policy import Policy as Policy
from spanloom.privacy.policy.treatments import (
    LIMIT_KEY,
    NOTHING,
    Counts,
    Treatment,
    Treatments,
    block_limit,
    parse_treatments,
)
from spanloom_conventions.model.records import Record
from spanloom_conventions.model.values import canonical, plain

if TYPE_CHECKING:
    from spanloom.privacy.policy.config import PrivacyConfig
    from spanloom.privacy.redact.redactor import Redactor
    from spanloom.privacy.store.writing import StoreWriter

# Made at import, so that the workers of a server that forks afterwards agree.
_PROCESS_KEY = os.urandom(32)
_MAX_KNOWN_LABELS = 4096
_LONGEST_KNOWN_LABEL = 256
# Ids with only these characters hold no credential and no address, and need no scan.
_NUMBERS_AND_UUIDS = re.compile(r"(?:[0-9a-f \n]++|-(?!-))*+").fullmatch
WITHHELD = "<WITHHELD>"


class Gate:
    def __init__(
        self,
        *,
        capture: bool = False,
        policy: PrivacyConfig | None = None,
        content_store: str | None = None,
        hash_key: str | None = None,
    ) -> None:
        if policy is not None:
            self.policy = policy
        self.hiding = Hiding()
        self.has_lasting_key = bool(hash_key)
        self.covers_foreign_spans = policy is not None and bool(policy.foreign_spans)
        self.clean_definitions: dict[tuple[Treatment, str], tuple[Any, Counts]] = {}
        key = hash_key.encode("utf-8", "replace") if hash_key else _PROCESS_KEY
        self._signer = hmac.new(key, digestmod="sha256")
        # Keeps what this gate made of a message apart from what a gate with another policy did.
        self.salt = int.from_bytes(os.urandom(8), signed=True)
        self._tenants = policy.tenants if policy else {}
        self._known_labels: set[str] = set()
        self._known_locators: set[str] = set()
        self._views: dict[Treatments, Policy] = {}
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
    def policy(self) -> PrivacyConfig:
        from spanloom.privacy.policy.config import PrivacyConfig

        return PrivacyConfig()

    def view(self, tenant: str | None, context: Mapping[str, Any]) -> Policy:
        """The policy in force for an operation that starts in `context`."""
        view = self._default
        if view.wants_content:
            for limit in (self.tenant_limit(tenant), context.get(LIMIT_KEY), block_limit.get()):
                if limit is not None:
                    view = self._view_of(view.treatments.narrowed(limit))
        return view

    def tenant_limit(self, tenant: object) -> Treatments | None:
        return self._tenants.get(str(tenant).strip().casefold()) if self._tenants and tenant else None

    def tenant_view(self, tenant: object) -> Policy:
        return self._view_of(self._default.treatments.narrowed(self.tenant_limit(tenant)))

    def narrowed(self, policy: Policy, tenant: object) -> Policy:
        """The policy, within this tenant's rules too."""
        return self._view_of(policy.treatments.narrowed(self.tenant_limit(tenant)))

    @property
    def has_tenant_rules(self) -> bool:
        return bool(self._tenants)

    def _view_of(self, treatments: Treatments) -> Policy:
        return self._views.get(treatments) or self._views.setdefault(treatments, Policy(self, treatments))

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
        return self._sign(str(value).encode("utf-8", "replace"))

    def exported_id(self, plain_id: str) -> str:
        """A conversation id, tenant or other join key as spans carry it."""
        return plain_id if self.locator(plain_id, Counts()) == plain_id else self.digest(plain_id)

    def _sign(self, data: bytes) -> str:
        signature = self._signer.copy()  # Setting up a key costs several times what signing does.
        signature.update(data)
        return signature.hexdigest()[:32]

    def digest(self, value: Any) -> str:
        """What stands for hashed content. A hashed user id is that user's pseudonym."""
        text = value if isinstance(value, str) else canonical(plain(value))
        return f"<HASH:{self.pseudonym(text)}>"

    @cached_property
    def key_id(self) -> str:
        """Tells one key from another, and says nothing of it."""
        return self._sign(b"\xffkey id")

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
            from spanloom.privacy.redact import presidio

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

    def metric_label(self, field: str, value: Any) -> Any:
        """Metrics are measured before a record is admitted, and for spans that are not sampled."""
        is_free = field in ("name", "agent_name", "data_source") or "://" in str(value)
        return self.locator(value, Counts()) if value and is_free else value

    def document_ids(self, documents: list[Any], counts: Counts) -> list[Any]:
        names = [f"{each.get('id', '')} {each.get('version', '')}" for each in documents]
        if _NUMBERS_AND_UUIDS("\n".join(names)):
            return documents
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
        from spanloom.privacy.redact.detectors import PERSONAL_TYPES

        return self._build_redactor(PERSONAL_TYPES, custom=True)

    def _build_redactor(self, personal_types: frozenset[str], custom: bool) -> Redactor:
        from spanloom.privacy.redact.redactor import Redactor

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
