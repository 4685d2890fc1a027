"""Tool calls, with the id of the model's request for them."""

from __future__ import annotations

from typing import Any

from opentelemetry.context import Context

from spanloom.diagnostics import guarded
from spanloom.formats.members import string
from spanloom.integrations.llama_index import content
from spanloom.integrations.llama_index.shared import carried, carrying, is_a, is_reentry
from spanloom.kinds.tool import read_arguments
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.inspection import argument
from spanloom.runtime import call_ids, failures
from spanloom.runtime.hooks import OperationObserver
from spanloom.runtime.operation import Operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Tool

REQUEST_KEY = "spanloom.llama_index.tool_request"
_STRUCTURED_OUTPUT_MODULE = "llama_index.core.program.function_program"


class Request:
    """A model's request for a tool, from a ToolCall event or a ToolSelection. One call may claim it."""

    def __init__(self, selection: Any) -> None:
        self.call_id, self.name = string(selection.tool_id), selection.tool_name
        self.arguments = selection.tool_kwargs
        self.claimed = False


def begin_selection(_: None, args: Args, kwargs: Kwargs) -> CallObserver:
    return carrying(REQUEST_KEY, Request(argument(args, kwargs, 0, "tool_call")))


def begin(runtime: Runtime, tool: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    if is_reentry(tool) or is_a(tool, "BaseToolAsyncAdapter") or _is_output_parser(tool):
        return None
    about = tool.metadata
    record = Tool(name=about.name or type(tool).__name__, tool_type="function", declared=True)
    request: Request | None = carried(REQUEST_KEY)
    if request is not None and not request.claimed and request.name == about.name:
        request.claimed, record.call_id = True, request.call_id
        if args and not kwargs:
            args, kwargs = (), request.arguments  # A lone argument is passed on without its name.
    operation = runtime.start(record)
    if operation is None:
        return None
    operation.call = tool
    only_id = call_ids.claim(operation, about.name)
    record.call_id = record.call_id or only_id
    if operation.wants_content:
        record.description = about.description
    if operation.recording:
        guarded(lambda: read_arguments(operation, _arguments(tool, args, kwargs)))
    return OperationObserver(operation, _read_output)


def _is_output_parser(tool: Any) -> bool:
    """Structured output is asked for as a call of a tool that only builds the object."""
    return getattr(getattr(tool, "_fn", None), "__module__", None) == _STRUCTURED_OUTPUT_MODULE


def _arguments(tool: Any, args: Args, kwargs: Kwargs) -> Any:
    context_name = getattr(tool, "ctx_param_name", "ctx")
    named = {name: value for name, value in kwargs.items() if name != context_name}
    if args:
        named = {"input": args[0] if len(args) == 1 else args} | named
    return content.snapshot(named)


def _read_output(operation: Operation[Tool], output: Any) -> None:
    record = operation.record
    if getattr(output, "is_error", False):
        error = getattr(output, "exception", None)
        record.error_type = "tool_error" if error is None else failures.type_name(type(error))
    if operation.wants_content:
        record.output = content.snapshot(getattr(output, "content", output))


def record_unserved(runtime: Any, request: Request, output: Any, parent: Context | None) -> None:
    """The agent told the model of a failure without calling anything: it has no tool of that name."""
    if request.claimed or not getattr(output, "is_error", False):
        return
    record = Tool(name=request.name, tool_type="function", call_id=request.call_id)
    if (operation := runtime.start(record, parent)) is not None:
        guarded(read_arguments, operation, request.arguments)
        guarded(_read_output, operation, output)
        record.error_type = "tool_not_found"
        operation.end()
