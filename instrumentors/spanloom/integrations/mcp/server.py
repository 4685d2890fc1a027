"""The server's side of a tool call."""

from __future__ import annotations

from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.context import Context, get_current
from opentelemetry.trace import Link, SpanKind

from spanloom.extend import Invocation, Listener, Operation, Tool, tool
from spanloom.formats.members import Json, string
from spanloom.integrations.mcp.calls import TOOLS_CALL, McpToolCall

_SESSION_HEADER = "mcp-session-id"


def callers_context(meta: Json) -> Context:
    """The current context, continued from the caller's if `_meta` carries one."""
    carrier = {key: value for key, value in meta.items() if isinstance(value, str)}
    return propagate.extract(carrier, get_current())


class ServedCall(McpToolCall):
    """A subclass's `start` returns what `serving` gives."""

    def serving(self, params: Json, meta: Json, protocol_version: Any, http_request: Any) -> Tool:
        record, self._meta = self.calling(params.get("name"), params.get("arguments") or {}), meta
        record.tool_type, record.mcp_method = "extension", TOOLS_CALL
        record.served, record.declared = True, False
        record.mcp_protocol_version = string(protocol_version)
        record.mcp_session_id = getattr(http_request, "headers", {}).get(_SESSION_HEADER)
        return record

    def open(self, record: Tool) -> Operation[Tool] | None:
        context = callers_context(self._meta)
        # A client in this process is the parent and may have no conversation, so read the baggage here too.
        self.runtime.identities.read_baggage(record, context)
        parent, transport = (trace.get_current_span(each).get_span_context() for each in (context, None))
        links = [Link(transport)] if transport.is_valid and transport.span_id != parent.span_id else []
        name = f"{TOOLS_CALL} {record.name:.128}" if record.name else TOOLS_CALL
        return self.runtime.start(record, context, links=links, name=name, kind=SpanKind.SERVER)


def function_listener(target: str) -> Listener:
    """For the method with which the high-level server runs a tool's function."""
    return Listener(target, _note_function, error=_note_function_error, within=ServedCall.current)


def _note_function(served: ServedCall, call: Invocation) -> None:
    if served.record.name == call.instance.name:
        served.record.declared = True
        if served.wants_content:
            served.record.description = string(call.instance.description)


def _note_function_error(served: ServedCall, call: Invocation, error: BaseException) -> None:
    """The high-level server turns a function's exception into text. This keeps where it came from."""
    if isinstance(error, Exception) and served.record.name == call.instance.name:
        cause = error.__cause__ or error
        tool.note_cause(served.operation, cause)
        # The model of a function's arguments has this name in every release.
        if type(cause).__name__ == "ValidationError" and getattr(cause, "title", "").endswith("Arguments"):
            served.record.args_valid = False
