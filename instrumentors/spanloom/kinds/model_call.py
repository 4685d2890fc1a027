"""The rules for a framework's call of a model. A traced client beneath it gives a better account."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from itertools import islice
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.formats.any_provider import tool_definitions
from spanloom.formats.members import SAMPLING, copy_members, member_table, obj, strings
from spanloom.kinds.fingerprints import fingerprint
from spanloom.runtime import fates, prompt_versions
from spanloom.runtime.chunk_clock import ChunkClock
from spanloom.runtime.hooks import Call
from spanloom.runtime.merging import was_billed
from spanloom.runtime.operation import Layer, Operation
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import Message
from spanloom_conventions.model.records import Embeddings, Inference

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict")
_PARAMETERS = member_table(*SAMPLING, **dict.fromkeys(_TOKEN_LIMITS, "max_tokens"))
_TEMPLATE_FIELDS = frozenset(("prompt_version", "prompt_template"))


class InferenceCall(Call[Inference]):
    """A framework's call of a model. Its request and reply are read at the end, if no client has done so.

    Override `start` and `read_exchange`. Copy in `read_request` whatever the caller may change meanwhile.
    """

    layer = Layer.FRAMEWORK
    result: Any = None  # None for a stream, and after a failure
    _prompt_to_search: list[Any] | None = None  # for the documents that the turn has retrieved
    _clock: ChunkClock | None = None

    def read_exchange(self) -> None:
        """Fill in the record from the framework's own account of the request and the reply."""

    def read_chunk(self, chunk: Any) -> None:
        """Keep what `read_exchange` needs. Not called once a client fills in the span."""

    def read_item(self, item: Any) -> None:
        if not self.operation.is_filled_in:
            self._clock = self._clock or ChunkClock()
            self._clock.tick(self.asked_at)
            self.read_chunk(item)

    def read_result(self, result: Any) -> None:
        self.result = result

    def before_end(self) -> None:
        if self.operation.is_filled_in:
            # A client that found no counts may not have understood the reply, which the framework did.
            if self.result is not None and not was_billed(self.operation):
                self.read_exchange()
            return
        if self._clock is not None:
            self.record.stream = True
            self._clock.write_to(self.record, self.operation.started)
        if self._prompt_to_search is not None:
            guarded(fates.read_request, self.operation, self._prompt_to_search)
        self.read_exchange()

    def read_parameters(self, *sources: Any) -> None:
        """Read temperature and the like from mappings or pydantic models. A later source wins."""
        for source in map(obj, sources):
            copy_members(self.record, source, _PARAMETERS)
            if self.wants_content and (stop := strings(source.get("stop") or source.get("stop_sequences"))):
                self.record.stop_sequences = stop

    def copy_prompt(self, history: Sequence[Any]) -> list[Any]:
        """Copy the messages that `read_history` will need. Call it in `read_request`, with the whole prompt.

        With content off that is only the first message, whose instructions give the prompt a version.
        """
        if fates.existing_fates(self.operation) is not None:
            self._prompt_to_search = list(history)
        return list(history) if self.wants_content else list(islice(history, int(self.operation.recording)))

    def read_instructions(self, instructions: Any) -> None:
        """Give the prompt a version from its system instructions. Call it with content off too."""
        prompt_versions.read_instructions(self.operation, instructions)

    def read_history(self, history: list[Message] | None, tools: Any = None) -> None:
        if history and history[0]["role"] in ("system", "developer"):
            self.read_instructions(messages.text_of(history[0]))
        if self.wants_content:
            self.record.input_messages = history or None
            self.record.tool_definitions = tool_definitions(tools)

    def finish_reason(self, stated: str | None = None) -> str:
        """A finish reason for an output message, which needs one although the framework may give none."""
        record = self.record
        if stated or record.error_type or record.ended_early:
            return messages.finish_reason(stated)
        return "tool_call" if record.tool_calls_requested else "stop"


def read_template(operation: Operation[Any], text: str | None, name: str | None = None) -> None:
    """Name the prompt's template, given with no variable filled in, unless the application has done so."""
    if text and _TEMPLATE_FIELDS.isdisjoint(operation.model_fields):
        record = operation.record
        record.prompt_version = fingerprint(text)
        if name and "prompt_name" not in operation.model_fields:
            record.prompt_name = name
        if operation.wants_content:
            record.prompt_template = text


class EmbeddingCall(Call[Embeddings]):
    """Override `start`, and `inputs` unless they are the first argument. The result is one vector or many."""

    layer = Layer.FRAMEWORK

    def inputs(self) -> Any:
        """One text, or a list of them."""
        return self.first_argument

    def read_request(self) -> None:
        given = self.inputs()
        if isinstance(given, (str, list, tuple)):
            self.record.input_count = 1 if isinstance(given, str) else len(given) or None
        if self.wants_content:
            self.record.texts = strings(given)

    def read_result(self, result: Any) -> None:
        if isinstance(result, list) and result:
            self.record.dimensions = len(result[0] if isinstance(result[0], Sized) else result)
