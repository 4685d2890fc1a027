"""An MCP tool call, with client and server in one process and JSON-RPC between them."""

from __future__ import annotations

import asyncio
from typing import Any

from mcp import Client
from mcp.server.mcpserver import MCPServer

from benchmarks.workloads import Workload
from benchmarks.workloads.text import Prose
from benchmarks.workloads.tools import search_docs_async


def tool_call() -> Workload:
    prose, server, loop = Prose(), MCPServer("documents", log_level="WARNING"), asyncio.get_event_loop()
    server.add_tool(search_docs_async, name="search_docs")
    connected: asyncio.Future[Client] = loop.create_future()

    async def stay_connected() -> None:
        async with Client(server, mode="legacy") as client:
            connected.set_result(client)
            await asyncio.Event().wait()

    session = loop.create_task(stay_connected())
    loop.run_until_complete(asyncio.wait([connected, session], return_when=asyncio.FIRST_COMPLETED))

    def call(query: str) -> Any:
        if session.done():
            session.result()
        return connected.result().call_tool("search_docs", {"query": query})

    return Workload(lambda: prose(60), call, is_async=True)
