"""What a reply holds beside its text, in any format: media, unknown items, citations and sources."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from spanloom.formats.members import NUMBER, Json, first_string, string
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Document, Part
from spanloom_conventions.model.records import Inference
from spanloom_conventions.model.values import plain

# Members that are never recorded: credentials, encrypted state and encoded media.
_OPAQUE = re.compile(
    r"signature|encrypted|fingerprint|authorization|credential|secret|password|headers|b64|base64|logprobs"
    r"|(?:token|api_?key|cache_control)$|^env$",
    re.IGNORECASE,
)
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]+=*")
_LONGEST_WORD = 256
_ARGUMENTS = ("arguments", "args", "input")
_BOOKKEEPING = ("type", "id", "role", "status")
_IDS = ("file_id", "url", "uri", "document_uri", "documentName", "filepath", "link", "source", "id")
_TEXTS = ("text", "content", "snippet", "cited_text")


@lru_cache(maxsize=1024)
def _is_opaque(name: str) -> bool:
    return _OPAQUE.search(name) is not None


def readable(value: Any) -> Any:
    """A copy as plain data, without the members that are empty or opaque."""
    return _readable(plain(value))


def _readable(value: Any) -> Any:
    if type(value) is list:
        return [_readable(item) for item in value]
    if type(value) is dict:
        is_media = value.get("type") != "text" and _is_encoded(value.get("data"), 0)
        return {
            name: item if name in _ARGUMENTS else _readable(item)
            for name, item in value.items()
            if item is not None and not _is_opaque(name) and not (name == "data" and is_media)
        }
    return f"<{len(value) * 3 // 4} bytes>" if _is_encoded(value, _LONGEST_WORD) else value


def _is_encoded(value: Any, longer_than: int) -> bool:
    return type(value) is str and len(value) > longer_than and _BASE64.fullmatch(value) is not None


def unknown_part(provider: str, kind: object, item: Any) -> Part:
    """A part for an item of a type that we do not know. Only its text is kept."""
    part = messages.other(provider, kind)
    if text := "\n".join(_texts(readable(item))):
        part["content"] = text
    return part


def _texts(value: Any) -> Iterator[str]:
    if type(value) is dict:
        value = [
            item for name, item in value.items() if name not in _BOOKKEEPING and not name.endswith("_id")
        ]
    if type(value) is list:
        for item in value:
            yield from _texts(item)
    elif string(value):
        yield value


def media_part(modality: str, source: Json) -> Part:
    """Media that is at a URL, in an uploaded file, or inline."""
    mime_type = first_string(source, ("mime_type", "media_type"))
    if url := string(source.get("url")):
        return messages.media(modality, url, mime_type)
    if file_id := string(source.get("file_id")):
        return messages.file(modality, file_id, mime_type)
    return messages.blob(
        modality, mime_type, source.get("base64") or source.get("data") or source.get("file_data")
    )


def citation_parts(citations: Any) -> list[Part]:
    """Citations quote their sources, so they are a result, under the privacy rules for retrieved content."""
    return (
        [messages.server_tool_result(None, "citations", {"output": readable(citations)})] if citations else []
    )


def note_sources(record: Inference, sources: Iterable[Json], content: bool) -> None:
    """Add what the provider found or cited to the call's documents. Each is listed once."""
    known = {(each.get("id"), each.get("score")): each for each in record.documents or ()}
    ids = {known_as for known_as, _ in known}
    for source in sources:
        document = _document(source, content)
        # Chunks of one file differ in their scores. A citation has none, and only names a source again.
        if "id" in document and ("score" in document or document["id"] not in ids):
            known.setdefault((document["id"], document.get("score")), document)
            ids.add(document["id"])
    if known:
        record.documents = list(known.values())


def _document(source: Json, content: bool) -> Document:
    title = string(source.get("title")) if content else None
    return messages.document(
        first_string(source, _IDS),
        source["score"] if type(source.get("score")) in NUMBER else None,
        source=first_string(source, ("filename", "file_name")),
        content=first_string(source, _TEXTS) if content else None,
        metadata=title and {"title": title},
    )
