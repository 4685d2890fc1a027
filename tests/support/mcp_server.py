"""An MCP server for either generation of the SDK. As a script it traces itself into a file.

python -m tests.support.mcp_server SPAN_FILE [LISTENING_SOCKET]
"""

import asyncio
import json
import socket
import sys
from contextlib import asynccontextmanager
from importlib.metadata import version

import mcp
from opentelemetry import baggage, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

import spanloom

IS_V1 = version("mcp").startswith("1.")
if IS_V1:
    from mcp.server.fastmcp import Context, Image
    from mcp.server.fastmcp import FastMCP as Server
else:
    from mcp.server.mcpserver import Context, Image
    from mcp.server.mcpserver import MCPServer as Server


def build(tracer):
    server = Server("weather", log_level="CRITICAL")

    @server.tool()
    def weather(city: str) -> str:
        """Look up the weather."""
        with tracer.start_as_current_span("own"):
            return f"Sunny in {city}"

    @server.tool()
    def fail(city: str) -> str:
        raise KeyError(city)

    @server.tool()
    async def stall() -> str:
        with tracer.start_as_current_span("stalled"):
            await asyncio.Event().wait()

    @server.tool()
    def chart():
        return ["Rainfall", Image(data=b"x" * 3000, format="png")]

    @server.tool()
    def echo_meta(context: Context) -> str:
        return json.dumps({"meta": dict(context.request_context.meta), "baggage": dict(baggage.get_all())})

    @server.resource("report://{city}")
    def report(city: str) -> str:
        with tracer.start_as_current_span("own", record_exception=False, set_status_on_exception=False):
            raise KeyError(city)

    @server.resource("notes://{city}")
    def notes(city: str) -> str:
        return f"It rains in {city}"

    @server.prompt()
    def plan(city: str) -> str:
        return f"Plan a day in {city}"

    return server


@asynccontextmanager
async def connected(server, **options):
    """A session with a server in this process."""
    if IS_V1:
        from mcp.shared.memory import create_connected_server_and_client_session

        manager = create_connected_server_and_client_session(server._mcp_server)
    else:
        manager = mcp.Client(server, **options)
    async with manager as client:
        yield getattr(client, "session", client)


def main(span_file, descriptor=None):
    with open(span_file, "a") as file:
        exporter = ConsoleSpanExporter(out=file, formatter=lambda span: span.to_json(None) + "\n")
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        spanloom.instrument()
        server = build(provider.get_tracer("server"))
        if descriptor is None:
            server.run()
        else:
            import uvicorn

            config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
            uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main(*sys.argv[1:])
