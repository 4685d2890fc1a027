"""What one span may hold, and how values are shortened to fit."""

from __future__ import annotations

from typing import Any, NamedTuple

import msgspec

from spanloom_conventions.model.values import dumps, encodable, items_cut, loads
from spanloom_conventions.tables import neutral
from spanloom_conventions.tables.rows import Attributes

# With its name, events and the resource, a span then stays under 256 KB.
MAX_CONTENT_BYTES = 200_000
MAX_SPAN_BYTES = 240_000  # of attributes
MAX_METADATA_LENGTH = 8192
MAX_METADATA_ITEMS = 128
# Metadata up to this length is not even measured. Longer values take from the budget for content.
SHORT_METADATA = 256
MAX_METADATA_BYTES = 64_000
_FEW_ITEMS = 8
_LONGEST_ITEM = 128
ENCODING_OVERHEAD = 12
# Cutting these would break the schemas, or the join between a call and its result.
_STRUCTURAL_MEMBERS = frozenset(("type", "role", "id", "finish_reason", "modality"))


class Limits(NamedTuple):
    """The defaults are the OpenTelemetry SDK's."""

    attributes: int = 128
    value_length: int | None = None
    content_bytes: int = MAX_CONTENT_BYTES


UNLIMITED = Limits(attributes=2**31, content_bytes=2**62)


class Truncation(msgspec.Struct):
    """Shortens values, and counts what that left out."""

    characters: int = 0
    items: int = 0
    attributes: int = 0
    metadata_bytes: int = 0  # used by long metadata, and so not left for content

    def as_attributes(self) -> Attributes:
        counts = {
            neutral.TRUNCATED_CHARACTERS: self.characters,
            neutral.TRUNCATED_ITEMS: self.items,
            neutral.TRUNCATED_ATTRIBUTES: self.attributes,
        }
        return {key: count for key, count in counts.items() if count}

    def text(self, text: str, length: int) -> str:
        if len(text) <= length:
            return text
        kept = max(length - len(f"…[{len(text)} characters cut]"), 0)
        self.characters += len(text) - kept
        return f"{text[:kept]}…[{len(text) - kept} characters cut]"[:length]

    def metadata(self, value: Any, longest: int) -> Any:
        """A scalar or a list of them, fit for OTLP."""
        if isinstance(value, str):
            if len(value) <= SHORT_METADATA and len(value) <= longest and value.isascii():
                return value
            value = encodable(self.text(value, self._allowed(longest)))
            self.metadata_bytes += measure(value)[0]
        elif isinstance(value, (list, tuple)):
            only = value[0] if len(value) == 1 else None
            if type(only) is str and len(only) <= _LONGEST_ITEM <= longest and only.isascii():
                return [only]
            count = MAX_METADATA_ITEMS if self.metadata_bytes <= MAX_METADATA_BYTES else _FEW_ITEMS
            self.items += max(len(value) - count, 0)
            value = [self.metadata(item, min(longest, _LONGEST_ITEM)) for item in value[:count]]
            if len(value) > _FEW_ITEMS:
                self.metadata_bytes += measure(value)[0]
        return value

    def _allowed(self, longest: int) -> int:
        return min(longest, SHORT_METADATA) if self.metadata_bytes > MAX_METADATA_BYTES else longest

    def members(self, text: str, longest: int) -> str | None:
        """A JSON object without as many of its last members as it takes."""
        members = list(loads(text).items())
        while members and len(text) > self._allowed(longest):
            members.pop()
            self.items += 1
            text = dumps(dict(members))
        return text if members else None

    def value(self, value: Any, length: int, items: int) -> Any:
        """Free-form JSON data, with each cut marked where it was made."""
        if isinstance(value, str):
            return self.text(value, length)
        if not isinstance(value, (list, tuple, dict)):
            return value
        excess = max(len(value) - items, 0)
        self.items += excess
        if isinstance(value, dict):
            kept = {
                self.text(str(key), length): self.value(item, length, items)
                for key, item in list(value.items())[:items]
            }
            return kept | {"…": items_cut(excess)} if excess else kept
        shortened = [self.value(item, length, items) for item in value[:items]]
        return [*shortened, items_cut(excess)] if excess else shortened

    def entries(self, entries: list[Any], length: int, items: int, keep_latest: bool = False) -> list[Any]:
        """Messages, parts, documents or tools, which must still fit their schema afterwards."""
        if len(entries) > items:
            self.items += len(entries) - items
            entries = latest(entries, items) if keep_latest else entries[:items]
        return [self._entry(entry, length, items) for entry in entries]

    def _entry(self, entry: Any, length: int, items: int) -> Any:
        if not isinstance(entry, dict):
            return self.value(entry, length, items)
        result = {}
        for member, item in entry.items():
            if member == "parts":
                result[member] = self.entries(item, length, items)
            elif member in _STRUCTURAL_MEMBERS:
                result[member] = self.value(item, max(length, 256), items)
            elif member == entry.get("type") and isinstance(item, dict) and "type" in item:
                result[member] = self.value(item, length, items) | {"type": item["type"]}  # a server tool's
            elif member == "parameters":
                # Half a JSON schema is not a JSON schema.
                if self.value(item, length, items) == item:
                    result[member] = item
            else:
                result[member] = self.value(item, length, items)
        return result


def latest(entries: list[Any], count: int) -> list[Any]:
    """The end of a conversation, after its first message, which is usually the system prompt."""
    return entries[-1:] if count < 2 else [entries[0], *entries[1 - count :]]


def measure(value: Any) -> tuple[int, int]:
    """An upper bound on a value's encoded size, and the length of its longest text."""
    if isinstance(value, str):
        size = len(value) if value.isascii() else len(value.encode("utf-8", "replace"))
        return size + ENCODING_OVERHEAD, len(value)
    size, longest = ENCODING_OVERHEAD, 0
    if isinstance(value, dict):
        size += sum(map(len, value)) + len(value) * ENCODING_OVERHEAD
        value = value.values()
    elif not isinstance(value, (list, tuple)):
        return size, longest
    for item in value:
        if type(item) is str and item.isascii():
            item_longest = len(item)
            size += item_longest + ENCODING_OVERHEAD
        else:
            item_size, item_longest = measure(item)
            size += item_size
        if item_longest > longest:
            longest = item_longest
    return size, longest
