"""Images, speech, transcription and moderation. Of media, only the type and size are recorded."""

from __future__ import annotations

from functools import partial
from typing import Any, TypedDict

from spanloom.formats.billing import amount, note_units
from spanloom.formats.members import Assembler, Endpoint, Json, count, obj, objs, string, strings
from spanloom.formats.openai import common
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Part
from spanloom_conventions.model.records import Inference
from spanloom_conventions.model.values import loads


def _read_request(record: Inference, body: Json, content: bool) -> None:
    common.read_parameters(record, body)
    if body.get("stream_format") == "sse":
        record.stream = True
    if type(images := body.get("n")) is int and images != 1:
        record.choice_count = images
    if content:
        record.system_instructions = common.content_parts(body.get("instructions")) or None
        if parts := common.content_parts(body.get("prompt") or body.get("input")):
            record.input_messages = [messages.message("user", parts)]


def _note_output(record: Inference, parts: list[Part], content: bool) -> None:
    if content and parts:
        record.output_messages = [messages.message("assistant", parts, None, "stop")]


def _read_images(record: Inference, reply: Json, content: bool) -> None:
    common.read_envelope(record, reply)
    images = objs(reply.get("data")) or ([reply] if "b64_json" in reply else [])
    if record.output_tokens and "output_tokens_details" not in obj(reply.get("usage")):
        note_units(record, output_image_tokens=record.output_tokens)
    note_units(record, other_models=count(obj(reply.get("svg_usage")).get("total_tokens")))
    parts = []
    for image in images:
        # An image's URL is signed, and so is a credential.
        parts += common.content_parts(image.get("revised_prompt"))
        parts.append(messages.blob("image", None, string(image.get("b64_json"))))
    _note_output(record, parts, content)


def _read_speech_request(record: Inference, body: Json, content: bool) -> None:
    _read_request(record, body, content)
    if not record.stream:
        note_units(record, input_characters=len(string(body.get("input")) or ""))


def _read_speech(record: Inference, reply: Json, content: bool) -> None:
    common.read_envelope(record, reply)


def _decode_transcript(document: bytes) -> Any:
    """A transcript can also be plain text or subtitles."""
    return loads(document) if document.startswith(b"{") else {"text": document.decode(errors="replace")}


def _read_transcript(record: Inference, reply: Json, content: bool) -> None:
    common.read_envelope(record, reply)
    if record.input_tokens is None:
        seconds = amount(obj(reply.get("usage")).get("seconds")) or amount(reply.get("duration"))
        note_units(record, audio_seconds=seconds, input_audio_seconds=seconds)
    _note_output(record, common.content_parts(reply.get("text")), content)


def _read_moderation(record: Inference, reply: Json, content: bool) -> None:
    common.read_envelope(record, reply)
    results = objs(reply.get("results"))
    record.finish_reasons = ["content_filter" if each.get("flagged") else "stop" for each in results] or None
    note_units(record, moderations=len(results))
    flagged = [name for each in results for name, is_set in obj(each.get("categories")).items() if is_set]
    _note_output(record, common.content_parts(strings(flagged)), content)


class _Event(TypedDict, total=False):
    type: Any
    text: Any
    b64_json: Any
    usage: Any
    error: Any


class _Assembler(Assembler):
    """The last event says all that is recorded."""

    event_type = _Event

    _reply: Json = {}

    def add(self, events: list[Any]) -> None:
        for event in events:
            if str(event.get("type")).endswith((".completed", ".done")) or "error" in event:
                self._reply, self.complete = event, True

    def reply(self) -> Json:
        return self._reply


def _records(api: str, output_type: str | None) -> partial[Inference]:
    return partial(Inference, operation="generate_content", api_type=api, output_type=output_type)


IMAGES = Endpoint(_records("images", "image"), _read_request, _read_images, _Assembler)
SPEECH = Endpoint(_records("speech", "speech"), _read_speech_request, _read_speech, _Assembler)
TRANSCRIPTION = Endpoint(
    _records("transcriptions", "text"), _read_request, _read_transcript, _Assembler, _decode_transcript
)
MODERATION = Endpoint(_records("moderations", None), _read_request, _read_moderation)
