"""Writes the fields that can be of any size, within a span's budgets for keys and bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import accumulate, chain, takewhile
from operator import countOf
from typing import Any, NamedTuple

from spanloom_conventions.model.records import Record
from spanloom_conventions.model.values import dumps, encodable, json_bytes
from spanloom_conventions.tables.rows import Attributes, Flat, Key
from spanloom_conventions.write.limits import ENCODING_OVERHEAD, Limits, Truncation, latest, measure

_SHORTEST_TEXT = 32
# Below this many characters a text says too little, so whole items are dropped first.
_USEFUL_TEXT = 256
# If this many messages fit whole, older ones are dropped and none is cut.
_USEFUL_CONVERSATION = 20
_ENTRY_OVERHEAD = 80
_MANY_ENTRIES = 200  # so many rarely fit
_CONVERSATION = "input_messages"
_MARGIN = 0.97


class BulkField(NamedTuple):
    name: str
    keys: tuple[Key, ...]
    flat: Flat | None
    # Holds the whole list when `flat` has no room for it and no other row does.
    spill: Key | None
    has_schema: bool


class _Written(NamedTuple):
    field: BulkField
    room: int
    attributes: Attributes
    cuts: Truncation
    size: int
    longest: int


def write_bulk(
    fields: list[BulkField], record: Record, room: int, limits: Limits, cuts: Truncation
) -> Attributes:
    """Small fields take what they need, and large ones share the rest evenly."""
    values = vars(record)
    if limits.value_length is None and (whole := _write_whole(fields, values, limits.content_bytes)):
        return whole
    if any(field.name == _CONVERSATION for field in fields):
        values = values | {_CONVERSATION: _within_reach(values[_CONVERSATION], limits.content_bytes, cuts)}
    room -= sum(len(field.keys) + (field.spill is not None) for field in fields)
    lists_left = sum(field.flat is not None for field in fields)
    if lists_left > 1:
        fields = sorted(fields, key=lambda field: len(values[field.name]) if field.flat else 0)

    written = []
    for field in fields:
        share = room // lists_left if field.flat else 0
        result = _write(field, values[field.name], record, share, Truncation())
        if field.flat:
            lists_left -= 1
            room -= max(len(result.attributes) - len(field.keys), 0)
        written.append(result)

    attributes: Attributes = {}
    bytes_left = limits.content_bytes
    written.sort(key=lambda result: result.size)
    for position, result in enumerate(written):
        share = bytes_left // (len(written) - position)
        if not _fits(result, share, limits):
            result = _shrink(result, values[result.field.name], record, share, limits)
        bytes_left -= result.size
        cuts.add(result.cuts)
        attributes.update(result.attributes)
    return attributes


def _write_whole(fields: list[BulkField], values: dict[str, Any], size: int) -> Attributes | None:
    """The usual case, which needs no bookkeeping: no list is spread over keys, and everything fits."""
    for field in fields:
        if field.flat is not None or (field.has_schema and len(values[field.name]) > _MANY_ENTRIES):
            return None
    attributes: Attributes = {}
    for field in fields:
        for row in field.keys:
            size -= _put(attributes, row.key, values[field.name], row.codec.encode)[0]
    return attributes if size >= ENCODING_OVERHEAD else None


def _fits(result: _Written, size: int, limits: Limits) -> bool:
    return result.size <= size and (limits.value_length is None or result.longest <= limits.value_length)


def _within_reach(messages: list[Any], size: int, cuts: Truncation) -> list[Any]:
    """A long conversation without the messages that cannot fit, which are then not even encoded."""
    if len(messages) > _MANY_ENTRIES:
        sizes = (len(json_bytes(each)) for each in chain(messages[:1], messages[:0:-1]))
        count = _fitting(sizes, size)
        if _USEFUL_CONVERSATION <= count < len(messages):
            cuts.items += len(messages) - count
            return latest(messages, count)
    return messages


def _shrink(result: _Written, value: Any, record: Record, size: int, limits: Limits) -> _Written:
    field = result.field
    length = min(size, limits.value_length or size)
    items = 8192
    kept, is_conversation = value, field.name == _CONVERSATION
    if field.has_schema:
        sizes = [len(dumps(entry)) + 1 for entry in value]
        # A field can be written more than once, and a character can take several bytes.
        room = int(sum(sizes) * min(size / result.size, length / (result.longest or 1)) * _MARGIN)
        if is_conversation and (count := _fitting(sizes[:1] + sizes[:0:-1], room)) >= _USEFUL_CONVERSATION:
            kept = latest(value, count)
            result = _write(field, kept, record, result.room, Truncation())
            result.cuts.items += len(value) - count
            if _fits(result, size, limits):
                return result
        else:
            length = min(length, max(_even_cap(sizes, room) - _ENTRY_OVERHEAD, _USEFUL_TEXT))
    while True:
        cuts = Truncation()
        if field.has_schema:
            cuts.items = len(value) - len(kept)
            shortened = cuts.entries(kept, length, items, keep_latest=is_conversation)
        else:
            shortened = cuts.value(value, length, items)
        result = _write(field, shortened, record, result.room, cuts)
        if _fits(result, size, limits):
            _recount(field, value, result.attributes)
            return result
        excess = max(
            result.size / max(size, 1), result.longest / (limits.value_length or result.longest or 1)
        )
        factor = max(min(0.95 / excess, 0.75), 0.25)
        if length > _USEFUL_TEXT:
            length = max(int(length * factor), _USEFUL_TEXT)
        elif items > 2:
            items = max(int(items * factor), 2)
        elif length > _SHORTEST_TEXT:
            length //= 2
        elif items > 1:
            items = 1
        else:
            cuts = Truncation()
            cuts.attributes = len(result.attributes)
            return _Written(field, 0, {}, cuts, 0, 0)


def _fitting(sizes: Iterable[int], room: int) -> int:
    """How many fit whole. A conversation's sizes are given for its first message, and then from its end."""
    return len([*takewhile(room.__ge__, accumulate(sizes))])


