"""What every framework must record for a run. A subclass adds an `app` fixture."""

import asyncio
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import pytest

from tests.stack.agent_frameworks.server import SERVER
from tests.support import openai_replies as replies
from tests.support.http import STALL, sse_reply
from tests.support.tool_contract import MARKER, assert_no_marker, root_of
from tests.support.unchanged import assert_unchanged

QUESTION, ANSWER = f"Weather in {MARKER}?", f"Sunny in {MARKER}."
CHAT = "chat gpt-4o-mini"
WHO = {"user_id": "u1", "tenant_id": "acme", "session_id": "s1"}


def lookup(city: str) -> str:
    """Look up the weather.

    Args:
        city: Where.
    """
    return f"Sun over {city}"


def asks(name="lookup", arguments=None, call_id="call_1"):
    return replies.chat(tool_calls=[replies.tool_call(call_id, name, **arguments or {"city": MARKER})])


def said(span, direction):
    return json.loads(span.attributes[f"gen_ai.{direction}.messages"])[-1]["parts"][0]["content"]


class App(NamedTuple):
    """`ask(function)` puts the question to an agent with that tool, as `WHO`, and returns the answer."""

    ask: Callable
    tree: list
    answers: Callable = replies.chat  # makes the reply with which the model ends a run

    def program(self, *script, function=lookup):
        def program():
            SERVER.script(*script or (asks(), self.answers(ANSWER)))
            return self.ask(function)

        async def program_async():
            return await program()

        return program_async if inspect.iscoroutinefunction(self.ask) else program

    def call(self, *script):
        program = self.program(*script)
        return asyncio.run(program()) if inspect.iscoroutinefunction(program) else program()

    def tool_driver(self):
        """For the tool contract."""

        def run(function, name, arguments):
            SERVER.script(asks(name, arguments), self.answers(ANSWER))
            return self.ask(function)

        async def run_async(*arguments):
            return await run(*arguments)

        return run_async if inspect.iscoroutinefunction(self.ask) else run


class RunContract:
    def test_a_run_is_one_trace(self, telemetry, app):
        assert assert_unchanged(telemetry, app.program(), requests=SERVER.requests) == ANSWER
        assert telemetry.tree() == app.tree
        root = root_of(telemetry).attributes
        assert (root["app.outcome"], root["app.llm_calls"], root["app.tool_calls"]) == ("success", 2, 1)
        assert (root["gen_ai.usage.input_tokens"], root["gen_ai.usage.output_tokens"]) == (46, 14)
        assert root["app.cost_usd"] > 0
        for span in telemetry.spans:
            assert (span.attributes["app.tenant"], span.attributes["gen_ai.conversation.id"]) == (
                "acme",
                "s1",
            )
            assert "app.user.id_hash" in span.attributes
        assert_no_marker(telemetry)

    def test_the_root_has_the_question_and_the_answer(self, telemetry, app):
        telemetry.instrument(capture_content=True)
        app.call()
        assert (said(root_of(telemetry), "input"), said(root_of(telemetry), "output")) == (QUESTION, ANSWER)
        assert f"Sun over {MARKER}" in telemetry.named("chat")[1].attributes["gen_ai.input.messages"]

    def test_openinference(self, telemetry, app):
        telemetry.instrument(capture_content=True, convention="openinference")
        app.call()
        kinds = [span.attributes["openinference.span.kind"] for span in telemetry.spans]
        assert kinds[-4:] == ["AGENT", "LLM", "TOOL", "LLM"]
        root = root_of(telemetry).attributes
        assert (QUESTION in root["input.value"], ANSWER in root["output.value"]) == (True, True)
        assert not [key for span in telemetry.spans for key in span.attributes if key.startswith("gen_ai.")]

    def test_failed(self, telemetry, app):
        def program():
            try:
                return app.call(replies.refusal(400, MARKER))
            except Exception as error:
                return type(error), str(error)  # Its chain of causes may be a loop, or hold addresses.

        assert_unchanged(telemetry, program)
        root = root_of(telemetry)
        assert (root.status.status_code.name, root.attributes["app.outcome"]) == ("ERROR", "error")
        assert root.attributes["error.type"].endswith(("Error", "Exception"))
        assert_no_marker(telemetry)

    async def test_cancelled_while_the_model_answers(self, telemetry, app):
        if not inspect.iscoroutinefunction(app.ask):
            pytest.skip("only a task can be cancelled")
        telemetry.instrument()
        async with asyncio.timeout(60):
            task = asyncio.create_task(app.program(sse_reply([STALL]))())
            await asyncio.sleep(0)
            await asyncio.to_thread(SERVER.stalled.wait, 50)
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
            SERVER.release()
            while telemetry.open:
                await asyncio.sleep(0.01)
        root = root_of(telemetry)
        assert (root.status.status_code.name, root.attributes["app.outcome"]) == ("UNSET", "cancelled")


def turn(*roots):
    """The tree of a run with one tool call, beneath these spans."""
    depth = "  " * len(roots)
    above = ["  " * level + name for level, name in enumerate(roots)]
    return [*above, depth + CHAT, depth + "execute_tool lookup", depth + CHAT]
