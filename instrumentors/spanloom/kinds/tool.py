"""The rules for a tool call, whichever framework or API made it."""

from __future__ import annotations

from typing import Any

from opentelemetry.context import Context

from spanloom.diagnostics import guarded
from spanloom.runtime import call_ids
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Tool
from spanloom_conventions.model.values import MAX_NODES, canonical, parsed, plain

ERROR_RESULT = "tool_error"
NOT_FOUND = "tool_not_found"
_HASHED_NODES = 500


def record(name: object, call_id: object = None, *, declared: bool = True) -> Tool:
    """`declared` says that the application has a tool of this name, which is otherwise the model's word."""
    return Tool(name=_text(name), call_id=_text(call_id), tool_type="function", declared=declared)


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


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
        tool.description = _text(description)


def read_arguments(operation: Operation[Tool], arguments: Any) -> None:
    """As content if that is wanted, and always as a keyed hash. They may be JSON text."""
    if operation.recording:
        data = plain(parsed(arguments), MAX_NODES if operation.wants_content else _HASHED_NODES)
        operation.record.arguments_hash = operation.runtime.pseudonym(canonical(data))[:12]
        if operation.wants_content:
            operation.record.input = data


def read_result(operation: Operation[Tool], result: Any) -> None:
    if operation.wants_content:
        operation.record.output = plain(result)


def failed(operation: Operation[Tool], error: BaseException | None = None) -> None:
    """The framework turned a failure into a result for the model. Pass the exception, if there was one."""
    if error is not None:
        operation.note_error(error)
    elif operation.record.error_type is None:
        operation.record.error_type = ERROR_RESULT


def not_found(
    runtime: Runtime, name: object, call_id: object, arguments: Any, parent: Context | None = None
) -> None:
    """Record that the model asked for a tool which the application does not have."""
    tool = record(name, call_id, declared=False)
    tool.error_type = NOT_FOUND
    if (operation := runtime.start(tool, parent)) is not None:
        guarded(read_request, operation, arguments)
        operation.end()
