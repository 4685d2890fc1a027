"""OpenInference's `OPENINFERENCE_HIDE_*` variables. They apply in every convention, and only hide more."""

from __future__ import annotations

import os

from spanloom.privacy.policy.documents import DOCUMENT_FIELDS
from spanloom_conventions.model import records
from spanloom_conventions.tables.openinference import PARAMETERS

_PREFIX = "OPENINFERENCE_HIDE_"
_INPUT_MESSAGES = ("input_messages", "system_instructions")
_OUTPUTS = ("output", "output_messages")
_CONTENT = frozenset(name for kind in records.RECORD_TYPES for name in kind.content_fields)
# Errors quote what they were given, and a verdict quotes what it judged.
_QUOTING = ("error_message", "reason", "explanation")
_OF_OUTPUT = frozenset(("OUTPUTS", "OUTPUT_MESSAGES", "OUTPUT_TEXT", "CHOICES"))

# The record fields that each variable hides. A document keeps its id and score.
_FIELDS = {
    "INPUTS": (*_CONTENT.difference(_OUTPUTS), "input_documents"),
    "OUTPUTS": (*_OUTPUTS, "documents", *_QUOTING),
    "INPUT_MESSAGES": _INPUT_MESSAGES,
    "OUTPUT_MESSAGES": ("output_messages",),
    "LLM_TOOLS": ("tool_definitions",),
    "LLM_INVOCATION_PARAMETERS": (*PARAMETERS, "stop_sequences"),
    "EMBEDDINGS_TEXT": ("texts",),
    "RETRIEVAL_DOCUMENTS": DOCUMENT_FIELDS,
}


class Hiding:
    def __init__(self) -> None:
        # A value that is not understood hides, because it was probably meant to.
        self.switches = frozenset(
            name.removeprefix(_PREFIX)
            for name in os.environ
            if name.startswith(_PREFIX)
            and os.environ[name].strip().lower() not in ("", "false", "0", "no", "off")
        )
        self._fields = frozenset(field for name in self.switches for field in _FIELDS.get(name, ()))
        # A retrieval's `top_k` has the same name, and is no invocation parameter.
        self.parameters = self._fields.intersection(PARAMETERS)

    def hides(self, record: records.Record, field: str) -> bool:
        if record.operation == "text_completion":
            switch = "CHOICES" if field == "output_messages" else "PROMPTS"
            if field.endswith("_messages") and switch in self.switches:
                return True
        return field in self._fields

    def hides_in_raw(self, field: str, member: str) -> bool:
        """For a foreign span, whose `input` and `output` may repeat any of its other content."""
        side = "OUTPUT" if field.startswith("output") else "INPUT"
        if field in ("input", "output", "error_message"):
            others = {"CHOICES", "RETRIEVAL_DOCUMENTS"} if side == "OUTPUT" else self.switches - _OF_OUTPUT
            return (
                any(name.startswith(side) or name in others for name in self.switches)
                or field in self._fields
            )
        if member == "vector":
            return any(name.endswith("_VECTORS") for name in self.switches) or field in self._fields
        if field.endswith("_messages") and member in ("content", "text", "url"):
            return field in self._fields or (self.hides_media if member == "url" else self.hides_text)(field)
        return field in self._fields

    def hides_text(self, field: str) -> bool:
        return ("OUTPUT_TEXT" if field == "output_messages" else "INPUT_TEXT") in self.switches

    def hides_media(self, field: str) -> bool:
        return field != "output_messages" and "INPUT_IMAGES" in self.switches
