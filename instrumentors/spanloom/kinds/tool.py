"""The rules for a tool call, whichever framework or API made it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from traceback import walk_tb
from typing import Any

from opentelemetry.context import Context

from spanloom.diagnostics import format_frames, guarded
from spanloom.formats.members import string
from spanloom.kinds.error_results import is_error_result
from spanloom.runtime import call_ids
from spanloom.runtime.failures import type_name
from spanloom.runtime.hooks import Call
from spanloom.runtime.operation import Layer, Operation, Starter, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Tool
from spanloom_conventions.model.values import canonical, outline, parsed, plain

ERROR_RESULT = "tool_error"
NOT_FOUND = "tool_not_found"
_HASHED_NODES = 500
_WRAPPER_PACKAGES = {"asyncio", "concurrent", "llama_index_instrumentation", "pydantic", "spanloom", "wrapt"}


def record(name: object, call_id: object = None, *, declared: bool = True) -> Tool:
    """`declared` means that the application has such a tool. If not, the name is text that a model wrote."""
    return Tool(name=string(name), call_id=string(call_id), tool_type="function", declared=declared)


def current() -> Operation[Tool] | None:
    """The tool call that is running, unless something else has started beneath it."""
    operation = current_operation()
    is_tool = operation is not None and type(operation.record) is Tool and not operation.ended
    return operation if is_tool else None


def read_request(operation: Operation[Tool], arguments: Any, description: object = None) -> None:
    """Record the arguments and the description, and find the call's id if the framework gave none."""
    tool = operation.record
    requested_id = call_ids.claim(operation, tool.name) if tool.name else None
    tool.call_id = tool.call_id or requested_id
    read_arguments(operation, arguments)
    if operation.wants_content:
        tool.description = string(description)


def read_arguments(operation: Operation[Tool], arguments: Any) -> None:
    """Record a keyed hash of the arguments, and with content on the arguments too. They may be JSON text."""
    if operation.recording:
        snapshot = outline(arguments, _HASHED_NODES)
        operation.before_finish = partial(_hash_arguments, operation.record, snapshot, operation.runtime)
        if operation.wants_content:
            operation.record.input = plain(parsed(arguments))


def _hash_arguments(tool: Tool, arguments: Any, runtime: Starter) -> None:
    tool.arguments_hash = runtime.pseudonym(canonical(arguments))[:12]


def read_result(operation: Operation[Tool], result: Any, convert: Callable[[Any], Any] = plain) -> None:
    """Flag a result that reports a failure. `convert` makes data of it, if content is wanted."""
    tool = operation.record
    is_explained = tool.error_type or tool.status == "denied" or tool.approval_status == "rejected"
    if not is_explained and is_error_result(result):
        tool.error_text = True
    if operation.wants_content:
        tool.output = convert(result)


def failed(operation: Operation[Tool], error: BaseException | None = None) -> None:
    """The framework turned a failure into a result for the model. Pass the exception, if there was one."""
    tool = operation.record
    tool.error_text = None
    if error is not None:
        operation.note_error(error)
    elif tool.error_type is None:
        tool.error_type = ERROR_RESULT


def note_caught(error: BaseException) -> None:
    """The framework has caught the current tool's error. Its cause may show that the arguments were bad."""
    if (operation := current()) is not None:
        failed(operation, error)
        if rejects_arguments(error.__cause__):
            operation.record.args_valid = False


def note_cause(operation: Operation[Tool], error: BaseException) -> None:
    """Keep where an exception came from, when a protocol decides the error's type."""
    operation.record.error_frames = f"{format_frames(error.__traceback__)}\n{type_name(type(error))}"


def rejects_arguments(error: BaseException | None) -> bool:
    """Whether the tool never ran, because its arguments did not fit its signature or their Pydantic model."""
    frames = [frame.f_globals for frame, _ in walk_tb(error.__traceback__)] if error else []
    is_refusal = isinstance(error, TypeError) or type(error).__name__ == "ValidationError"
    packages = {str(names.get("__name__")).partition(".")[0] for names in frames}
    # One package in the traceback is the framework. A second would be the tool's, which then did run.
    return is_refusal and len(packages - _WRAPPER_PACKAGES) <= 1


def not_found(
    runtime: Runtime, name: object, call_id: object, arguments: Any, parent: Context | None = None
) -> None:
    """Record that the model asked for a tool which the application does not have."""
    tool = record(name, call_id, declared=False)
    tool.error_type = NOT_FOUND
    not_run(runtime, tool, arguments, parent)


def unreadable(runtime: Runtime, name: object, call_id: object, arguments: Any) -> None:
    """Record a call that was refused because its arguments could not be parsed."""
    tool = record(name, call_id)
    tool.error_type, tool.args_valid = ERROR_RESULT, False
    not_run(runtime, tool, arguments)


def not_run(runtime: Runtime, tool: Tool, arguments: Any, parent: Context | None = None) -> None:
    """Record a call that never reached a tool. The record says why."""
    if (operation := runtime.start(tool, parent)) is not None:
        guarded(read_request, operation, arguments)
        operation.end()


class ToolCall(Call[Tool]):
    """A framework's call of a tool. A subclass's `start` returns what `calling` gives."""

    layer = Layer.FRAMEWORK

    def calling(
        self, name: object, arguments: Any, call_id: object = None, description: object = None
    ) -> Tool:
        self.record, self._request = record(name, call_id), (arguments, description)
        return self.record

    def is_part_of(self, outer: Call[Any]) -> bool:
        """A library may pass one call through several of its hooked methods."""
        return type(outer) is type(self) and outer.record.name == self.record.name

    def read_request(self) -> None:
        if not self.operation.is_merged:
            read_request(self.operation, *self._request)

    def read_result(self, result: Any) -> None:
        read_result(self.operation, result)

    def read_error(self, error: BaseException) -> None:
        if rejects_arguments(error):
            self.record.args_valid = False
