"""mcp 2 propagates context and opens spans. Where we trace the same request, our span replaces its own."""

from __future__ import annotations

from typing import Any

from opentelemetry.trace import SpanKind

from spanloom.extend import Hook, Installer, NativeTracer, Operation, Patcher, Runtime, Tool
from spanloom.formats.members import obj
from spanloom.integrations.mcp import server
from spanloom.integrations.mcp.calls import TOOLS_CALL
from spanloom.integrations.mcp.client import REQUESTS


class _Request(server.ServedCall):
    def start(self) -> Tool | None:
        request = self.args[0]
        if request.method != TOOLS_CALL:
            return None
        return self.serving(obj(request.params), obj(request.meta), request.protocol_version, request.request)


def _covering_operation(name: str, kind: SpanKind) -> Operation[Any] | None:
    method = name.removeprefix("MCP send ").partition(" ")[0]
    ours = (_Request if method == TOOLS_CALL else None) if kind is SpanKind.SERVER else REQUESTS.get(method)
    call = ours.current() if ours else None
    return call.operation if call else None


def _replace_tracer(patcher: Patcher, runtime: Runtime) -> None:
    def replace(module: Any, name: str) -> None:
        ours = NativeTracer(getattr(module, name), "mcp-python-sdk", runtime, _covering_operation)
        patcher.replace(module, name, ours)

    patcher.resolve("mcp.shared._otel:_tracer", replace)


HOOKS: list[Installer] = [
    _replace_tracer,
    Hook("mcp.server._otel:OpenTelemetryMiddleware.__call__", _Request),
    server.function_listener("mcp.server.mcpserver.tools.base:Tool.run"),
]
