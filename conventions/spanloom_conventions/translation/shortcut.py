"""OpenInference to GenAI without the trial run backwards, which costs more than the translation.

GenAI and Spanloom's own keys hold a record whole. So what comes back follows from the record, and for spans
with the same keys most of it is known in advance.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from spanloom_conventions.model import records
from spanloom_conventions.model.records import Record
from spanloom_conventions.tables import dialects, neutral
from spanloom_conventions.tables.rows import (
    JSON,
    JSON_LIST,
    MALFORMED,
    SCALAR,
    TEXT_OR_JSON,
    Attributes,
    Codec,
    Derived,
    Flat,
    Key,
    Row,
    Spread,
)
from spanloom_conventions.translation import round_trip as receipt
from spanloom_conventions.translation.key_index import OPENINFERENCE, PLACES
from spanloom_conventions.translation.openinference_gathering import Exact
from spanloom_conventions.translation.reader import Reading
from spanloom_conventions.translation.rewriting import flatten
from spanloom_conventions.translation.round_trip import RoundTrip, is_equal

# These have no operation name to be known by, or keys that are also entries of a list.
_UNSUITED_KINDS = (Record, records.Attempt, records.Sql, records.Evaluation)
_UNSUITED_FIELDS = frozenset(("content_refs", "user_id_hash"))
_PARSED = (JSON, JSON_LIST, TEXT_OR_JSON)

# Unlike `values.dumps`, this fails on what it cannot write exactly.
_encode = msgspec.json.Encoder().encode


class _Recipe(NamedTuple):
    kept: list[str]
    direct: list[tuple[str, str]]  # key, field
    encoded: list[tuple[str, str, Codec]]
    derived: list[Derived]
    # The source's keys: those that nothing writes back, and the row that writes each of the others.
    unmapped: list[str]
    copied: list[tuple[str, str]]
    parsed: list[Key]
    viewed: list[tuple[str, str, Callable[[Any], Any]]]
    computed: list[Derived]
    lists: dict[str, list[Flat]]
    added: tuple[str, ...]


def _build_recipe(
    kind: type[Record], fields: tuple[str, ...], outline: tuple[str, ...], groups: tuple[str, ...]
) -> _Recipe | None:
    own = [key for key in outline if key.startswith(neutral.OWN_PREFIX)]
    if kind in _UNSUITED_KINDS or _UNSUITED_FIELDS.intersection(fields) or any(map(_is_field_key, own)):
        return None

    def rows(convention: str) -> list[Row]:
        every = dialects.rows(kind, convention, dialects.DEFAULT_VERSION)
        return [row for row in every if isinstance(row, Derived) or row.field in fields]

    dropped = [key for key in outline if PLACES[key].family]
    lists: dict[str, list[Flat]] = {group: [] for group in groups if PLACES[group].family}
    recipe = _Recipe(
        [key for key in outline if key not in dropped], [], [], [], [], [], [], [], [], lists, ()
    )
    for row in rows("genai"):
        if isinstance(row, Derived):
            recipe.derived.append(row)
        elif isinstance(row, Key) and row.codec is SCALAR:
            recipe.direct.append((row.key, row.field))
        elif isinstance(row, Key):
            recipe.encoded.append((row.field, row.key, row.codec))

    writers: dict[str, list[Key | Derived]] = {}
    for row in rows("openinference"):
        if isinstance(row, Flat):
            lists.setdefault(row.key, []).append(row)
        elif not isinstance(row, Spread):
            writers.setdefault(row.key, []).append(row)
    for key in dropped:
        match writers.get(key):
            case [Key(field, _, codec)] if codec is SCALAR:
                recipe.copied.append((key, field))
            case [Key() as row] if row.codec in _PARSED:
                recipe.parsed.append(row)
            case [Key(field, _, codec)]:
                recipe.viewed.append((key, field, codec.encode))
            case [Derived() as row]:
                recipe.computed.append(row)
            case _:
                recipe.unmapped.append(key)
    return recipe._replace(added=tuple(key for key in writers if key not in outline))


def _is_field_key(key: str) -> bool:
    """Whether it is more than a count of redactions, which the privacy policy puts on foreign spans."""
    return PLACES[key].group is None or PLACES[key].position >= 0 or bool(PLACES[key].family)


_recipe: Callable[..., _Recipe | None] = lru_cache(maxsize=512)(_build_recipe)


def to_genai(source: Attributes, reading: Reading, note: RoundTrip) -> Attributes | None:
    """The translation with its receipt, or None if this span needs the trial run."""
    record, _, (families, groups, outline) = reading
    fields = vars(record)
    if None in fields.values():
        fields = record.present()
    recipe = _recipe(type(record), tuple(fields), outline, tuple(groups))
    if recipe is None or families != OPENINFERENCE:
        return None
    try:
        result = _written(recipe, record, fields)
    except MALFORMED:
        return None
    for key in recipe.kept:
        if result.setdefault(key, source[key]) is not source[key]:
            return None

    leftovers = _leftovers(recipe, source, reading, fields)
    note.added = recipe.added
    for name, rows in recipe.lists.items():
        entries = groups.get(name, {})
        is_exact = len(rows) == 1 and type(fields[rows[0].field]) is Exact
        if not (is_exact and len(entries) - 1 == next(reversed(entries), -1)):
            leftovers.update(_list_leftovers(name, entries, rows, record, note))
    receipt.attach(result, note, leftovers)
    return result


def _written(recipe: _Recipe, record: Record, fields: dict[str, Any]) -> Attributes:
    result = {}
    for row in recipe.derived:
        result[row.key] = row.compute(record)
    for key, field in recipe.direct:
        result[key] = fields[field]
    for field, key, codec in recipe.encoded:
        value = fields[field]
        if codec is JSON or (codec is TEXT_OR_JSON and not isinstance(value, str)):
            result[key] = _encode(value).decode()
        elif (value := codec.encode(value)) is not None:
            result[key] = value
    return result


def _leftovers(recipe: _Recipe, source: Attributes, reading: Reading, fields: dict[str, Any]) -> Attributes:
    back = {}
    for derived in recipe.computed:
        back[derived.key] = derived.compute(reading.record)
    for key, field in recipe.copied:
        if fields[field] is not source[key]:
            back[key] = fields[field]
    for key, field, encode in recipe.viewed:
        back[key] = encode(fields[field])
    leftovers = {}
    for key in recipe.unmapped:
        leftovers[key] = source[key]
    for row in recipe.parsed:
        if not (reading.origins.get(row.field) == row and isinstance(source[row.key], str)):
            leftovers[row.key] = source[row.key]
    for key, value in back.items():
        given = source[key]
        is_same_text = type(value) is str and value == given
        if not is_same_text and (value is None or not is_equal(value, given)):
            leftovers[key] = given
    return leftovers


def _list_leftovers(
    name: str, entries: dict[int, Attributes], rows: list[Flat], record: Record, note: RoundTrip
) -> Attributes:
    given = {
        f"{name}.{index}.{member}": value
        for index, members in entries.items()
        for member, value in members.items()
    }
    back: Attributes = {}
    for row in rows:
        value = getattr(record, row.field)
        flatten(row, [value] if row.single else value, record, back)
    return receipt.difference(given, back, note)