def _even_cap(sizes: list[int], room: int) -> int:
    """The size to which the largest entries must be cut for all to fit."""
    for position, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - position)):
            return share
        room -= size
    return max(sizes, default=0)


def _recount(field: BulkField, whole: Any, attributes: Attributes) -> None:
    """A number such as that of the documents returned describes the whole list, and not what is left."""
    for row in field.keys:
        if row.codec.decode is None and isinstance(attributes.get(row.key), int):
            attributes[row.key] = row.codec.encode(whole)


def _write(field: BulkField, value: Any, record: Record, room: int, cuts: Truncation) -> _Written:
    attributes: Attributes = {}
    rows = field.keys
    if field.flat and not _flatten(field.flat, value, record, room, attributes, cuts) and field.spill:
        rows = (*rows, field.spill)
    size, longest = measure(attributes)
    for row in rows:
        added, length = _put(attributes, row.key, value, row.codec.encode)
        size, longest = size + added, max(longest, length)
    return _Written(field, room, attributes, cuts, size, longest)


def _put(attributes: Attributes, key: str, value: Any, encode: Callable[[Any], Any]) -> tuple[int, int]:
    """Add one attribute, and give what `measure` would for it."""
    overhead = len(key) + ENCODING_OVERHEAD
    if encode is dumps:
        # The bytes tell the size, and are sure to be valid, which saves passes over a long text.
        data = json_bytes(value)
        attributes[key] = text = data.decode()
        return len(data) + ENCODING_OVERHEAD + overhead, len(text)
    if (encoded := encode(value)) is None:
        return 0, 0
    attributes[key] = encoded = _sendable(encoded)
    size, longest = measure(encoded)
    return size + overhead, longest


def _sendable(value: Any) -> Any:
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, list) and value and isinstance(value[0], str):
        return [encodable(item) if isinstance(item, str) else item for item in value]
    return value


def _flatten(
    row: Flat, value: Any, record: Record, room: int, attributes: Attributes, cuts: Truncation
) -> bool:
    """Spread as many items as there is room for, and say whether that was all of them."""
    items = [value] if row.single else value
    order: Iterable[int] = range(len(items))
    if row.keep_latest and len(items) > 2:
        order = chain((len(items) - 1, 0), range(len(items) - 2, 0, -1))
    kept = {}
    for position in order:
        entries = row.flatten(items[position])
        for entry in entries:
            room -= len(entry) - countOf(entry.values(), None)
        if room < 0:
            break
        kept[position] = entries

    index = 1 if row.after and getattr(record, row.after) else 0
    for position in sorted(kept):
        for entry in kept[position]:
            prefix = f"{row.key}.{index}."
            for member, item in entry.items():
                if item is not None:
                    attributes[prefix + member] = (
                        item if type(item) is str and item.isascii() else _sendable(item)
                    )
            index += 1
    cuts.items += len(items) - len(kept)
    return len(kept) == len(items)
