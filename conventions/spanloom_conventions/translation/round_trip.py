"""What a translated span needs, beyond its own facts, to be turned back into its source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from spanloom_conventions.model.values import dumps, encodable, loads, parsed
from spanloom_conventions.tables import key_maps
from spanloom_conventions.tables.neutral import ROUND_TRIP, UNMAPPED
from spanloom_conventions.tables.rows import MALFORMED, Attributes
from spanloom_conventions.translation.detection import is_indexed
from spanloom_conventions.translation.rewriting import Format

_PREFIX = UNMAPPED + "."
# A shorter text costs less to keep than the name of the key that repeats it.
_WORTH_A_REFERENCE = 48
_COMPOUND = (list, tuple, Mapping)


class RoundTrip(msgspec.Struct, omit_defaults=True, rename={"source": "from"}):
    """A note on a translated span. It names keys, and holds no value but the span's former name and kind."""

    source: str
    to: str
    genai_version: str | None = None  # the source's, unless it is the default
    spellings: tuple[str, ...] = ()
    added: tuple[str, ...] = ()  # keys that translating back gives, but the source lacked
    moved: dict[str, str] = {}  # a source key: the added key that has its value
    name: str | None = None
    kind: str | None = None

    @property
    def source_format(self) -> Format:
        return Format(self.source, self.genai_version or key_maps.DEFAULT_VERSION, self.spellings)


def note_of(attributes: Mapping[str, Any]) -> RoundTrip | None:
    try:
        note = msgspec.json.decode(attributes[ROUND_TRIP], type=RoundTrip)
        for convention in (note.source, note.to):
            key_maps.check(convention, note.source_format.genai_version)
    except (*MALFORMED, msgspec.DecodeError):
        return None
    return note


def is_equal(one: Any, other: Any) -> bool:
    """JSON is compared once parsed, and a tuple equals a list."""
    if isinstance(one, str) and isinstance(other, str):
        if one == other:
            return True
        may_be = one[:1] == other[:1] and one.count(":") == other.count(":")  # quicker than parsing
        return may_be and bool(parsed(one) == parsed(other))
    if isinstance(one, _COMPOUND) and isinstance(other, _COMPOUND):
        return bool(one == other or _as_lists(one) == _as_lists(other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def _as_lists(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_lists(item) for key, item in value.items()}
    return [_as_lists(item) for item in value] if isinstance(value, (list, tuple)) else value


def difference(source: Attributes, restored: Attributes, note: RoundTrip) -> Attributes:
    """The source's keys that `restored` does not give back. Added and moved keys go in the note."""
    added = [key for key in restored if key not in source]
    holder = {
        text: key
        for key in added
        if isinstance(text := restored[key], str) and len(text) > _WORTH_A_REFERENCE
    }
    leftovers = {}
    for key, value in source.items():
        if key in restored and (restored[key] is value or is_equal(restored[key], value)):
            continue
        if isinstance(value, str) and value in holder:
            note.moved[key] = holder[value]
        else:
            leftovers[key] = value
    note.added = tuple(added)
    return leftovers


def attach(attributes: Attributes, note: RoundTrip, leftovers: Attributes) -> None:
    """Texts from flattened lists share one attribute, so that a long chat does not gain hundreds."""
    packed = {}
    for key, value in leftovers.items():
        if isinstance(value, str) and is_indexed(key) and encodable(key + value) == key + value:
            packed[key] = value
        else:
            attributes[_PREFIX + key] = value
    if packed:
        attributes[UNMAPPED] = dumps(packed)
    attributes[ROUND_TRIP] = dumps(msgspec.to_builtins(note))


def leftovers_of(attributes: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The source's keys that a translation could not map, with their values."""
    for key, value in attributes.items():
        if key.startswith(_PREFIX):
            yield key.removeprefix(_PREFIX), value
        elif key == UNMAPPED:
            try:
                yield from loads(value).items()
            except MALFORMED:
                yield key, value


def undo(restored: Attributes, translated: Attributes, note: RoundTrip) -> Attributes:
    """The reverse of `difference` and `attach`."""
    moved = {key: restored[holder] for key, holder in note.moved.items() if holder in restored}
    for key in note.added:
        restored.pop(key, None)
    restored.update(moved)
    restored.update(leftovers_of(translated))
    return restored
