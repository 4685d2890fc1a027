"""The facts that an operation hands down to everything beneath it."""

from __future__ import annotations

from typing import Any

from opentelemetry.context import Context

from spanloom.privacy.gate import Gate
from spanloom_conventions.openinference import CONTEXT_KEYS
from spanloom_conventions.records import Record
from spanloom_conventions.rows import Attributes
from spanloom_conventions.values import parsed, plain
from spanloom_conventions.writer import Writer

SHARED_FIELDS = frozenset(("conversation_id", "tenant", "user_id_hash", "metadata", "tags"))
AMBIENT_KEYS = frozenset(CONTEXT_KEYS)
_MAX_SHARED_BYTES = 8192


class Scope:
    """Immutable, and shared by the operations that it applies to."""

    __slots__ = ("_written", "ambient", "for_models", "shared")

    def __init__(self, shared: Record, for_models: dict[str, Any], ambient: dict[str, Any]) -> None:
        self.shared = shared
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
        return Scope(self.shared, self.for_models | fields, self.ambient)

    def enter(self, record: Record, context: Context, gate: Gate, explicit: bool) -> Scope:
        """The scope of a new operation. Its record's shared fields move here.

        What the application stated beats what an integration inferred, such as a thread id.
        """
        fields = vars(record)
        own = {name: value for name in SHARED_FIELDS if (value := fields.pop(name, None)) is not None}
        ambient = {key: context[key] for key in AMBIENT_KEYS.intersection(context)}
        stated = _read_ambient({k: v for k, v in ambient.items() if self.ambient.get(k) != v}, gate)
        stated_shared = {name: stated.pop(name) for name in SHARED_FIELDS.intersection(stated)}
        inherited = vars(self.shared)
        if not explicit:
            own = {name: value for name, value in own.items() if name not in inherited}
        added = Record(**(stated_shared | own if explicit else own | stated_shared))
        if not vars(added) and not stated:
            return self
        gate.admit_scope(added)
        return Scope(Record(**(inherited | vars(added))), self.for_models | stated, ambient)


def _read_ambient(values: dict[str, Any], gate: Gate) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in values.items():
        name = CONTEXT_KEYS[key]
        if not value:
            continue
        if name == "user_id":
            fields["user_id_hash"] = gate.pseudonym(value)
        elif name == "tags":
            fields[name] = [str(tag) for tag in value]
        elif name in ("metadata", "prompt_variables"):
            data = plain(parsed(value))
            fields[name] = data if isinstance(data, dict) else {"value": data}
        else:
            fields[name] = str(value)
    return fields


EMPTY_SCOPE = Scope(Record(), {}, {})
