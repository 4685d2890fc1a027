import pytest
import smolagents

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
from tests.support.tool_contract import Framework, ToolContract, root_of
from tests.support.unchanged import assert_unchanged


def answers(text):
    return asks("final_answer", {"answer": text}, "call_2")


def agent(function=lookup, kind=smolagents.ToolCallingAgent, name="helper", **options):
    model = smolagents.OpenAIServerModel(replies.MODEL)
    return kind([smolagents.tool(function)], model, name=name, verbosity_level=-1, **options)


def plain(function):
    return str(agent(function).run(QUESTION, additional_args=WHO))


def streamed(function):
    *_, last = agent(function, stream_outputs=True).run(QUESTION, stream=True, additional_args=WHO)
    return str(last.output)


class TestContracts(RunContract, ToolContract, ReplayContract):
    @pytest.fixture(params=[plain, streamed])
    def app(self, request):
        return App(request.param, turn("invoke_agent helper"), answers)

    @pytest.fixture
    def framework(self):
        return Framework(App(plain, [], answers).tool_driver())


def test_tools_that_written_code_calls_in_its_thread(telemetry, server):
    telemetry.instrument(capture_content=True)
    server.script(replies.chat("<code>\nfinal_answer(lookup('Oslo'))\n</code>"))
    assert agent(kind=smolagents.CodeAgent).run(QUESTION, return_full_result=True).output == "Sun over Oslo"
    assert telemetry.tree() == turn("invoke_agent helper")[:3]
    assert telemetry.attributes("execute_tool")["gen_ai.tool.call.arguments"] == '{"city":"Oslo"}'
    assert said(root_of(telemetry), "output") == "Sun over Oslo"


def test_a_managed_agent(telemetry, server):
    telemetry.instrument()
    server.script(asks("scout", {"task": "Look."}), answers("Seen."), answers(ANSWER))
    agent(managed_agents=[agent(name="scout", description="Looks.")]).run(QUESTION)
    assert telemetry.tree()[2:5] == ["  execute_tool scout", "    invoke_agent scout", f"      {CHAT}"]


def test_step_limit(telemetry, server):
    telemetry.instrument()
    server.script(asks(), replies.chat())
    agent(max_steps=1).run(QUESTION)
    assert root_of(telemetry).attributes["app.outcome"] == "step_limit"


def test_abandoned(telemetry, server):
    def program():
        server.script(asks())
        steps = agent().run(QUESTION, stream=True)
        next(steps)
        steps.close()

    assert_unchanged(telemetry, program)
    assert root_of(telemetry).attributes["app.outcome"] == "abandoned"
