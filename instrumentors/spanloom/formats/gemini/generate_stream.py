"""Folds the chunks of `streamGenerateContent` into a whole reply."""

from __future__ import annotations

from itertools import groupby
from typing import Any, ClassVar

import msgspec

from spanloom.formats.members import Json, Scalar, obj


class _Content(msgspec.Struct, gc=False):
    parts: Any = None


class _Candidate(msgspec.Struct, gc=False, rename="camel"):
    index: Any = None
    content: _Content | list[Any] | Scalar = None
    finish_reason: Any = None


class _Chunk(msgspec.Struct, gc=False, rename="camel"):
    """Each is a reply of its own, with the usage so far."""

    candidates: list[_Candidate | list[Any] | Scalar] | Json | Scalar = None
    usage_metadata: Any = None
    response_id: Any = None
    model_version: Any = None
    prompt_feedback: Any = None


class Assembler:
    event_type: ClassVar[Any] = _Chunk

    def __init__(self, content: bool) -> None:
        self.complete = False
        self._content = content
        self._latest = _Chunk()
        self._parts: dict[int, list[Json]] = {}
        self._reasons: dict[int, Any] = {}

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
        self.complete = bool(self._parts) and len(self._reasons) == len(self._parts)

    def _add_candidate(self, candidate: _Candidate) -> None:
        index = max(candidate.index, 0) if type(candidate.index) is int else 0
        kept = self._parts.setdefault(index, [])
        if candidate.finish_reason:
            self._reasons[index] = candidate.finish_reason
        if type(candidate.content) is not _Content or type(candidate.content.parts) is not list:
            return
        for part in candidate.content.parts:
            if type(part) is not dict:
                continue
            if "functionCall" in part and (call := obj(part["functionCall"])):
                # A call whose arguments are streamed is named in its first piece only.
                if call.get("name"):
                    kept.append(part)
            elif self._content:
                kept.append(part)

    def reply(self) -> Json:
        candidates = [
            {"content": {"parts": _joined(parts)}, "finishReason": self._reasons.get(index)}
            for index, parts in sorted(self._parts.items())
        ]
        members = zip(_Chunk.__struct_encode_fields__, msgspec.structs.astuple(self._latest), strict=True)
        return dict(members) | {"candidates": candidates}


def _joined(parts: list[Json]) -> list[Json]:
    """Pieces of text that follow each other become one part, and so do pieces of thought."""
    joined: list[Json] = []
    for (is_text, thought), group in groupby(parts, _kind):
        run = list(group)
        joined += [{"text": "".join(part["text"] for part in run), "thought": thought}] if is_text else run
    return joined


def _kind(part: Json) -> tuple[bool, bool]:
    return type(part.get("text")) is str, bool(part.get("thought"))
