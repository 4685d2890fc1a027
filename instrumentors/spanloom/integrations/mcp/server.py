"""The server's side of a tool call."""

from __future__ import annotations

from typing import Any

from opentelemetry import baggage, propagate, trace
from opentelemetry.context import Context, get_current
from opentelemetry.trace import Link, SpanKind

from spanloom.diagnostics import format_frames
from spanloom.formats.members import Json, string
from spanloom.integrations.mcp.calls import TOOLS_CALL, CallWatch
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.runtime.failures import type_name
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Tool

_SESSION_HEADER = "mcp-session-id"
_CONVERSATION_BAGGAGE = ("gen_ai.conversation.id", "session.id")
_MAX_ID_LENGTH = 256


def callers_context(meta: Json) -> Context:
    """The current context, continued from the caller's if `_meta` carries one."""
    carrier = {key: value for key, value in meta.items() if isinstance(value, str)}
    return propagate.extract(carrier, get_current())


def _conversation_id(context: Context) -> str | None:
    """Only the calling application can choose to send it, since a server may be a stranger's."""
    sent = (string(baggage.get_baggage(name, context)) for name in _CONVERSATION_BAGGAGE)
    return next((each for each in sent if each and len(each) <= _MAX_ID_LENGTH), None)


def begin_serving(
    runtime: Runtime, params: Json, meta: Json, protocol_version: Any, http_request: Any
) -> CallWatch | None:
    name = string(params.get("name"))
    record = Tool(name=name, tool_type="extension", served=True, mcp_method=TOOLS_CALL)
    record.mcp_protocol_version = string(protocol_version)
    record.mcp_session_id = getattr(http_request, "headers", {}).get(_SESSION_HEADER)
    context = callers_context(meta)
    if conversation := _conversation_id(context):
        record.conversation_id = conversation
    parent, transport = (trace.get_current_span(each).get_span_context() for each in (context, None))
    links = [Link(transport)] if transport.is_valid and transport.span_id != parent.span_id else []
    span_name = f"{TOOLS_CALL} {name!s:.128}" if name else TOOLS_CALL
    operation = runtime.start(record, context, links=links, name=span_name, kind=SpanKind.SERVER)
    return None if operation is None else CallWatch(operation, params.get("arguments"))


def serving() -> Operation[Tool] | None:
    """The call that is being served, unless something else has started beneath it."""
    operation = current_operation()
    if operation is not None and type(operation.record) is Tool and operation.record.served:
        return None if operation.ended else operation
    return None


def begin_function(tool: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    operation = serving()
    return None if operation is None or operation.record.name != tool.name else _Function(operation, tool)


class _Function(CallObserver):
    """The high-level server turns a function's exception into text. This keeps where it came from."""

    def __init__(self, operation: Operation[Tool], tool: Any) -> None:
        super().__init__(None)
        self._record = operation.record
        self._record.declared = True
        if operation.wants_content:
            self._record.description = string(tool.description)

    def raised(self, error: BaseException) -> None:
        if not isinstance(error, Exception):
            return
        cause = error.__cause__ or error
        frames = format_frames(cause.__traceback__)
        self._record.error_frames = f"{frames}\n{type_name(type(cause))}"
        # The model of a function's arguments has this name in every release.
        if type(cause).__name__ == "ValidationError" and getattr(cause, "title", "").endswith("Arguments"):
            self._record.args_valid = False
