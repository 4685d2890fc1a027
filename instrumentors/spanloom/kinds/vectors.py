"""Keeps embeddings out of documents and filters. `plain` alone knows only the obvious ones."""

from __future__ import annotations

import re
from collections.abc import Mapping
from numbers import Real
from operator import is_
from typing import Any

from spanloom_conventions.model.values import VECTOR, plain

_NAMED_AS_VECTOR = re.compile(r"embed|vector|dense|sparse|(?:^|_)(?:emb|vec)s?(?:$|_)", re.IGNORECASE).search
# As PostgreSQL prints a dense or a sparse vector, and as either looks inside JSON text.
_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_PRINTED = re.compile(rf"[\[{{]\s*(?:(?:\"?\d+\"?:\s*)?{_NUMBER}[,\s]+){{7,}}+[^\]}}]*+.?")
_SHORTEST_OF_FLOATS = 8  # A point or a bounding box is shorter.
_SHORTEST_OF_INTEGERS = 32  # A list of pages or group ids usually is.
_LONGEST_MODEL_NAME = 80


def without_vectors(value: Any) -> Any:
    """A snapshot as plain data. Members that hold a vector are left out, however deep they are."""
    return plain(value, stand_in=_stand_in)


def without_printed_vectors(value: Any) -> Any:
    """For a text. Any other value, and a text with no vector, is returned itself."""
    return _PRINTED.sub(VECTOR, value) if type(value) is str else value


def _stand_in(value: Any) -> Any:
    """`plain` looks again at whatever this returns, until that is the value itself."""
    kind = type(value)
    if kind is dict and "indices" not in value and all(map(_is_plain_member, value.values())):
        return value  # Most metadata is so simple.
    if declared := getattr(kind, "__pydantic_fields__", getattr(kind, "__dataclass_fields__", None)):
        shown = (name for name, field in declared.items() if field.repr and not name.startswith("_"))
        return {name: item for name in shown if (item := getattr(value, name, None)) is not None}
    if _is_vector(value):
        return VECTOR
    if issubclass(kind, Mapping):
        kept = {
            name: without_printed_vectors(item)
            for name, item in value.items()
            if not _holds_vector(name, item)
        }
        return value if len(kept) == len(value) and all(map(is_, kept.values(), value.values())) else kept
    if kind in (list, tuple):
        items = list(map(without_printed_vectors, value))
        return value if all(map(is_, items, value)) else items
    return value


def _is_plain_member(value: Any) -> bool:
    if type(value) is str:
        return len(value) <= _LONGEST_MODEL_NAME and "[" not in value and "{" not in value
    return type(value) in (int, bool)


def _holds_vector(name: Any, value: Any) -> bool:
    if value is None or type(value) in (int, float, bool):
        return False
    if type(value) is str and len(value) <= _LONGEST_MODEL_NAME and not value.startswith(("[", "{")):
        return False
    return bool(isinstance(name, str) and _NAMED_AS_VECTOR(name)) or _is_vector(value)


def _is_vector(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, Mapping):
        if "indices" in value and "values" in value:
            return True
        # Weights by token number, or by token.
        by_number = all(str(key).isdigit() for key in value)
        return _are_floats(list(value.values()), 2 if by_number else _SHORTEST_OF_INTEGERS)
    if issubclass(kind, (list, tuple)):
        if value and type(value[0]) in (list, tuple) and len(value[0]) == 2:  # pairs of position and weight
            return len(value) >= _SHORTEST_OF_FLOATS and type(value[0][0]) is int and _are_floats(value[0], 2)
        is_long = len(value) >= _SHORTEST_OF_INTEGERS and all(isinstance(item, Real) for item in value[:8])
        return is_long or _are_floats(value, _SHORTEST_OF_FLOATS)
    return "Vector" in kind.__name__ or bool(hasattr(kind, "ndim") and value.ndim)


def _are_floats(items: Any, shortest: int) -> bool:
    sample = items[:_SHORTEST_OF_INTEGERS]
    return (
        len(items) >= shortest
        and all(isinstance(item, Real) for item in sample)
        and not all(isinstance(item, int) for item in sample)
    )
