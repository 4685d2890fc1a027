"""Writes the fields that can be of any size, within a span's budgets for keys and bytes."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate, chain, takewhile
from operator import countOf
from typing import Any

import msgspec

from spanloom_conventions.model.records import Record
from spanloom_conventions.model.values import dumps, encodable, json_bytes
from spanloom_conventions.tables.key_maps import FieldKeys
from spanloom_conventions.tables.rows import Attributes, Flat
from spanloom_conventions.write.limits import ENCODING_OVERHEAD, Limits, Truncation, latest, measure

_SHORTEST_TEXT = 32
# Below this many characters a text says too little, so whole items are dropped first.
_USEFUL_TEXT = 256
# If this many messages fit whole, older ones are dropped and none is cut.
_USEFUL_CONVERSATION = 20
_LONG_CONVERSATION = 200  # more messages than this rarely fit in a span
_ENTRY_OVERHEAD = 80
_CONVERSATION = "input_messages"
_MARGIN = 0.97


class _Draft(msgspec.Struct):
    """One field's attributes, which may yet prove too large."""

    field: FieldKeys
    value: Any
    room: int  # keys that its flattened list may take
    attributes: Attributes
    items_left_out: int  # of the flattened list
    size: int
    longest: int


def write_bulk(
    fields: list[FieldKeys],
    record: Record,
    attributes: Attributes,
    room: int,
    limits: Limits,
    truncation: Truncation,
) -> None:
    """Small fields take the keys and bytes that they need, and large ones share the rest evenly."""
    bytes_left = limits.content_bytes - truncation.metadata_bytes
    drafts, lists, size = [], [], 0
    for field in fields:
        value = getattr(record, field.name)
        if field.name == _CONVERSATION and len(value) > _LONG_CONVERSATION:
            value = _latest_that_fit(value, bytes_left, truncation)
        room -= field.key_count
        if field.flat:
            lists.append((field, value))
        else:
            drafts.append(draft := _draft(field, value, record, 0))
            size += draft.size
    if lists or size > bytes_left or limits.value_length:
        for position, (field, value) in enumerate(sorted(lists, key=lambda pair: len(pair[1]))):
            drafts.append(draft := _draft(field, value, record, room // (len(lists) - position)))
            room -= max(len(draft.attributes) - len(field.whole_rows), 0)
        drafts.sort(key=lambda draft: draft.size)
        for position, draft in enumerate(drafts):
            if draft.size > (share := max(bytes_left, 0) // (len(drafts) - position)) or limits.value_length:
                drafts[position] = draft = _shrunk(draft, record, share, limits.value_length, truncation)
            bytes_left -= draft.size
            truncation.items += draft.items_left_out
    for draft in drafts:
        attributes |= draft.attributes


def _draft(field: FieldKeys, value: Any, record: Record, room: int) -> _Draft:
    attributes: Attributes = {}
    rows, size = field.whole_rows, ENCODING_OVERHEAD
    left_out = longest = 0
    if field.flat:
        attributes, left_out = _flattened(field.flat, value, record, room)
        size, longest = measure(attributes)
        if left_out and field.overflow:
            rows = [*rows, field.overflow]
    for row in rows:
        key, encode = row.key, row.codec.encode
        if encode is dumps:
            # The bytes tell the size, and are sure to be valid, which saves passes over a long text.
            data = json_bytes(value)
            attributes[key] = text = data.decode()
            added, length = len(data) + ENCODING_OVERHEAD, len(text)
        elif (encoded := encode(value)) is not None:
            attributes[key] = encoded = _sendable(encoded)
            added, length = measure(encoded)
        else:
            continue
        size += added + len(key) + ENCODING_OVERHEAD
        if length > longest:
            longest = length
    return _Draft(field, value, room, attributes, left_out, size, longest)


def _flattened(row: Flat, value: Any, record: Record, room: int) -> tuple[Attributes, int]:
    """As many items as there are keys for, and the number of the others."""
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
    attributes = row.numbered(map(kept.__getitem__, sorted(kept)), record)
    for key, item in attributes.items():
        if type(item) is str and not item.isascii():
            attributes[key] = encodable(item)
    return attributes, len(items) - len(kept)


def _sendable(value: Any) -> Any:
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, list) and value and isinstance(value[0], str):
        return [encodable(item) if isinstance(item, str) else item for item in value]
    return value


def _latest_that_fit(messages: list[Any], size: int, truncation: Truncation) -> list[Any]:
    """A long conversation without the messages that cannot fit, which are then not even encoded."""
    count = _count_fitting((len(json_bytes(each)) for each in chain(messages[:1], messages[:0:-1])), size)
    if _USEFUL_CONVERSATION <= count < len(messages):
        truncation.items += len(messages) - count
        return latest(messages, count)
    return messages


def _shrunk(draft: _Draft, record: Record, size: int, value_length: int | None, total: Truncation) -> _Draft:
    """Cut texts shorter, and then lists, until the field fits. `total` counts what was left out."""

    def excess(candidate: _Draft) -> float:
        return max(candidate.size / max(size, 1), candidate.longest / value_length if value_length else 1)

    if excess(draft) <= 1:
        return draft
    field, value, is_conversation = draft.field, draft.value, draft.field.name == _CONVERSATION
    kept, length, items = value, min(size, value_length or size), 8192
    if field.is_list:
        sizes = [len(dumps(entry)) + 1 for entry in value]
        # A field can be written more than once, and a character can take several bytes.
        room = int(sum(sizes) * min(size / draft.size, length / (draft.longest or 1)) * _MARGIN)
        count = _count_fitting(sizes[:1] + sizes[:0:-1], room) if is_conversation else 0
        if count >= _USEFUL_CONVERSATION:
            kept = latest(value, count)
            if excess(draft := _draft(field, kept, record, draft.room)) <= 1:
                total.items += len(value) - count
                return draft
        else:
            length = min(length, max(_even_cap(sizes, room) - _ENTRY_OVERHEAD, _USEFUL_TEXT))
    while True:
        truncation = Truncation(items=len(value) - len(kept) if field.is_list else 0)
        if field.is_list:
            shortened = truncation.entries(kept, length, items, keep_latest=is_conversation)
        else:
            shortened = truncation.value(value, length, items)
        if excess(draft := _draft(field, shortened, record, draft.room)) <= 1:
            total.characters += truncation.characters
            total.items += truncation.items
            _recount(draft, value)
            return draft
        factor = max(min(0.95 / excess(draft), 0.75), 0.25)
        if length > _USEFUL_TEXT:
            length = max(int(length * factor), _USEFUL_TEXT)
        elif items > 2:
            items = max(int(items * factor), 2)
        elif length > _SHORTEST_TEXT:
            length //= 2
        elif items > 1:
            items = 1
        else:
            total.attributes += len(draft.attributes)
            return _Draft(field, None, 0, {}, 0, 0, 0)


def _count_fitting(sizes: Iterable[int], room: int) -> int:
    """How many fit whole. A conversation's sizes are given for its first message, and then from its end."""
    return len([*takewhile(room.__ge__, accumulate(sizes))])


def _even_cap(sizes: list[int], room: int) -> int:
    """The size to which the largest entries must be cut for all to fit."""
    for position, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - position)):
            return share
        room -= size
    return max(sizes, default=0)


def _recount(draft: _Draft, whole: Any) -> None:
    """A number such as that of the documents returned describes the whole list, and not what is left."""
    for row in draft.field.whole_rows:
        if not row.holds and isinstance(draft.attributes.get(row.key), int):
            draft.attributes[row.key] = row.codec.encode(whole)
