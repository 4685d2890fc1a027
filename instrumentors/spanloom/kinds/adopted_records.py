"""Reads a framework's own span into a record, and then empties the span for the record to be written."""

from __future__ import annotations

from typing import Any, cast

from opentelemetry.trace import SpanKind, Status, StatusCode

from spanloom.kinds import tool
from spanloom.privacy.foreign import errors
from spanloom.privacy.foreign.keys import classify, frames_of
from spanloom.privacy.sql.errors import message_of
from spanloom.runtime import additions, failures, prompt_versions
from spanloom.runtime.identity import Identity
from spanloom.runtime.operation import Operation
from spanloom.runtime.pipeline import Pipeline
from spanloom.runtime.runtime import Runtime
from spanloom.runtime.totals import existing_totals
from spanloom_conventions.model import messages
from spanloom_conventions.model.providers import provider_named
from spanloom_conventions.model.records import Inference, ModelCall, Record, Run, Step, Tool, Workflow
from spanloom_conventions.model.values import parsed
from spanloom_conventions.tables import genai, neutral
from spanloom_conventions.tables.key_classes import Holds
from spanloom_conventions.translation import detection
from spanloom_conventions.translation.detection import family_of
from spanloom_conventions.translation.reader import read_span

_OPERATIONS_IN_SPAN_NAMES = frozenset(
    ("invoke_agent", "invoke_workflow", "execute_tool", "chat", "generate_content")
)
_OPERATIONS_BY_FUNCTION = {
    **dict.fromkeys(("completion", "responses", "messages", "generate_content"), "chat"),
    "embed": "embeddings",
    "rerank": "rerank",
}
_UNNAMED = ""
_MODEL, _REASONS = "gen_ai.request.model", "gen_ai.response.finish_reasons"
_READ_KEYS = (neutral.ERROR_TYPE, "server.address", "server.port")
_TOOL_EVENTS = {"gen_ai.tool.message": ("input", "content"), "gen_ai.choice": ("output", "message")}
_TYPE, _MESSAGE, _FRAMES = (neutral.EXCEPTION_KEYS[f"error_{each}"] for each in ("type", "message", "frames"))


def operation_of(span: Any, is_library: bool, is_parent: bool) -> str | None:
    """The operation that a span stands for so far, or None if it is no span to adopt."""
    attributes = span._attributes
    word, first = attributes.get(genai.OPERATION), span.name.partition(" ")[0]
    if not is_library:
        # A library may write on the application's span, but does not rename it.
        return first if word == first else None
    if isinstance(word, str) and detection.kind_of({}, word, Step) is Step and _MODEL in attributes:
        # A gateway may give the name of its function, such as `acompletion`.
        word = next((known for part, known in _OPERATIONS_BY_FUNCTION.items() if part in word), word)
    if isinstance(word, str) or first in _OPERATIONS_IN_SPAN_NAMES:
        return str.__str__(word or first)
    if is_parent:
        return _UNNAMED if span.kind is SpanKind.INTERNAL else None
    kind = detection.kind_of(attributes, detection.operation_of(attributes), Step)
    return kind.operation if issubclass(kind, ModelCall) and _MODEL in attributes else None


def _attributes(span: Any, with_content: bool = True) -> dict[str, Any]:
    """Some frameworks use members of an enum as keys and values."""
    return {
        str.__str__(key): str.__str__(value) if isinstance(value, str) else value
        for key, value in dict(span.attributes).items()
        if with_content or classify(key).holds is not Holds.CONTENT
    }


def read(span: Any, word: str, *, is_outermost: bool = False, with_content: bool = False) -> Record:
    if word == _UNNAMED:
        return Workflow(name=span.name) if is_outermost else Step(name=span.name)
    record: Record = Step(operation=word)
    if detection.kind_of({}, word, Step) is not Step:
        attributes = _attributes(span, with_content) | {genai.OPERATION: word}
        if _REASONS in attributes:  # Some write the list as JSON.
            attributes[_REASONS] = parsed(attributes[_REASONS])
        record = read_span(attributes, span.events if with_content else ()).record
    if getattr(record, record.subject) is None and span.name.startswith(f"{word} "):
        setattr(record, record.subject, span.name.removeprefix(f"{word} "))
    if isinstance(record, ModelCall) and record.provider:
        record.provider = provider_named(record.provider)
    return record


def start_record(stated: Record, known: Record, span: Any, runtime: Runtime) -> Record:
    """A record with only the fields that name the operation, and its user, tenant and conversation."""
    record = type(stated)(
        **{name: value for name, value in vars(stated).items() if name in stated.start_fields}
    )
    attributes = _attributes(span, with_content=False)
    runtime.identities.read_labels(record, None, attributes)
    record.run_metadata = None
    Identity.of(known).fill_in(record)
    runtime.identities.read(record, attributes)
    return record


