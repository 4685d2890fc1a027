"""MCP tool calls, on the client and on the server. mcp 2 traces and propagates by itself; mcp 1 does not."""

from __future__ import annotations

from importlib.metadata import version

from spanloom.integrations.mcp import v1, v2
from spanloom.integrations.mcp.client import Client
from spanloom.patching.patcher import Patcher
from spanloom.runtime.runtime import Runtime


def install(patcher: Patcher, runtime: Runtime) -> None:
    patcher.observe("mcp.client.session:ClientSession.call_tool", Client(runtime).begin_call)
    generation = v1 if version("mcp").startswith("1.") else v2
    generation.install(patcher, runtime)


HOOKS = [install]
