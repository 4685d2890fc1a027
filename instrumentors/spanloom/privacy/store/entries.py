"""The file that holds one span's content. A long text is stored once for a trace, and cited after that."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import msgspec

from spanloom.privacy.store.layout import FORMAT, StoreError

MAX_ENTRY_BYTES = 16 * 1024 * 1024
_SHORTEST_SHARED = 64
_MAX_TEXTS = 4096
_MAX_CHUNK_CHARACTERS = 256 * 1024

Citation = tuple[str, int]  # an entry of the same trace, and a position in its `texts`
_Path = list[str | int]


class Join(msgspec.Struct):
    at: _Path
    pieces: list[str | Citation]


class Entry(msgspec.Struct):
    format: int
    created: str
    fields: dict[str, Any]
    texts: list[str] = []
    joins: list[Join] = []


class _Version(msgspec.Struct):
    format: int


class TraceTexts:
    """The long texts that this process has stored for one part of a trace."""

    def __init__(self) -> None:
        self._by_digest: dict[bytes, Citation] = {}
        self._chunks: dict[str, Citation] = {}  # the texts of documents, which prompts quote

    def encode(self, name: str, created: str, fields: dict[str, Any]) -> bytes:
        entry = Entry(FORMAT, created, {})
        entry.fields = self._without_texts(fields, [], name, entry)
        return msgspec.json.encode(entry)

    def _without_texts(self, value: Any, path: _Path, name: str, entry: Entry) -> Any:
        if isinstance(value, dict):
            return {key: self._without_texts(item, [*path, key], name, entry) for key, item in value.items()}
        if isinstance(value, list):
            return [self._without_texts(item, [*path, at], name, entry) for at, item in enumerate(value)]
        if not isinstance(value, str) or len(value) < _SHORTEST_SHARED:
            return value
        is_chunk = str(path[0]).endswith("documents")
        pieces = [
            self._cite(piece, name, entry, is_chunk) if isinstance(piece, str) else piece
            for piece in self._around_chunks(value)
        ]
        entry.joins.append(Join(path, pieces))
        return None

    def _around_chunks(self, text: str) -> list[str | Citation]:
        pieces: list[str | Citation] = [text]
        for chunk in sorted((chunk for chunk in self._chunks if chunk in text), key=len, reverse=True):
            split: list[str | Citation] = []
            for piece in pieces:
                first, *rest = piece.split(chunk) if isinstance(piece, str) else (piece,)
                split += [first, *(each for after in rest for each in (self._chunks[chunk], after))]
            pieces = [piece for piece in split if piece]
        return pieces

    def _cite(self, text: str, name: str, entry: Entry, is_chunk: bool) -> str | Citation:
        if len(text) < _SHORTEST_SHARED:
            return text
        digest = hashlib.blake2b(text.encode(), digest_size=16).digest()
        if (citation := self._by_digest.get(digest)) is None:
            citation = (name, len(entry.texts))
            entry.texts.append(text)
            if len(self._by_digest) < _MAX_TEXTS:
                self._by_digest[digest] = citation
        if is_chunk and sum(map(len, self._chunks)) + len(text) <= _MAX_CHUNK_CHARACTERS:
            self._chunks[text] = citation
        return citation


def decode(data: bytes) -> Entry:
    try:
        if (version := msgspec.json.decode(data, type=_Version).format) != FORMAT:
            raise StoreError(f"the entry is in format {version}, which this release cannot read")
        return msgspec.json.decode(data, type=Entry)
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise StoreError("the entry is damaged") from None


def fields_of(entry: Entry, load: Callable[[str], Entry], only: str | None = None) -> dict[str, Any]:
    """The entry's fields with their texts put back. `load` gives an entry of the same trace."""
    characters_left = MAX_ENTRY_BYTES
    try:
        for join in entry.joins:
            if only in (None, join.at[0]):
                pieces = [
                    each if isinstance(each, str) else load(each[0]).texts[each[1]] for each in join.pieces
                ]
                if (characters_left := characters_left - sum(map(len, pieces))) < -MAX_ENTRY_BYTES:
                    raise StoreError("the entry is damaged")
                holder: Any = entry.fields
                for step in join.at[:-1]:
                    holder = holder[step]
                holder[join.at[-1]] = "".join(pieces)
    except (LookupError, TypeError):
        raise StoreError("the entry is damaged") from None
    return entry.fields
