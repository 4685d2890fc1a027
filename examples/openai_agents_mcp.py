"""An OpenAI Agents assistant whose tools are in an MCP server, with no tracing code in either process."""

import asyncio
import os
import sys
import sysconfig
from pathlib import Path

import company
from agents import Agent, GuardrailFunctionOutput, RunConfig, Runner, input_guardrail, set_tracing_disabled
from agents.mcp import MCPServerStdio

set_tracing_disabled(True)  # The SDK would upload its own traces to OpenAI.


@input_guardrail(run_in_parallel=False)
def no_salaries(context, agent, question) -> GuardrailFunctionOutput:
    return GuardrailFunctionOutput(None, tripwire_triggered="salary" in str(question).lower())


def warehouse() -> MCPServerStdio:
    """A server on stdio inherits neither the launcher nor the environment, so both are handed on."""
    command = [sys.executable, str(Path(__file__).with_name("warehouse_mcp_server.py"))]
    if "OTEL_TRACES_EXPORTER" in os.environ:
        command.insert(0, str(Path(sysconfig.get_path("scripts"), "opentelemetry-instrument")))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    environment["OTEL_SERVICE_NAME"] = "warehouse"
    parameters = {"command": command[0], "args": command[1:], "env": environment}
    return MCPServerStdio(parameters, cache_tools_list=True, client_session_timeout_seconds=60)


async def main() -> None:
    async with warehouse() as server:
        await server.list_tools()
        agent = Agent(
            company.AGENT_NAME,
            model=company.CHAT_MODEL,
            instructions=company.INSTRUCTIONS,
            mcp_servers=[server],
            input_guardrails=[no_salaries],
        )
        result = Runner.run_streamed(
            agent, company.QUESTION, run_config=RunConfig(group_id=company.CONVERSATION_ID)
        )
        async for _ in result.stream_events():
            pass
        print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main())
