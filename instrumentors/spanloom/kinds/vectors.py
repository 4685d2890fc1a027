"""Keeps embeddings out of what is recorded. They are large, and the text can be recovered from them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

from spanloom_conventions.model.values import plain

_NAMED_AS_VECTOR = re.compile(r"embed|vector|dense|sparse|(?:^|_)(?:emb|vec)s?(?:$|_)", re.IGNORECASE).search
# As PostgreSQL prints a dense or a sparse vector, and as either looks inside JSON text.
_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_PRINTED = re.compile(rf"[\[{{]\s*(?:(?:\"?\d+\"?:\s*)?{_NUMBER}[,\s]+){{7,}}[^\]}}]*[\]}}]")
_SHORTEST_OF_FLOATS = 8  # A point or a bounding box is shorter.
_SHORTEST_OF_INTEGERS = 32  # A list of pages or group ids usually is.
_LONGEST_MODEL_NAME = 80
_STAND_IN = "<vector>"


def without_vectors(value: Any) -> Any:
    """A snapshot as plain data. Members that hold a vector are left out, however deep they are."""
    return plain(value, stand_in=_stand_in)


def _stand_in(value: Any) -> Any:
    if _is_vector(value):
        return _STAND_IN
    kind = type(value)
    if issubclass(kind, Mapping):
        members = value
    elif declared := getattr(kind, "__pydantic_fields__", None) or getattr(
        kind, "__dataclass_fields__", None
    ):
        members = {name: getattr(value, name, None) for name, field in declared.items() if field.repr}
        if _is_vector(members):
            return _STAND_IN
    elif kind in (list, tuple) and any(map(_has_printed_vector, value)):
        return [_PRINTED.sub(_STAND_IN, item) if type(item) is str else item for item in value]
    else:
        return value
    kept = {
        name: _PRINTED.sub(_STAND_IN, item) if _has_printed_vector(item) else item
        for name, item in members.items()
        if not _holds_vector(name, item)
    }
    is_same = len(kept) == len(members) and all(kept[name] is item for name, item in members.items())
    return value if is_same else kept


def _has_printed_vector(value: Any) -> bool:
    return type(value) is str and _PRINTED.search(value) is not None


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
        weights = list(value.values())
        by_number = all(str(key).isdigit() for key in value)
        return _are_floats(weights, 2 if by_number else _SHORTEST_OF_INTEGERS)
    if issubclass(kind, (list, tuple)):
        if value and type(value[0]) in (list, tuple) and len(value[0]) == 2:  # pairs of position and weight
            return type(value[0][0]) is int and _are_floats([*value[0][1:]] * len(value), _SHORTEST_OF_FLOATS)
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
