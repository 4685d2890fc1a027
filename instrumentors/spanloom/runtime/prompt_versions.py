"""A version for a prompt that has none of its own: a hash of the call's system instructions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from spanloom.runtime.operation import Operation
from spanloom_conventions.model.records import Inference

# The members of a request that hold instructions, in any provider's format.
_INSTRUCTIONS = ("system", "instructions", "systemInstruction", "system_instruction", "preamble")
_SYSTEM_ROLES = ("system", "developer")


def read_request(operation: Operation[Any], body: Mapping[str, Any]) -> None:
    """Find the instructions in the body of a model request."""
    if operation.recording and type(operation.record) is Inference:
        read_instructions(operation, _instructions_in(body))


def _instructions_in(body: Mapping[str, Any]) -> object:
    for member in _INSTRUCTIONS:
        if instructions := body.get(member):
            return instructions
    history = body.get("messages") or body.get("input")
    # Only the first message counts. Later system messages usually hold retrieved context.
    first = history[0] if isinstance(history, (list, tuple)) and history else None
    return first.get("content") if isinstance(first, dict) and first.get("role") in _SYSTEM_ROLES else None


def read_instructions(operation: Operation[Inference], instructions: object) -> None:
    """`instructions` is a text, or a list of blocks."""
    if operation.recording and (text := _text_of(instructions)):
        operation.record.unhashed_instructions = text


def finish(operation: Operation[Inference]) -> None:
    """The text leaves the record. Its hash is keyed, since instructions may name the user."""
    record = operation.record
    if (text := vars(record).pop("unhashed_instructions", None)) and not record.prompt_version:
        record.prompt_version = operation.runtime.pseudonym(text)[:12]


def _text_of(value: object) -> str:
    if isinstance(value, dict):
        value = value.get("parts") or value.get("text")
    if isinstance(value, (list, tuple)):
        texts = (block.get("text") if isinstance(block, dict) else block for block in value)
        return "\n".join(text for text in texts if isinstance(text, str))
    return value if isinstance(value, str) else ""
