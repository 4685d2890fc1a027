"""What a translated span needs, beyond its own facts, to be turned back into its source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from spanloom_conventions.model.values import dumps, encodable, loads, parsed
from spanloom_conventions.tables import dialects
from spanloom_conventions.tables.dialects import DEFAULT_VERSION
from spanloom_conventions.tables.neutral import RECEIPT, UNMAPPED
from spanloom_conventions.tables.rows import MALFORMED, Attributes, nested_data
from spanloom_conventions.translation.key_index import PLACES
from spanloom_conventions.translation.rewriting import Dialect

_PREFIX = UNMAPPED + "."
# A shorter text costs less to keep than the name of the key that repeats it.
_WORTH_A_REFERENCE = 48
_COMPOUND = (list, tuple, Mapping)


class RoundTrip(msgspec.Struct, omit_defaults=True, rename={"source": "from"}):
    """It holds names of keys and never their values, except for the span's own name."""

    source: str
    to: str
    genai_version: str | None = None  # the source's, unless it is the default
    spellings: tuple[str, ...] = ()
    added: tuple[str, ...] = ()  # keys that writing the source's dialect gives, and the source lacked
    moved: dict[str, str] = {}  # a source key: the added key that has its value
    name: str | None = None
    kind: str | None = None

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.source, self.genai_version or DEFAULT_VERSION, self.spellings)


_decode = msgspec.json.Decoder(RoundTrip).decode
_encode = msgspec.json.Encoder().encode


def receipt_of(attributes: Mapping[str, Any]) -> RoundTrip | None:
    try:
        found = _decode(attributes[RECEIPT])
        for convention in (found.source, found.to):
            dialects.check(convention, found.dialect.genai_version)
    except (*MALFORMED, msgspec.DecodeError):
        return None
    return found


def is_equal(one: Any, other: Any) -> bool:
    """JSON is compared once parsed, and a tuple equals a list."""
    if isinstance(one, str) and isinstance(other, str):
        if one == other:
            return True
        may_be = one[:1] == other[:1] and one.count(":") == other.count(":")  # quicker than parsing
        return may_be and bool(parsed(one) == parsed(other))
    if type(one) is type(other) and one == other:
        return True
    if isinstance(one, _COMPOUND) and isinstance(other, _COMPOUND):
        return bool(one == other or _as_lists(one) == _as_lists(other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def _as_lists(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_lists(item) for key, item in value.items()}
    return [_as_lists(item) for item in value] if isinstance(value, (list, tuple)) else value


def difference(source: Attributes, restored: Attributes, receipt: RoundTrip) -> Attributes:
    """The source's keys that `restored` does not give back. The receipt is told of the others."""
    leftovers = {}
    for key, value in source.items():
        if key not in restored or not (restored[key] is value or is_equal(restored[key], value)):
            leftovers[key] = value
    added = [key for key in restored if key not in source]
    if leftovers and added:
        holder = {
            text: key
            for key in added
            if isinstance(text := restored[key], str) and len(text) > _WORTH_A_REFERENCE
        }
        for key, value in list(leftovers.items()) if holder else ():
            if isinstance(value, str) and value in holder:
                receipt.moved[key] = holder[leftovers.pop(key)]
    receipt.added += tuple(added)
    return leftovers


def attach(attributes: Attributes, receipt: RoundTrip, leftovers: Attributes) -> None:
    """Texts from flattened lists share one attribute, so that a long chat does not gain hundreds."""
    packed = {}
    for key, value in leftovers.items():
        if isinstance(value, str) and PLACES[key].position >= 0 and _is_encodable(key + value):
            packed[key] = value
        else:
            attributes[_PREFIX + key] = value
    if packed:
        attributes[UNMAPPED] = dumps(packed)
    try:
        attributes[RECEIPT] = _encode(receipt).decode()
    except UnicodeEncodeError:
        attributes[RECEIPT] = dumps(nested_data(msgspec.to_builtins(receipt)))


def _is_encodable(text: str) -> bool:
    return text.isascii() or encodable(text) == text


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


def before_end(restored: Attributes, translated: Attributes, receipt: RoundTrip) -> Attributes:
    """The reverse of `difference` and `attach`."""
    moved = {key: restored[holder] for key, holder in receipt.moved.items() if holder in restored}
    for key in receipt.added:
        restored.pop(key, None)
    restored.update(moved)
    restored.update(leftovers_of(translated))
    return restored
