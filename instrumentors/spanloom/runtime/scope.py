"""The facts that an operation hands down to everything beneath it."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from opentelemetry.context import Context

from spanloom.privacy.policy.gate import Gate
from spanloom.runtime.identity import NOBODY, Identity
from spanloom_conventions.model.records import Record
from spanloom_conventions.model.values import parsed, plain
from spanloom_conventions.tables.openinference import CONTEXT_KEYS
from spanloom_conventions.tables.rows import Attributes
from spanloom_conventions.write.writer import Writer

INHERITED_FIELDS = Record.inherited_fields
_LABEL_FIELDS = sorted(INHERITED_FIELDS.difference(Identity._fields))
# The context keys that OpenInference's `using_session` and its like set.
AMBIENT_KEYS = frozenset(CONTEXT_KEYS)
_MAX_SHARED_BYTES = 8192


class Source(Enum):
    """Who named a record's identity, which decides what happens if it differs from the inherited one."""

    API = auto()  # It wins.
    FRAMEWORK = auto()  # Its user and tenant win. A sub-agent's own thread stays in the turn's conversation.
    REQUEST = auto()  # Only its tenant wins. Providers are often sent a hash of the user's id.


class Scope:
    """Immutable, and shared by the operations that it applies to."""

    __slots__ = ("_written", "ambient", "for_models", "identity", "shared")

    def __init__(
        self, identity: Identity, shared: Record, for_models: dict[str, Any], ambient: dict[str, Any]
    ) -> None:
        self.identity = identity
        self.shared = shared  # what every span repeats, after the privacy gate
        self.for_models = for_models  # defaults for each Inference record
        self.ambient = ambient  # the OpenInference context values that are already included
        self._written: tuple[Writer, Attributes] | None = None

    def attributes(self, writer: Writer) -> Attributes:
        written = self._written
        if written is None or written[0] is not writer:
            limits = writer.limits._replace(content_bytes=_MAX_SHARED_BYTES)
            written = self._written = writer, writer.write(self.shared, limits)
        return written[1]

    def with_model_fields(self, fields: dict[str, Any]) -> Scope:
        return Scope(self.identity, self.shared, self.for_models | fields, self.ambient)

    def enter(self, record: Record, context: Context, gate: Gate, source: Source) -> Scope:
        """The scope of a new operation. The record's inherited fields move here."""
        own = Record(**_take_inherited(vars(record)))
        ambient = {key: context[key] for key in AMBIENT_KEYS.intersection(context)}
        for_models = _read_ambient({k: v for k, v in ambient.items() if self.ambient.get(k) != v})
        stated = Record(**_take_inherited(for_models))
        if source is Source.API:
            stated, own = Record(**(stated.present() | own.present())), Record()

        overriding = Identity.of(stated).filled_from(self._overriding(Identity.of(own), source))
        conflicts = overriding.conflicts(self.identity)
        outer = self
        if conflicts.tenant or conflicts.user_id:
            # Someone else's work inherits no label, except a tenant that it does not contradict.
            outer = EMPTY_SCOPE
            overriding = overriding.filled_from(Identity(tenant=self.identity.tenant))
        identity = overriding.filled_from(outer.identity).filled_from(Identity.of(own))
        labels = outer._added_labels(own) | {
            name: getattr(stated, name) for name in _LABEL_FIELDS if getattr(stated, name)
        }
        if identity == self.identity and not labels and not for_models:
            return self
        shared = _admitted(identity, labels, gate)
        for name in _LABEL_FIELDS:
            if name not in labels and (inherited := getattr(outer.shared, name)):
                setattr(shared, name, inherited)
        return Scope(identity, shared, self.for_models | for_models, ambient)

    def _overriding(self, own: Identity, source: Source) -> Identity:
        return Identity(user_id=own.user_id if source is Source.FRAMEWORK else None, tenant=own.tenant)

    def _added_labels(self, own: Record) -> dict[str, Any]:
        """A framework's tags and metadata add to the inherited ones."""
        tags, metadata = self.shared.tags or (), self.shared.metadata or {}
        labels: dict[str, Any] = {}
        if own.tags and not set(own.tags).issubset(tags):
            labels["tags"] = list(dict.fromkeys([*tags, *own.tags]))
        if own.metadata and not own.metadata.keys() <= metadata.keys():
            labels["metadata"] = own.metadata | metadata
        return labels


def _take_inherited(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name in INHERITED_FIELDS if (value := fields.pop(name, None))}


def _admitted(identity: Identity, labels: dict[str, Any], gate: Gate) -> Record:
    shared = Record(conversation_id=identity.conversation_id, tenant=identity.tenant, **labels)
    if identity.user_id:
        shared.user_id_hash = gate.pseudonym(identity.user_id)
    gate.admit_scope(shared)
    return shared


def _read_ambient(values: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in values.items():
        name = CONTEXT_KEYS[key]
        if not value:
            continue
        if name == "tags":
            fields[name] = [str(tag) for tag in value]
        elif name in ("metadata", "prompt_variables"):
            data = plain(parsed(value))
            fields[name] = data if isinstance(data, dict) else {"value": data}
        else:
            fields[name] = str(value)
    return fields


EMPTY_SCOPE = Scope(NOBODY, Record(), {}, {})
