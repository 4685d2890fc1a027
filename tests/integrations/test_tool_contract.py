"""The same tool calls through every framework and the API. tests/stack adds the heavy frameworks."""

import asyncio
import warnings
from contextlib import nullcontext

import pytest

import spanloom
from tests.support import anthropic_replies, google_replies, mcp_server, openai_replies
from tests.support.http import Script
from tests.support.tool_contract import Framework, ToolContract


def chat_script(name, arguments):
    asks = openai_replies.chat(tool_calls=[openai_replies.tool_call("call_1", name, **arguments)])
    return Script(asks, openai_replies.chat())


def is_traced():
    return spanloom.ToolRegistryInstrumentor().is_instrumented_by_opentelemetry


def api(function, name, arguments):
    return spanloom.tool()(function)(**arguments)


def registry(function, name, arguments):
    tools = {"lookup": function}
    if is_traced():
        spanloom.instrument_tools(tools)
    return tools[name](**arguments)


def awaiting(run):
    async def run_async(*arguments):
        return await run(*arguments)

    return run_async


def _langchain_agent(function, name, arguments):
    from langchain_core.tools import tool

    from tests.support import langchain

    model = langchain.calling(openai_replies.tool_call("call_1", name, **arguments))
    return langchain.agent(model, [tool(function)]), langchain.QUESTION


def langchain(*arguments):
    agent, question = _langchain_agent(*arguments)
    return [message.content for message in agent.invoke(question)["messages"]]


async def langchain_async(*arguments):
    agent, question = _langchain_agent(*arguments)
    return [message.content for message in (await agent.ainvoke(question))["messages"]]


def llama_index(function, name, arguments):
    from llama_index.core.tools import FunctionTool, ToolSelection, calling

    selection = ToolSelection(tool_id="call_1", tool_name=name, tool_kwargs=arguments)
    return calling.call_tool_with_selection(selection, [FunctionTool.from_defaults(function)]).content


async def llama_index_agent(function, name, arguments):
    workflow = pytest.importorskip("llama_index.core.agent.workflow")
    from tests.support.llama_index_parts import openai_model

    running = workflow.FunctionAgent(llm=openai_model(chat_script(name, arguments)), tools=[function]).run(
        "Hi"
    )
    try:
        return str(await asyncio.shield(running))
    except asyncio.CancelledError:
        await running.cancel_run()
        raise


async def openai_agents(function, name, arguments):
    agents = pytest.importorskip("agents")
    agents.set_tracing_disabled(True)
    script = chat_script(name, arguments)
    model = agents.OpenAIChatCompletionsModel(openai_replies.MODEL, openai_replies.client(script, True))
    await agents.Runner.run(agents.Agent("helper", model=model, tools=[agents.function_tool(function)]), "Hi")
    return script.bodies


async def mcp(function, name, arguments):
    with warnings.catch_warnings(action="ignore"):  # An old release warns for its first server only.
        server = mcp_server.Server("weather", log_level="CRITICAL")
    server.tool()(function)
    with spanloom.turn("session") if is_traced() else nullcontext():
        async with mcp_server.connected(server) as session:
            return (await session.call_tool(name, arguments)).model_dump()


def _anthropic_runner(is_async, function, name, arguments):
    import anthropic

    if not hasattr(anthropic, "beta_tool"):
        pytest.skip("this release has no tool runner")
    asks = anthropic_replies.messages(content=[anthropic_replies.tool_use("call_1", name, **arguments)])
    script = Script(asks, anthropic_replies.messages())
    tool = (anthropic.beta_async_tool if is_async else anthropic.beta_tool)(function)
    return script, anthropic_replies.client(script, is_async).beta.messages.tool_runner(
        model=anthropic_replies.MODEL,
        max_tokens=50,
        messages=[{"role": "user", "content": "Hi"}],
        tools=[tool],
    )


def anthropic(*arguments):
    script, runner = _anthropic_runner(False, *arguments)
    runner.until_done()
    return script.bodies


async def anthropic_async(*arguments):
    script, runner = _anthropic_runner(True, *arguments)
    await runner.until_done()
    return script.bodies


def _google_chat(is_async, function, name, arguments):
    asks = google_replies.generated(parts=[google_replies.function_call("call_1", name, **arguments)])
    script = Script(asks, google_replies.generated())
    client = google_replies.client(script, is_async)
    return script, client, client.chats.create(model=google_replies.MODEL, config={"tools": [function]})


def google(*arguments):
    script, _client, chat = _google_chat(False, *arguments)
    return chat.send_message("Hi").text, script.bodies


async def google_async(*arguments):
    script, _client, chat = _google_chat(True, *arguments)
    return (await chat.send_message("Hi")).text, script.bodies


BY_HAND = {"call_id": None, "sees_unknown_tools": False}
FRAMEWORKS = {
    "api": Framework(api, **BY_HAND),
    "api_async": Framework(awaiting(api), **BY_HAND),
    "registry": Framework(registry, **BY_HAND),
    "registry_async": Framework(awaiting(registry), **BY_HAND),
    "llama_index": Framework(llama_index, sees_unknown_tools=False),
    "mcp": Framework(mcp, call_id=None, error_type="tool_error"),
} | {
    run.__name__: Framework(run)
    for run in (
        langchain, langchain_async, llama_index_agent, openai_agents, anthropic, anthropic_async, google,
        google_async,
    )
}  # fmt: skip


class TestEveryFramework(ToolContract):
    @pytest.fixture(params=FRAMEWORKS)
    def framework(self, request):
        return FRAMEWORKS[request.param]
