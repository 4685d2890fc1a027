"""The same agent in each framework, as its own manual writes it. Each names the user in its own way."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass

from tests.stack.self_tracing.script import INSTRUCTIONS, QUESTION, SESSION, TENANT, USER, lookup
from tests.support.openai_replies import MODEL

CALLER = {"user_id": USER, "tenant_id": TENANT}


def openai_client(url):
    import openai

    return openai.AsyncOpenAI(base_url=url, api_key="unused", max_retries=0)


class PydanticAI:
    @dataclass
    class Deps:
        user_id: str
        tenant_id: str

    def __init__(self, url, tool=lookup):
        from pydantic_ai import Agent
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=openai_client(url)))
        self.agent = Agent(model, name="helper", instructions=INSTRUCTIONS, tools=[tool])
        self.options = {"deps": self.Deps(**CALLER), "metadata": {"session_id": SESSION, "topic": QUESTION}}

    def run_sync(self):
        with asyncio.Runner():  # Pydantic AI would leave a loop of its own open.
            return self.agent.run_sync(QUESTION, **self.options).output

    async def run(self):
        return (await self.agent.run(QUESTION, **self.options)).output

    async def stream(self):
        async with self.agent.run_stream(QUESTION, **self.options) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                yield text


class Strands:
    def __init__(self, url, tool=lookup):
        import strands
        from strands.models.openai import OpenAIModel

        self.agent = strands.Agent(
            OpenAIModel(client_args={"base_url": url, "api_key": "unused", "max_retries": 0}, model_id=MODEL),
            name="helper",
            system_prompt=INSTRUCTIONS,
            tools=[strands.tool(tool)],
            callback_handler=None,
            trace_attributes={"session.id": SESSION, "topic": QUESTION},
        )

    def run_sync(self):
        return str(self.agent(QUESTION, invocation_state=dict(CALLER))).strip()

    async def run(self):
        return str(await self.agent.invoke_async(QUESTION, invocation_state=dict(CALLER))).strip()

    async def stream(self):
        async with aclosing(self.agent.stream_async(QUESTION, invocation_state=dict(CALLER))) as events:
            async for event in events:
                if event.get("data"):
                    yield event["data"]


class ADK:
    def __init__(self, url, tool=lookup, model=None):
        from google.adk import Agent
        from google.adk.models.lite_llm import LiteLlm
        from google.adk.runners import InMemoryRunner
        from google.genai import types

        model = model or LiteLlm(f"openai/{MODEL}", api_base=url, api_key="unused", max_retries=0)
        self.runner = InMemoryRunner(
            Agent(name="helper", model=model, instruction=INSTRUCTIONS, tools=[tool])
        )
        message = types.Content(role="user", parts=[types.Part(text=QUESTION)])
        self.options = {"user_id": USER, "session_id": SESSION, "new_message": message}

    async def open_session(self):
        await self.runner.session_service.create_session(
            app_name=self.runner.app_name, user_id=USER, session_id=SESSION, state={"tenant_id": TENANT}
        )

    def run_sync(self):
        asyncio.run(self.open_session())
        return list(self.runner.run(**self.options))[-1].content.parts[0].text

    async def run(self):
        await self.open_session()
        return [event async for event in self.runner.run_async(**self.options)][-1].content.parts[0].text

    async def stream(self):
        from google.adk.agents.run_config import RunConfig, StreamingMode

        await self.open_session()
        config = RunConfig(streaming_mode=StreamingMode.SSE)
        async with aclosing(self.runner.run_async(**self.options, run_config=config)) as events:
            async for event in events:
                if event.partial and event.content.parts[0].text:
                    yield event.content.parts[0].text


class AgentFramework:
    def __init__(self, url, tool=lookup):
        from agent_framework import Agent
        from agent_framework.openai import OpenAIChatCompletionClient

        client = OpenAIChatCompletionClient(model=MODEL, async_client=openai_client(url))
        self.agent = Agent(client, INSTRUCTIONS, name="helper", tools=[tool])
        session = self.agent.create_session(session_id=SESSION)
        self.options = {"session": session, "function_invocation_kwargs": CALLER}

    def run_sync(self):
        return asyncio.run(self.run())

    async def run(self):
        return (await self.agent.run(QUESTION, **self.options)).text

    async def stream(self):
        async with self.agent.run(QUESTION, stream=True, **self.options) as updates:
            async for update in updates:
                if update.text:
                    yield update.text


FRAMEWORKS = [PydanticAI, Strands, ADK, AgentFramework]
