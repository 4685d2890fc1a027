"""MCP, on the client and on the server. mcp 2 traces and propagates by itself; mcp 1 does not."""

from importlib.metadata import version

from spanloom.integrations.mcp import client, v1, v2

HOOKS = [*client.HOOKS, *(v1 if version("mcp").startswith("1.") else v2).HOOKS]
