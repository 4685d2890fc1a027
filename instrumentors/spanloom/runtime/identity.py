"""Whose work an operation is: its user, tenant and conversation, from where applications already put them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple
from uuid import UUID

from opentelemetry import baggage
from opentelemetry.context import Context

from spanloom.config.sections import IdentityKeys
from spanloom_conventions.model.records import Record
from spanloom_conventions.model.values import plain

_USUAL_KEYS = {
    "user_id": ("user_id", "userId", "langfuse_user_id", "user.id", "enduser.id"),
    "tenant": ("tenant_id", "tenant", "tenantId", "tenant.id"),
    "conversation_id": (
        "thread_id", "session_id", "conversation_id", "langfuse_session_id", "gen_ai.conversation.id",
        "session.id",
    ),
}  # fmt: skip
# Only in a model request is `user` sure to be an id. Elsewhere it is often the user's message.
_REQUEST_USER_KEYS = ("safety_identifier", "user")
_LONGEST_ID = 4096
_LONGEST_BAGGAGE_ID = 256  # A stranger may have sent it.


class Identity(NamedTuple):
    """The plain values, named as a record's fields. They reach a span only through the privacy gate."""

    user_id: str | None = None
    tenant: str | None = None
    conversation_id: str | None = None

    @classmethod
    def of(cls, record: Record) -> Identity:
        return cls(record.user_id, record.tenant, record.conversation_id)

    def filled_from(self, other: Identity) -> Identity:
        return Identity(*(own or others for own, others in zip(self, other, strict=True)))

    def conflicts(self, other: Identity) -> Identity:
        """The values for which the other has a different one."""
        pairs = zip(self, other, strict=True)
        return Identity(*(own if own and others and own != others else None for own, others in pairs))

    def fill_in(self, record: Record) -> None:
        """Give the record each value that it lacks."""
        for field, value in zip(self._fields, self, strict=True):
            if value and not getattr(record, field):
                setattr(record, field, value)


NOBODY = Identity()


class IdentityReader:
    """Knows the usual keys, and those of the `[identity]` table."""

    def __init__(self, table: IdentityKeys | None, captures_content: bool) -> None:
        table = table or IdentityKeys()
        given = {"user_id": table.user, "tenant": table.tenant, "conversation_id": table.conversation}
        self._configured = {field: _names(keys) for field, keys in given.items() if keys}
        self._usual = frozenset(key for keys in _USUAL_KEYS.values() for key in keys)
        self._labels = frozenset(_names(table.labels))
        self._captures_content = captures_content

    def keys_for(self, field: str) -> tuple[str, ...]:
        """The keys that can hold a field of `Identity`, in the order in which they are tried."""
        return self._configured.get(field, ()) + _USUAL_KEYS[field]

    def read(self, record: Record, *sources: Any) -> None:
        """Fill in what the record lacks from these mappings or objects. An earlier source wins."""
        tables = [members for source in sources if (members := _members(source))]
        for field, paths in self._configured.items():
            _set_first(record, field, [_at_path(table, path) for path in paths for table in tables])
        for table in tables:
            if not self._usual.isdisjoint(table):
                for field, keys in _USUAL_KEYS.items():
                    _set_first(record, field, [table[key] for key in keys if key in table])

    def read_request(self, record: Record, body: Mapping[str, Any]) -> None:
        """Read the body of a model request, in any provider's format."""
        if "metadata" in body or "labels" in body:
            self.read(record, body.get("metadata"), body.get("labels"))
        for key in _REQUEST_USER_KEYS:
            if key in body:
                _set_first(record, "user_id", [body[key]])

    def read_baggage(self, record: Record, context: Context) -> None:
        if entries := baggage.get_all(context):
            self.read(record, {k: v for k, v in entries.items() if len(str(v)) <= _LONGEST_BAGGAGE_ID})

    def read_labels(self, record: Record, tags: Any, metadata: Any) -> None:
        """Carry over a run's tags and metadata. A value is content, unless its key is listed as a label."""
        if isinstance(tags, (list, tuple)):
            record.tags = [tag for tag in tags if isinstance(tag, str)] or None
        members = _members(metadata)
        if labels := {key: value for key, value in members.items() if key in self._labels}:
            record.metadata = plain(labels)
        if self._captures_content:
            # An id is already on the span, where it has a pseudonym if it needs one.
            ids = self._usual.union(*self._configured.values())
            rest = {key: value for key, value in members.items() if key not in labels and key not in ids}
            record.run_metadata = plain(rest) if rest else None


def _names(keys: str | tuple[str, ...]) -> tuple[str, ...]:
    return (keys,) if isinstance(keys, str) else keys


def _members(source: Any) -> Mapping[str, Any]:
    """A mapping's entries or an object's stored attributes. No property is run, since it may do anything."""
    if source is None:
        return {}
    if isinstance(source, Mapping):
        return source
    if isinstance(source, tuple):
        return dict(zip(getattr(source, "_fields", ()), source, strict=False))
    if slots := getattr(type(source), "__slots__", None):
        stored = {name: getattr(source, name, None) for name in _names(slots) if not name.startswith("_")}
        return stored | getattr(source, "__dict__", {})
    return getattr(source, "__dict__", {})


def _at_path(table: Mapping[str, Any], path: str) -> Any:
    """`request.account.id` is a key with dots in it, or else a way through nested objects."""
    if path in table:
        return table[path]
    first, _, rest = path.partition(".")
    return _at_path(_members(table[first]), rest) if rest and first in table else None


def _set_first(record: Record, field: str, candidates: list[Any]) -> None:
    if getattr(record, field):
        return
    for value in candidates:
        is_id = isinstance(value, (str, int, float, UUID)) and not isinstance(value, bool)
        if is_id and 0 < len(text := str(plain(value))) <= _LONGEST_ID:
            setattr(record, field, text)
            return
