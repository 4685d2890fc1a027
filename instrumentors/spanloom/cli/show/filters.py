"""Tests on one span. A trace matches when each test is met by some span of it, or by one of its scores."""

from __future__ import annotations

import argparse
import operator
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from spanloom.cli import CommandError
from spanloom.cli.show.model import Node
from spanloom.export.otlp_json import decode_value

Test = Callable[[Node], bool]

_CONDITION = re.compile(r"\s*([^=!<>]*[^=!<>\s])\s*(?:(!=|>=|<=|==?|>|<)\s*(.*?))?\s*", re.DOTALL)
_ORDERINGS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


def tests_for(arguments: argparse.Namespace) -> list[Test]:
    tests = [where(condition) for condition in arguments.where]
    if arguments.error:
        tests.append(operator.attrgetter("failed"))
    if arguments.session is not None:
        tests.append(_has_field("conversation_id", arguments.session.strip()))
    if arguments.outcome is not None:
        tests.append(_has_field("outcome", arguments.outcome.strip().lower()))
    return tests


def _has_field(field: str, wanted: str) -> Test:
    def test(node: Node) -> bool:
        # Reading a record is slow, so that is done only for a span that holds the text at all.
        for pair in node.span.attributes or ():
            value = pair.get("value")
            if value and (value.get("stringValue") == wanted or value.get("intValue") == wanted):
                return getattr(node.record, field, None) == wanted
        return False

    return test


def where(condition: str) -> Test:
    parts = _CONDITION.fullmatch(condition)
    if parts is None:
        raise CommandError(f"--where takes KEY, KEY=VALUE, KEY!=VALUE or KEY>NUMBER, not {condition!r}")
    key, sign, wanted = parts.groups()
    number = _number(wanted)
    if sign in _ORDERINGS and number is None:
        raise CommandError(f"--where {key}{sign} needs a number, not {wanted!r}")

    def meets(value: Any) -> bool:
        if sign in _ORDERINGS:
            found = _number(value)
            return found is not None and number is not None and bool(_ORDERINGS[sign](found, number))
        if isinstance(value, bool):
            return str(value).lower() == wanted.lower()
        if isinstance(value, int | float):
            return str(value) == wanted or (isinstance(value, float) and value == number)
        return value == wanted or fnmatchcase(str(value), wanted.replace("[", "[[]"))

    def test(node: Node) -> bool:
        for pairs in (node.span.attributes, node.resource_attributes):
            for pair in pairs or ():
                if pair.get("key") == key:
                    value = decode_value(pair.get("value"))
                    items = value if isinstance(value, list) else [value]
                    return sign is None or any(map(meets, items)) != (sign == "!=")
        return False

    return test


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
