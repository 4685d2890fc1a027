"""mcp 2 propagates context and opens spans. For a tool call, its spans and ours become one."""

from __future__ import annotations

from functools import partial
from typing import Any

from opentelemetry.context import get_value
from opentelemetry.trace import SpanKind

from spanloom.formats.members import obj
from spanloom.integrations.mcp import server
from spanloom.integrations.mcp.calls import TOOLS_CALL
from spanloom.integrations.mcp.client import SENDING_KEY
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.native_spans import NativeTracer
from spanloom.runtime.operation import Operation
from spanloom.runtime.runtime import Runtime


def install(patcher: Patcher, runtime: Runtime) -> None:
    def replace_tracer(module: Any, name: str) -> None:
        original = getattr(module, name)
        ours = NativeTracer(original, "mcp-python-sdk", runtime, _covering_operation)
        setattr(module, name, ours)

        def restore() -> None:
            if getattr(module, name) is ours:
                setattr(module, name, original)

        patcher.on_undo(restore)

    patcher.resolve("mcp.shared._otel:_tracer", replace_tracer)
    patcher.observe("mcp.server._otel:OpenTelemetryMiddleware.__call__", partial(_begin_request, runtime))
    patcher.observe("mcp.server.mcpserver.tools.base:Tool.run", server.begin_function)


def _begin_request(runtime: Runtime, middleware: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    request = args[0]
    if request.method != TOOLS_CALL:
        return None
    params, meta = obj(request.params), obj(request.meta)
    return server.begin_serving(runtime, params, meta, request.protocol_version, request.request)


def _covering_operation(name: str, kind: SpanKind) -> Operation[Any] | None:
    if kind is SpanKind.SERVER:
        return server.serving() if name.startswith(TOOLS_CALL) else None
    sending: Any = get_value(SENDING_KEY) if name.startswith(f"MCP send {TOOLS_CALL}") else None
    return None if sending is None or sending.ended else sending
