"""Reading a provider's JSON, in which any member may be missing, null or of another type."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, ClassVar

import msgspec

from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message, Part
from spanloom_conventions.model.records import Inference, Record
from spanloom_conventions.model.values import loads

Json = dict[str, Any]
_NOTHING: Json = {}
NUMBER = (float, int)
_JSON_TYPES = {"float | None": NUMBER, "int | None": (int,), "str | None": (str,)}
SAMPLING = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed")
# By a member's name: the field that it fills, and the types that it may have.
MemberTable = Mapping[str, tuple[str, tuple[type, ...]]]
# msgspec rejects a whole event if one member has an unexpected type. A union with these accepts any.
Scalar = str | int | float | bool | None
_FLOAT_BYTES = 4
_INT64_END = 2**63
_UNSTATED = "unknown"


class Assembler(msgspec.Struct):
    """Folds a stream's events into the reply that a plain call would have given."""

    # The type that msgspec decodes each event into. A struct is quicker, since it skips unread members.
    event_type: ClassVar[Any] = dict

    _content: bool
    complete: bool = False  # The last event has come, so a reader that stops now has not left early.

    def add(self, events: list[Any]) -> None:
        raise NotImplementedError

    def reply(self) -> Json:
        raise NotImplementedError


class Endpoint(msgspec.Struct, frozen=True):
    """All that is particular to one API. The flag passed to the functions says whether content is wanted."""

    new_record: Callable[..., Any]  # takes fields as keywords
    read_request: Callable[[Any, Json, bool], None]
    read_reply: Callable[[Any, Json, bool], None]
    new_assembler: Callable[[bool], Assembler] | None = None
    # A parser of whole replies that skips what is not recorded, such as vectors.
    decode: Callable[[Any], Any] | None = None
    streams_lines: bool = False  # The stream is JSON Lines, and not server-sent events.
    is_fetch: bool = False  # The call fetches the reply to an earlier background request.

    def parse(self, document: str | bytes) -> Json | None:
        try:
            reply = (self.decode or loads)(document)
        except (ValueError, msgspec.DecodeError):
            return None
        return reply if type(reply) is dict else None


# Stands for an API that is billed but not traced, such as batches. The turn's cost is then partial.
UNMETERED = Endpoint(Record, lambda *_: None, lambda *_: None)


def obj(value: Any) -> Json:
    """The members of an object, which may also be a Pydantic model. Do not change the result."""
    if isinstance(value, dict):
        return value
    if value is None:
        return _NOTHING
    if hasattr(type(value), "__pydantic_fields__"):
        members: Json = value.__dict__
        return members
    return dict(value) if isinstance(value, Mapping) else _NOTHING


def members_of(value: Any) -> Json:
    """As `obj`, but also for a dataclass or another object, and with a model's undeclared members."""
    if type(value) is dict or value is None or isinstance(value, Mapping):
        return obj(value)
    return {
        **getattr(value, "__dict__", _NOTHING),
        **(getattr(value, "__pydantic_extra__", None) or _NOTHING),
    }


def objs(value: Any) -> list[Json]:
    """The objects in a list. An iterator gives none: reading it would use it up."""
    if not isinstance(value, (list, tuple)):
        return []
    return [item if type(item) is dict else obj(item) for item in value]


def string(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def first_string(source: Mapping[str, Any], names: Iterable[str]) -> str | None:
    for name in names:
        if name in source and (text := string(source[name])):
            return text
    return None


def count(value: Any) -> int | None:
    """A positive integer. A zero is left out, as any absent value is."""
    return value if type(value) is int and 0 < value < _INT64_END else None


def strings(value: Any) -> list[str] | None:
    if isinstance(value, str):
        return [value]
    if not isinstance(value, (list, tuple)):
        return None
    return [item for item in value if isinstance(item, str)] or None


def member_table(*same_names: str, **renamed: str) -> MemberTable:
    """The members that fill fields of an `Inference`: those named as their field, then `member="field"`.

    Other members are never read, because a request can also carry credentials.
    """
    fields = {name: name for name in same_names} | renamed
    return {member: (field, _JSON_TYPES[Inference.annotations[field]]) for member, field in fields.items()}


def copy_members(record: Record, source: Json, table: MemberTable) -> None:
    """Copy each listed member that has the right type. A number must fit OTLP, which rules out NaN too."""
    fields = record.__dict__
    for member, value in source.items():
        if member not in table:
            continue
        field, types = table[member]
        if type(value) in types and (
            value if type(value) is str else 0 <= value < _INT64_END or _may_be_negative(field, value)
        ):
            fields[field] = value


def _may_be_negative(field: str, number: float) -> bool:
    return -_INT64_END <= number < 0 and not field.endswith(("_tokens", "_usd"))


def total(*counts: Any) -> int | None:
    """The sum of the valid counts, or None if there is none."""
    result = None
    for value in counts:
        if type(value) in NUMBER and 0 <= value < _INT64_END:
            result = (result or 0) + int(value)
    return result


def note_tool_calls(record: Inference, calls: Sequence[tuple[Any, ...]]) -> None:
    """Each of `calls` begins with the call's id and the tool's name."""
    if calls:
        record.tool_call_ids = [string(call[0]) for call in calls]
        record.tool_calls_requested = [string(call[1]) or "" for call in calls]


def finish_reason(record: Inference, stated: Any) -> str:
    """Some servers state no reason. That is `error` only if the call failed or was cut short."""
    if string(stated) or record.error_type or record.ended_early:
        return messages.finish_reason(stated)
    return _UNSTATED


def note_finish_reasons(record: Inference, reasons: list[str]) -> None:
    if len(reasons) > reasons.count(_UNSTATED):
        record.finish_reasons = reasons


def note_error(record: Record, kind: Any, message: Any) -> None:
    """Record an error inside a reply whose status was 200."""
    record.error_type = record.error_type or (str(kind) if type(kind) in (str, int) and kind else "_OTHER")
    record.error_message = record.error_message or string(message)


def dimensions(vector: bytes) -> int | None:
    """The length of a vector, from its JSON: numbers, or 32-bit floats in base64."""
    if vector.startswith(b'"'):
        return count((len(vector.strip(b'"=')) - vector.count(b"\\")) * 3 // 4 // _FLOAT_BYTES)
    return vector.count(b",") + 1 if vector.startswith(b"[") and vector.strip(b"[] \r\n") else None


def joined_pieces(pieces: list[Json]) -> list[Json]:
    """A stream's pieces of content, with each run of text, or of thought, as one item."""
    joined: list[Json] = []
    for (is_text, _, _), group in groupby(pieces, _kind_of_piece):
        run = list(group)
        joined += [run[0] | {"text": "".join(piece["text"] for piece in run)}] if is_text else run
    return joined


def _kind_of_piece(piece: Json) -> tuple[bool, Any, bool]:
    return type(piece.get("text")) is str, piece.get("type"), bool(piece.get("thought"))


def joined_text(parts: list[Part]) -> str | list[Part]:
    """A tool's result: one string if it is all text."""
    return "".join(part["content"] for part in parts) if all(p["type"] == "text" for p in parts) else parts


def text_parts(text: Any) -> list[Part]:
    """One part for a text. An empty text, or any other value, gives none."""
    return [messages.text(text)] if isinstance(text, str) and text else []


def history_message(role: Any, parts: list[Part]) -> Message:
    """For the APIs in which tools' results come in a message of the user's. GenAI gives it the tool role."""
    is_results = parts and all(part["type"] == "tool_call_response" for part in parts)
    return messages.message("tool" if is_results else string(role) or "user", parts)