def complete(
    operation: Operation[Any], span: Any, word: str, known: Record, raising: BaseException | None
) -> None:
    """Give the record what the framework has written, where nothing beneath has filled it in."""
    record = operation.record
    stated = read(span, word, with_content=operation.wants_content or not operation.is_filled_in)
    skipped = set(stated.inherited_fields)
    if isinstance(record, Run) and not operation.wants_content:
        skipped.add("description")  # It can be a template, filled in with the user's data.
    if isinstance(record, Run) and (operation.parent or existing_totals(operation)):
        skipped |= record.usage_fields  # The calls beneath have it.
    own = record.present()
    vars(record).update((name, value) for name, value in vars(stated).items() if name not in skipped)
    vars(record).update(own)
    Identity.of(known).fill_in(record)
    identities = cast(Runtime, operation.runtime).identities
    identities.read(record, _attributes(span, with_content=False), stated.metadata)
    identities.read_labels(record, stated.tags, stated.metadata)
    _read_failure(operation, span, raising)
    if isinstance(record, Tool):
        _complete_tool(operation, span)
    elif isinstance(record, Inference):
        _complete_inference(operation)


def _read_failure(operation: Operation[Any], span: Any, raising: BaseException | None) -> None:
    record, failed = operation.record, span.status.status_code is StatusCode.ERROR
    ending = Record()
    if raising is not None:
        failures.describe(ending, raising, False)
    is_control_flow = raising is not None and ending.error_type is None  # such as a cancellation
    if is_control_flow or not (failed or record.error_type):
        # A framework may cancel a stream whose request has failed, and only then report the failure.
        client = operation.merged_call.record if operation.merged_call else Record()
        record.error_type, record.error_message = client.error_type, client.error_message
        record.error_frames = client.error_frames
        record.ended_early = None if client.error_type else ending.ended_early
        return
    raised = [event.attributes for event in span.events if event.name == neutral.EXCEPTION_EVENT]
    details = raised[-1] if raised else {}
    kind = str(details.get(_TYPE) or record.error_type or "")
    message = str(details.get(_MESSAGE) or span.status.description or "")
    errors.remember_text(kind.rpartition(".")[2], message, operation.policy, operation.trace_id)
    record.error_type = kind or (tool.ERROR_RESULT if isinstance(record, Tool) else "_OTHER")
    record.error_message = message_of(Exception(message)) or None
    record.error_frames = frames_of(details.get(_FRAMES, "")) or None
    if raising is not None and (not kind or kind.endswith(type(raising).__name__)):
        record.error_type = None
        operation.note_error(raising)


def _complete_tool(operation: Operation[Tool], span: Any) -> None:
    record = operation.record
    for event in span.events:  # The older form of the convention has no keys for these.
        field, member = _TOOL_EVENTS.get(event.name, ("", ""))
        if field and getattr(record, field) is None:
            setattr(record, field, parsed(event.attributes.get(member)))
    # A tool that failed may be one that the model made up, which some frameworks describe too.
    is_described = record.description and " " not in str(record.name)
    record.declared = record.declared or bool(is_described or not record.error_type) or None
    record.tool_type = "function" if record.tool_type in (None, "FunctionTool") else record.tool_type
    if record.input is not None:
        tool.read_arguments(operation, record.input)
    if record.output is not None:
        tool.read_result(operation, record.output)


def _complete_inference(operation: Operation[Inference]) -> None:
    record = operation.record
    record.finish_reasons = [messages.finish_reason(each) for each in record.finish_reasons or ()] or None
    if not operation.is_filled_in and record.system_instructions:
        texts = [part.get("content") for part in record.system_instructions]
        prompt_versions.read_instructions(operation, texts)


def clear(operation: Operation[Any], pipeline: Pipeline) -> None:
    """Leave only the framework's own keys and events, under the policy, and what the turn's spans share."""
    span: Any = operation.span
    user = operation.record.user_id or operation.scope.identity.user_id
    for key, value in dict(span.attributes).items():
        if family_of(key) or key in _READ_KEYS or str(value) == user:
            del span._attributes[key]
    events, span._events, span._status = span.events, span._new_events(), Status()
    for event in events:
        if event.name != neutral.EXCEPTION_EVENT and not family_of(event.name):
            span._events.append(event)
    additions.clean(operation, pipeline.gate, {}, is_ai=True)
    span.set_attributes(operation.scope.attributes(pipeline.writer))
