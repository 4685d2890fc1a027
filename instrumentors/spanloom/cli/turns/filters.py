"""Tests on one span. A turn meets a test if some span of it does, or one of its scores."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from spanloom.cli import CommandError
from spanloom.cli.turns.table import SpanTest
from spanloom.cli.turns.trace import Node
from spanloom.cli.units import as_text

_CONDITION = re.compile(r"\s*([^=!<>]*[^=!<>\s])\s*(?:(!=|>=|<=|==?|>|<)\s*(.*?))?\s*", re.DOTALL)
_ORDERINGS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
# Where other instrumentations put a user's plain id.
_USER_KEYS = ("user.id", "enduser.id")
# Members of messages and documents that give their structure, and are not something that was said.
_STRUCTURE = ("role", "type", "finish_reason")


def has_field(field: str, *wanted: str) -> SpanTest:
    return lambda node: node.record.__dict__.get(field) in wanted


def has_word(field: str, *wanted: str) -> SpanTest:
    """As `has_field`, in any letter case."""
    folded = {word.casefold() for word in wanted}
    return lambda node: (node.record.__dict__.get(field) or "").casefold() in folded


def is_user(plain_id: str, pseudonym: str) -> SpanTest:
    """`plain_id` may also be the hash itself, as `stats --by user` prints it."""
    has_hash = has_field("user_id_hash", pseudonym, plain_id)
    return lambda node: (
        has_hash(node) or any(str(node.attributes.get(key, "")) == plain_id for key in _USER_KEYS)
    )


def mentions(text: str) -> SpanTest:
    """Looks in content, documents, SQL and errors. Letter case and line breaks make no difference."""
    words = text.casefold().split()
    longest, phrase = max(words, key=len), " ".join(words)

    def test(node: Node) -> bool:
        record = node.record
        searched = record.content_fields | record.document_fields | {"text"}
        values = [value for field, value in vars(record).items() if field in searched]
        folded = "\0".join(_texts([node.error, values])).casefold()
        return longest in folded and phrase in " ".join(folded.split())

    return test


def _texts(pending: list[Any]) -> Iterator[str]:
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            is_structure = "parts" in value or "content" in value or "response" in value
            pending += [item for key, item in value.items() if not (is_structure and key in _STRUCTURE)]
        elif isinstance(value, (list, tuple)):
            pending += value
        elif value is not None:
            yield as_text(value)


def where(condition: str) -> SpanTest:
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
        holder = node.attributes if key in node.attributes else node.resource
        if key not in holder:
            return False
        items = holder[key] if isinstance(holder[key], list) else [holder[key]]
        return sign is None or any(map(meets, items)) != (sign == "!=")

    return test


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
