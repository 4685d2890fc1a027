"""Calls two libraries that trace themselves. Run under zero-code launch."""

import asyncio

from mcp import Client
from mcp.server.mcpserver import MCPServer

from tests.support import anthropic_replies as replies
from tests.support.http import Script


async def call_tool():
    server = MCPServer("documents", log_level="WARNING")
    server.add_tool(lambda query: "found", name="search_docs")
    async with Client(server, mode="legacy") as client:
        await client.call_tool("search_docs", {"query": "plan"})


question = [{"role": "user", "content": "Is ada@example.com on plan?"}]
replies.client(Script(replies.messages())).messages.create(model="claude-x", max_tokens=9, messages=question)
asyncio.run(call_tool())
