import pytest
from crewai import LLM, Agent, Crew, Task
from crewai.flow.flow import Flow, start
from crewai.tools import tool

from tests.stack.agent_frameworks.contract import (
    ANSWER,
    CHAT,
    QUESTION,
    WHO,
    App,
    RunContract,
    asks,
    lookup,
    said,
    turn,
)
from tests.support import openai_replies as replies
from tests.support.replay_contract import ReplayContract
from tests.support.tool_contract import Framework, ToolContract, assert_no_marker, root_of

INPUTS = {"question": QUESTION, **WHO}
ROLE = "Expert on {question}"
TURN = turn("invoke_workflow desk", f"invoke_agent {ROLE}")


def agent(function=lookup, role=ROLE, **options):
    llm = LLM(model=replies.MODEL)
    return Agent(
        role=role,
        goal="Help.",
        backstory="Kind.",
        llm=llm,
        tools=[tool(function)],
        max_retry_limit=0,
        **options,
    )


def task(helper, **options):
    return Task(description="Answer: {question}", expected_output="A sentence.", agent=helper, **options)


def crew(function=lookup, **options):
    helper = agent(function)
    return Crew(name="desk", agents=[helper], tasks=[task(helper)], tracing=False, **options)


def plain(function):
    return crew(function).kickoff(INPUTS).raw


async def awaited(function):
    return (await crew(function).akickoff(INPUTS)).raw


def streamed(function):
    output = crew(function, stream=True).kickoff(INPUTS)
    list(output)
    return output.result.raw


class TestContracts(RunContract, ToolContract, ReplayContract):
    @pytest.fixture(params=[plain, awaited, streamed])
    def app(self, request):
        return App(request.param, TURN)

    @pytest.fixture
    def framework(self):
        return Framework(App(plain, []).tool_driver())


def test_tasks_in_threads(telemetry, server):
    telemetry.instrument()
    server.script(replies.chat())
    helpers = [agent(max_execution_time=60), agent()]
    tasks = [task(helpers[0], async_execution=True), task(helpers[1])]
    Crew(name="desk", agents=helpers, tasks=tasks, tracing=False).kickoff(INPUTS)
    assert telemetry.tree() == TURN[:3] + TURN[1:3]
    assert_no_marker(telemetry)


def test_a_flow_with_a_lone_agent(telemetry, server):
    class Desk(Flow):
        @start()
        def answer(self):
            return agent(role="helper").kickoff([{"role": "user", "content": QUESTION}]).raw

    telemetry.instrument(capture_content=True)
    server.script(replies.chat(ANSWER))
    Desk(tracing=False).kickoff(INPUTS)
    assert telemetry.tree() == ["invoke_workflow Desk", "  invoke_agent helper", f"    {CHAT}"]
    for span in telemetry.named("invoke"):
        assert (said(span, "input"), said(span, "output")) == (QUESTION, ANSWER)


def test_a_model_that_asks_for_tools_in_text(telemetry, server, monkeypatch):
    telemetry.instrument(capture_content=True)
    server.script(
        replies.chat('Thought: look\nAction: lookup\nAction Input: {"city": "Oslo"}'),
        replies.chat("Thought: done\nFinal Answer: Sunny."),
    )
    desk = crew()
    monkeypatch.setattr(type(desk.agents[0].llm), "supports_function_calling", lambda _: False)
    desk.kickoff(INPUTS)
    assert telemetry.tree() == TURN
    assert telemetry.attributes("execute_tool")["gen_ai.tool.call.arguments"] == '{"city":"Oslo"}'


def test_step_limit(telemetry, server):
    telemetry.instrument()
    server.script(asks(), replies.chat())
    agent(role="helper", max_iter=1).kickoff(QUESTION)
    assert root_of(telemetry).attributes["app.outcome"] == "step_limit"
