"""The client's side of a tool call, which shares a framework's span for the same call."""

from __future__ import annotations

import re
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry.context import Context, get_current

from spanloom.formats.members import obj, string
from spanloom.integrations.mcp import calls
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.runtime.context import is_suppressed
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Tool

_SEPARATORS = re.compile(r"[\W_]+")
# Holds the operation that stands for the call being sent.
SENDING_KEY = "spanloom.mcp.sending"


class Client:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # Frameworks' operations that a call has joined, and whether another try may still follow.
        self._joined: WeakKeyDictionary[Operation[Any], bool] = WeakKeyDictionary()

    def begin_call(self, session: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
        given = dict(zip(("name", "arguments"), args, strict=False)) | kwargs
        name, context = string(given.get("name")) or "", get_current()
        host = current_operation(context)
        observer: CallObserver
        if host is not None and self._covers(host, name) and not is_suppressed(context):
            operation, observer = host, _Joined(host, self._joined, context)
        else:
            started = self._runtime.start(Tool(name=name, tool_type="extension"), context)
            if started is None:
                return None
            operation, observer = started, calls.CallWatch(started, given.get("arguments"))
            self._joined[operation] = False
        record = operation.record
        record.mcp_method = calls.TOOLS_CALL
        record.mcp_protocol_version = string(getattr(session, "_negotiated_version", None))
        record.declared = record.declared or name in getattr(session, "_tool_output_schemas", ())
        observer.context = Context({**(observer.context or {}), SENDING_KEY: operation})
        return observer

    def _covers(self, host: Operation[Any], name: str) -> bool:
        """Whether the host is this very call, and not a tool that makes calls of its own."""
        record = host.record
        if type(record) is not Tool or record.served or host.ended or not self._joined.get(host, True):
            return False
        # Frameworks put the server's name in front, and replace characters that a model cannot use.
        return record.mcp_method is not None or _words(record.name or "").endswith(_words(name))


def _words(name: str) -> str:
    return _SEPARATORS.sub("_", f"_{name}")


class _Joined(CallObserver):
    """The framework records the arguments and the result, but may not notice that the tool failed."""

    def __init__(
        self, host: Operation[Tool], joined: WeakKeyDictionary[Operation[Any], bool], context: Context
    ) -> None:
        super().__init__(context)
        self._host, self._joined = host, joined
        if host in joined and host.record.error_type:
            host.attempt_failed(host.record.error_type)
            host.record.error_type = None
        joined[host] = False

    def returned(self, result: Any) -> None:
        members = obj(result)
        if calls.is_error(members):
            self._host.record.error_type = calls.TOOL_ERROR
        self._joined[self._host] = calls.is_error(members) or calls.needs_input(members)

    def raised(self, error: BaseException) -> None:
        self._host.record.error_type = calls.error_code(error)
        self._joined[self._host] = True
