"""Folds the chunks of `streamGenerateContent` into a whole reply."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from spanloom.formats.members import Assembler, Json, Scalar, joined_pieces, obj, objs, string

_METADATA = ("groundingMetadata", "citationMetadata", "urlContextMetadata")
_PATH_STEPS = re.compile(r"""\.([^.\[]+)|\[(\d{1,6})\]|\[['"](.*?)['"]\]""")


class _Content(msgspec.Struct, gc=False):
    parts: Any = None


class _Candidate(msgspec.Struct, gc=False, rename="camel"):
    index: Any = None
    content: _Content | list[Any] | Scalar = None
    finish_reason: Any = None
    finish_message: Any = None
    grounding_metadata: Any = None
    citation_metadata: Any = None
    url_context_metadata: Any = None


class _Chunk(msgspec.Struct, gc=False, rename="camel"):
    """Each chunk has the shape of a whole reply, with the usage so far."""

    candidates: list[_Candidate | list[Any] | Scalar] | Json | Scalar = None
    usage_metadata: Any = None
    response_id: Any = None
    model_version: Any = None
    prompt_feedback: Any = None


class GenerateAssembler(Assembler):
    event_type = _Chunk

    _latest: _Chunk = msgspec.field(default_factory=_Chunk)
    _parts: dict[int, list[Json]] = {}
    _endings: dict[int, Json] = {}
    _metadata: dict[int, dict[str, Json]] = {}

    def add(self, events: list[_Chunk]) -> None:
        latest = self._latest
        for event in events:
            latest.response_id = event.response_id or latest.response_id
            latest.model_version = event.model_version or latest.model_version
            latest.prompt_feedback = event.prompt_feedback or latest.prompt_feedback
            # Vertex AI sends it in every chunk, but with counts only in the last.
            if type(event.usage_metadata) is dict and "promptTokenCount" in event.usage_metadata:
                latest.usage_metadata = event.usage_metadata
            if type(event.candidates) is list:
                for candidate in event.candidates:
                    if type(candidate) is _Candidate:
                        self._add_candidate(candidate)
        self.complete = bool(self._parts) and len(self._endings) == len(self._parts)

    def _add_candidate(self, candidate: _Candidate) -> None:
        index = max(candidate.index, 0) if type(candidate.index) is int else 0
        kept = self._parts.setdefault(index, [])
        if candidate.finish_reason:
            self._endings[index] = {
                "finishReason": candidate.finish_reason,
                "finishMessage": candidate.finish_message,
            }
        if candidate.grounding_metadata or candidate.citation_metadata or candidate.url_context_metadata:
            given = candidate.grounding_metadata, candidate.citation_metadata, candidate.url_context_metadata
            for name, piece in zip(_METADATA, given, strict=True):
                _extend(self._metadata.setdefault(index, {}).setdefault(name, {}), obj(piece))
        if type(candidate.content) is not _Content or type(candidate.content.parts) is not list:
            return
        for part in candidate.content.parts:
            if type(part) is not dict:
                continue
            if part.get("functionCall") is not None:
                call = obj(part["functionCall"])
                # A call whose arguments are streamed is named in its first piece only.
                if call.get("name"):
                    kept.append(part)
                if self._content and kept and "partialArgs" in call:
                    _add_arguments(kept[-1].get("functionCall"), objs(call["partialArgs"]))
            elif self._content:
                kept.append(part)

    def reply(self) -> Json:
        candidates = [
            {"content": {"parts": joined_pieces(parts)}}
            | self._endings.get(index, {})
            | self._metadata.get(index, {})
            for index, parts in sorted(self._parts.items())
        ]
        members = zip(_Chunk.__struct_encode_fields__, msgspec.structs.astuple(self._latest), strict=True)
        return dict(members) | {"candidates": candidates}


def _extend(lists: Json, piece: Json) -> None:
    """A chunk's lists hold what is new, but some servers repeat what they have sent."""
    for name, items in piece.items():
        if type(items) is list:
            known = lists.setdefault(name, [])
            known += [item for item in items if item not in known]


def _add_arguments(call: Any, pieces: list[Json]) -> None:
    """Each piece has a JSON path and a value. A string may go on in the next piece."""
    for piece in pieces if type(call) is dict else ():
        steps = _PATH_STEPS.findall(string(piece.get("jsonPath")) or "")
        value = next(
            (piece[name] for name in ("stringValue", "numberValue", "boolValue") if name in piece), None
        )
        if steps and (value is not None or "nullValue" in piece):
            path = [int(index) if index else name or quoted for name, index, quoted in steps]
            call["args"] = _with_value(call.get("args"), path, value)


def _with_value(holder: Any, path: list[Any], value: Any) -> Any:
    if not path:
        return holder + value if type(holder) is type(value) is str else value
    step = path[0]
    if type(step) is str:
        return obj(holder) | {step: _with_value(obj(holder).get(step), path[1:], value)}
    items = holder if type(holder) is list else []
    items[step : step + 1] = [_with_value(items[step] if step < len(items) else None, path[1:], value)]
    return items
