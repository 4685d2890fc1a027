"""Checks that a value from a foreign span has its field's type."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from spanloom_conventions.model.values import INT64

# Gives the value as the field holds it, or None if it does not fit.
Check = Callable[[Any], Any]

_OPTIONAL_TEXT = (str, type(None))


def _of_type(kind: type) -> Check:
    return lambda value: value if isinstance(value, kind) else None


def _integer(value: Any) -> int | None:
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and value in INT64 else None


def _number(value: Any) -> float | None:
    return float(value) if type(value) is float or _integer(value) is not None else None


def _list_of(fits: Callable[[Any], bool]) -> Check:
    return lambda value: value if isinstance(value, (list, tuple)) and all(map(fits, value)) else None


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _has_text(value: Any, member: str) -> bool:
    return type(value) is dict and isinstance(value.get(member), str)


def _is_part(part: Any) -> bool:
    if not _has_text(part, "type"):
        return False
    if part["type"] == "text":
        return isinstance(part.get("content"), str)
    return all(isinstance(part.get(member), _OPTIONAL_TEXT) for member in ("id", "name", "modality", "uri"))


def _is_message(message: Any) -> bool:
    return (
        _has_text(message, "role")
        and type(message.get("parts")) is list
        and all(map(_is_part, message["parts"]))
        and isinstance(message.get("name"), _OPTIONAL_TEXT)
    )


def _is_document(document: Any) -> bool:
    return (
        type(document) is dict
        and isinstance(document.get("id"), (int, *_OPTIONAL_TEXT))
        and isinstance(document.get("score"), (int, float, type(None)))
        and isinstance(document.get("content"), _OPTIONAL_TEXT)
    )


_CHECKS: dict[str, Check] = {
    "str": _of_type(str),
    "int": _integer,
    "float": _number,
    "bool": _of_type(bool),
    "dict": _of_type(dict),
    "Sequence[str]": _list_of(_is_text),
    "list[str]": _list_of(_is_text),
    "list[Part]": _list_of(_is_part),
    "list[Message]": _list_of(_is_message),
    "list[Document]": _list_of(_is_document),
    "list[ToolDefinition]": _list_of(lambda tool: _has_text(tool, "type") and _has_text(tool, "name")),
}


@cache
def check_for(annotation: str) -> Check:
    name = "dict" if annotation.startswith("dict[") else annotation.removesuffix(" | None")
    return _CHECKS.get(name, lambda value: value)
