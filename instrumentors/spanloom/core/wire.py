"""Reading a provider's JSON, in which any member may be missing, null or of another type."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from spanloom_conventions.records import Record

Json = dict[str, Any]
_NOTHING: Json = {}
NUMBER = (float, int)


class Assembler(Protocol):
    """Folds a stream's events into the reply that a plain call would have given."""

    # The stream has said all that it has to say, so closing it now is not leaving early.
    complete: bool

    def add(self, events: list[Any]) -> None: ...

    def reply(self) -> Json: ...


class Endpoint(NamedTuple):
    """All that is particular to one API. The flag passed to the functions says whether content is wanted."""

    new_record: Callable[[], Any]
    read_request: Callable[[Any, Json, bool], None]
    read_reply: Callable[[Any, Json, bool], None]
    new_assembler: Callable[[bool], Assembler] | None = None
    # Parses a whole reply, when a large part of it need not be.
    decode: Callable[[bytes], Any] | None = None


def obj(value: Any) -> Json:
    """The members of an object, which may be a model from an earlier reply. Do not change the result."""
    if isinstance(value, dict):
        return value
    if isinstance(value, Mapping):
        return dict(value)
    return vars(value) if hasattr(type(value), "__pydantic_fields__") else _NOTHING


def objs(value: Any) -> list[Json]:
    """The objects in a list. An iterator gives none: reading it would use it up."""
    if not isinstance(value, list | tuple):
        return []
    return [item if type(item) is dict else obj(item) for item in value]


def string(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def count(value: Any) -> int | None:
    """A breakdown of tokens, which is left out when it is zero."""
    return value if type(value) is int and value > 0 else None


def strings(value: Any) -> list[str] | None:
    if isinstance(value, str):
        return [value]
    return (
        [item for item in value if isinstance(item, str)] or None if isinstance(value, list | tuple) else None
    )


def copy_members(record: Record, source: Json, table: Mapping[str, tuple[str, tuple[type, ...]]]) -> None:
    """`table` gives, by member, the field that it fills and the types that it may have."""
    fields = vars(record)
    for member, value in source.items():
        if member in table:
            field, types = table[member]
            if type(value) in types and value != "":
                fields[field] = value
