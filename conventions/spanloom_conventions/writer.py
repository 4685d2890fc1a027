"""Turns a record into span attributes, in one convention and within a span's limits."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import compress
from operator import attrgetter
from typing import Any

import msgspec

from spanloom_conventions import dialects, neutral
from spanloom_conventions.bulk import write_bulk
from spanloom_conventions.limits import MAX_METADATA_LENGTH, SHORT_METADATA, Cuts, Limits
from spanloom_conventions.naming import is_client, span_name
from spanloom_conventions.plans import Layout, Plan
from spanloom_conventions.records import Record
from spanloom_conventions.rows import Attributes, Key, Spread

DEFAULT_LIMITS = Limits()
_CUT_COUNTERS = 3


class Opening(msgspec.Struct, frozen=True):
    """What a span starts with. It is shared between spans, so nothing in it may be changed."""

    name: str
    is_client: bool
    attributes: Attributes
    # It holds for a record as long as `identify` gives `identity`.
    identify: Callable[[Record], tuple[Any, ...]]
    identity: tuple[Any, ...]


class _Identities(dict[type[Record], Callable[[Record], tuple[Any, ...]]]):
    def __missing__(self, kind: type[Record]) -> Callable[[Record], tuple[Any, ...]]:
        getter = self[kind] = attrgetter("__class__", *kind.opening)
        return getter


_IDENTITY_OF = _Identities()


class Writer:
    def __init__(
        self,
        convention: str = "genai",
        genai_version: str = "1.41",
        limits: Limits = DEFAULT_LIMITS,
        *,
        nested: bool | None = None,
    ) -> None:
        dialects.check(convention, genai_version)
        self.limits = limits
        self.convention = convention
        self.genai_version = genai_version
        self._rows = partial(dialects.rows, convention=convention, genai_version=genai_version, nested=nested)
        self._plan = cache(self._build_plan)
        self._layout = lru_cache(maxsize=512)(self._build_layout)
        self._opening = lru_cache(maxsize=1024)(self._build_opening)

    def _build_plan(self, kind: type[Record], after_opening: bool) -> Plan:
        return Plan(kind, self._rows(kind), kind.opening if after_opening else ())

    def _build_layout(
        self, kind: Any, after_opening: bool, names: tuple[str, ...], types: tuple[type, ...]
    ) -> Layout:
        return self._plan(kind, after_opening).layout(names, types)

    def opening(self, record: Record) -> Opening:
        """The name, kind and few attributes that a sampler sees."""
        return self._opening(_IDENTITY_OF[type(record)](record))

    def _build_opening(self, identity: tuple[Any, ...]) -> Opening:
        kind, *values = identity
        # A default operation is left unset, so that OpenInference spans need no key for it.
        given = zip(kind.opening, values, strict=True)
        record = kind(**{field: value for field, value in given if value != getattr(kind, field)})
        return Opening(span_name(record), is_client(record), self.write(record), _IDENTITY_OF[kind], identity)

    def write(
        self, record: Record, limits: Limits | None = None, after_opening: bool = False, keys_used: int = 0
    ) -> Attributes:
        """The record's attributes. `after_opening` leaves out those that `opening` gave.

        `keys_used` is how many attributes the span already has.
        """
        limits = limits or self.limits
        # A copy, because a parallel branch can still add to its parent's record.
        fields = record.__dict__.copy()
        values = fields.values()
        kind: Any = type(record)
        layout = self._layout(kind, after_opening, (*fields,), (*map(type, values),))
        plan, cuts = layout.plan, Cuts()
        longest, short = MAX_METADATA_LENGTH, SHORT_METADATA
        if limits.value_length:
            longest, short = min(longest, limits.value_length), min(short, limits.value_length)

        attributes: Attributes = dict(zip(layout.keys, compress(values, layout.is_direct)))  # noqa: B905
        text = "".join(compress(values, layout.is_text))
        for key in layout.compound_keys if len(text) <= short and text.isascii() else layout.keys:
            attributes[key] = cuts.metadata(attributes[key], longest)
        for field, rows in layout.encoded:
            _encode(rows, fields[field], attributes, longest, cuts)
        for row in plan.derived:
            value = row.compute(record)
            if row.is_json and value is not None and len(value) > longest:
                value = cuts.members(value, longest)
            if value is not None:
                attributes[row.key] = cuts.metadata(value, longest)
        if layout.has_references:
            for field, reference in fields["content_refs"].items():
                attributes[plan.reference_keys[field]] = reference

        room = limits.attributes - keys_used - _CUT_COUNTERS
        if layout.bulk:
            if cuts.metadata_bytes:
                limits = limits._replace(content_bytes=max(limits.content_bytes - cuts.metadata_bytes, 0))
            attributes.update(write_bulk(layout.bulk, record, room - len(attributes), limits, cuts))
        if len(attributes) > room:
            kept = sorted(attributes, key=lambda key: key not in plan.vital_keys)[: max(room, 0)]
            cuts.attributes += len(attributes) - len(kept)
            attributes = {key: attributes[key] for key in kept}
        if cuts.characters or cuts.items or cuts.attributes:
            attributes.update(cuts.as_attributes())
        return attributes


def _encode(rows: list[Key | Spread], value: Any, attributes: Attributes, longest: int, cuts: Cuts) -> None:
    for row in rows:
        if isinstance(row, Spread):
            attributes.update({f"{row.key}.{entry}": item for entry, item in value.items()})
        elif (encoded := row.codec.encode(value)) is not None:
            attributes[row.key] = cuts.metadata(encoded, longest)


def exception_attributes(record: Record) -> Attributes:
    """The attributes of the `exception` span event."""
    cuts = Cuts()
    return {
        key: cuts.metadata(value, 4096)
        for field, key in neutral.EXCEPTION_KEYS.items()
        if (value := getattr(record, field)) is not None
    }
