import gc
import warnings

import pytest
from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.knowledge.document import Document
from agno.knowledge.knowledge import Knowledge
from agno.models.openai import OpenAIChat
from agno.team import Team
from agno.tools import tool
from agno.workflow import Parallel, Step, Workflow

from tests.stack.agent_frameworks.contract import (
    ANSWER,
    CHAT,
    QUESTION,
    App,
    RunContract,
    asks,
    lookup,
    said,
    turn,
)
from tests.support import openai_replies as replies
from tests.support.replay_contract import ReplayContract
from tests.support.tool_contract import MARKER, Framework, ToolContract, assert_no_marker, root_of
from tests.support.unchanged import assert_unchanged

WHO = {"user_id": "u1", "session_id": "s1", "metadata": {"tenant_id": "acme"}}


@pytest.fixture(autouse=True)
def quiet(monkeypatch):
    """Its log has the time of day, and tracebacks with the frames of any wrapper."""
    from agno.utils import log

    for logger in (log.agent_logger, log.team_logger, log.workflow_logger):
        monkeypatch.setattr(logger, "disabled", True)


def agent(function=lookup, name="helper", **options):
    return Agent(name=name, model=OpenAIChat(replies.MODEL), tools=[function], telemetry=False, **options)


def plain(function):
    return agent(function).run(QUESTION, **WHO).content


async def awaited(function):
    return (await agent(function).arun(QUESTION, **WHO)).content


def streamed(function):
    return "".join(event.content or "" for event in agent(function).run(QUESTION, stream=True, **WHO))


async def streamed_async(function):
    return "".join(
        [event.content or "" async for event in agent(function).arun(QUESTION, stream=True, **WHO)]
    )


class TestContracts(RunContract, ToolContract, ReplayContract):
    @pytest.fixture(params=[plain, awaited, streamed, streamed_async])
    def app(self, request):
        return App(request.param, turn("invoke_agent helper"))

    @pytest.fixture(params=[plain, awaited])
    def framework(self, request):
        return Framework(App(request.param, []).tool_driver())


def test_abandoned(telemetry, server):
    def program():
        # Agno leaves the model's stream open, and whether its socket warns depends on the collector's order.
        warnings.simplefilter("ignore", ResourceWarning)
        server.script(replies.chat(ANSWER))
        events = agent().run(QUESTION, stream=True)
        first = next(events).content
        events.close()
        gc.collect()
        return first

    assert_unchanged(telemetry, program)
    assert root_of(telemetry).attributes["app.outcome"] == "abandoned"


@pytest.mark.parametrize("stream", [False, True])
def test_a_team_delegates(telemetry, server, stream):
    def program():
        delegates = asks("delegate_task_to_member", {"member_id": "helper", "task": "Look."})
        server.script(delegates, replies.chat("Seen."), replies.chat(ANSWER))
        team = Team([agent()], name="desk", model=OpenAIChat(replies.MODEL), telemetry=False)
        result = team.run(QUESTION, stream=stream)
        return [event.content for event in result] if stream else result.content

    assert_unchanged(telemetry, program, requests=server.requests, capture_content=True)
    delegated = ["  execute_tool delegate_task_to_member", "    invoke_agent helper", f"      {CHAT}"]
    assert telemetry.tree() == ["invoke_agent desk", f"  {CHAT}", *delegated, f"  {CHAT}"]
    assert telemetry.attributes("execute_tool")["gen_ai.tool.call.result"] == "Seen."
    assert said(root_of(telemetry), "output") == ANSWER


@pytest.mark.parametrize("stream", [False, True])
def test_a_workflow_with_parallel_steps(telemetry, server, stream):
    telemetry.instrument(capture_content=True)
    server.script(replies.chat(ANSWER))
    steps = Parallel(Step(name="a", agent=agent()), Step(name="b", agent=agent()))
    result = Workflow(name="both", steps=[steps], telemetry=False).run(QUESTION, stream=stream)
    assert list(result) if stream else result.content
    assert telemetry.tree() == ["invoke_workflow both", *["  invoke_agent helper", f"    {CHAT}"] * 2]
    assert ANSWER in said(root_of(telemetry), "output")


def test_memories_written_in_the_background_stay_in_the_trace(telemetry, server):
    telemetry.instrument()
    server.script(replies.chat())
    agent(db=InMemoryDb(), update_memory_on_run=True).run(QUESTION, **WHO)
    assert telemetry.tree() == ["invoke_agent helper", f"  {CHAT}", f"  {CHAT}"]


def test_paused_and_continued(telemetry, server):
    telemetry.instrument()
    server.script(asks(), replies.chat())
    helper = agent(tool(requires_confirmation=True)(lookup), db=InMemoryDb())
    paused = helper.run(QUESTION, **WHO)
    for requirement in paused.active_requirements:
        requirement.confirm()
    helper.continue_run(paused)
    runs = [span.attributes for span in telemetry.named("invoke_agent")]
    assert [(run["app.outcome"], run["gen_ai.conversation.id"]) for run in runs] == [
        ("paused", "s1"),
        ("success", "s1"),
    ]


def test_a_session_that_agno_made_up(telemetry, server):
    telemetry.instrument()
    server.script(replies.chat())
    session = agent().run(QUESTION).session_id
    assert root_of(telemetry).attributes["gen_ai.conversation.id"] == session


def test_knowledge(telemetry):
    class Store:
        def exists(self):
            return True

        def search(self, query, **_):
            return [Document(MARKER, id="d1", embedding=[0.123456])]

    telemetry.instrument()
    Knowledge(name="handbook", vector_db=Store()).search(QUESTION, max_results=3)
    assert "d1" in str(telemetry.attributes("retrieval handbook"))
    assert_no_marker(telemetry)
