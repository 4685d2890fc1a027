"""Finds the fields that a search's filter tests, in any store's grammar. Its values are content."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

_MAX_DEPTH = 12
_FIELD_NAMES = ("key", "field", "target", "property")
# These hold more conditions, or a condition whose keys are fields.
_GRAMMAR = frozenset((
    "bool", "must", "must_not", "should", "min_should", "filter", "filters", "conditions", "and", "or", "not",
    "andAll", "orAll", "term", "terms", "match", "match_phrase", "range", "prefix", "wildcard",
))  # fmt: skip
# These hold one condition that names its field: `{"equals": {"key": "year", "value": 2024}}`.
_COMPARISONS = frozenset((
    "equals", "notEquals", "greaterThan", "greaterThanOrEquals", "lessThan", "lessThanOrEquals", "in",
    "notIn", "startsWith", "listContains", "stringContains", "exists", "is_empty", "is_null",
))  # fmt: skip
_OPERATORS = frozenset(("eq", "ne", "gt", "gte", "lt", "lte", "in", "nin"))
_OPTIONS = frozenset(("boost", "minimum_should_match", "min_count"))
_IS_NAME = re.compile(r"[\w.-]+").fullmatch
_IS_OPERATOR = re.compile(
    r"(?i)[=!<>~]+|\$?(not[ _]?)?(eq|ne|[gl]te?|n?in|i?like|i?glob|contains\w*)"
).fullmatch
_LITERALS = re.compile(r"""'(?:[^'\\]|\\.)*(?:'|$)|"(?:[^"\\]|\\.)*(?:"|$)""", re.DOTALL)
_TESTED_FIELD = re.compile(
    r"(?:^|\(|&&|\|\||\b(?:and|or|not)\b)\s*`?(?!(?:not|and|or)\b)([a-z_][\w.]{0,63})`?(?:\[\?\])*\s*"
    r"(?=[=<>]|!=|,\s*[?\[]|(?:not\s+)?(?:in\s*[(\[]|like\s*\?|between\s+[?\d])|is\s+(?:not\s+)?(?:null|true|false))",
    re.IGNORECASE,
)


def filter_keys(condition: Any) -> list[str] | None:
    return sorted(set(_keys(condition, 0))) or None


def _keys(condition: Any, depth: int, names_field: bool = False) -> Iterator[str]:
    if depth > _MAX_DEPTH or callable(condition):
        return
    if isinstance(condition, str):
        if depth == 0:  # a field's name, or an expression as in Milvus and LanceDB
            yield from (
                [condition] if _IS_NAME(condition) else _TESTED_FIELD.findall(_LITERALS.sub("?", condition))
            )
        return
    if isinstance(condition, (list, tuple)) and len(condition) == 3 and _IS_OPERATOR(str(condition[1])):
        yield from _keys(condition[0], 0)  # a field, an operator and a value
        return
    if isinstance(condition, (list, tuple, set, frozenset)):
        for item in condition:
            yield from _keys(item, 0 if depth == 0 and isinstance(item, str) else depth + 1)
        return
    is_object = not isinstance(condition, Mapping)
    members = getattr(condition, "__dict__", {}) if is_object else condition
    if names_field or is_object or _is_comparison(members):
        field = next((members[name] for name in _FIELD_NAMES if isinstance(members.get(name), str)), None)
        if field is not None:
            yield field
            return
    is_group = isinstance(members.get("conditions") or members.get("filters"), list)
    for key, value in members.items():
        if not isinstance(key, str) or value is None:
            continue
        is_nested = not isinstance(value, (str, int, float))
        if key.startswith("$") or (is_nested and (is_object or key in _GRAMMAR or key in _COMPARISONS)):
            yield from _keys(value, depth + 1, key in _COMPARISONS)
        elif not (is_object or is_group or (depth and key in _OPTIONS)):
            yield key


def _is_comparison(members: Mapping[str, Any]) -> bool:
    """Otherwise a member called `key` is itself a field, and what it holds is the user's value."""
    if "value" in members and ("operator" in members or str(members.get("type")) in _OPERATORS):
        return True
    return any(isinstance(members.get(test), Mapping) for test in ("match", "range"))
