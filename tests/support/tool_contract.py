"""What every integration must record for a tool call. A subclass adds a `framework` fixture."""

import asyncio
import gc
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import pytest
from opentelemetry import trace

import spanloom
from tests.support.unchanged import assert_unchanged

MARKER = "wombat7731"
ARGUMENTS = {"city": MARKER, "days": 2}


class Framework(NamedTuple):
    """`run(function, name, arguments)` has a model ask for that tool, and returns the outcome."""

    run: Callable
    call_id: str | None = "call_1"
    sees_unknown_tools: bool = True
    error_type: str = "LookupError"

    @property
    def is_async(self):
        return inspect.iscoroutinefunction(self.run)

    def program(self, body, name="lookup", arguments=ARGUMENTS):
        def lookup(city: str, days: int) -> str:
            """Look up the weather.

            Args:
                city: Where.
                days: How far ahead.
            """
            return body(city)

        async def lookup_async(city: str, days: int) -> str:
            result = body(city)
            return await result if inspect.isawaitable(result) else result

        async def run_async():
            lookup_async.__name__, lookup_async.__doc__ = "lookup", lookup.__doc__
            return await self.run(lookup_async, name, arguments)

        return run_async if self.is_async else lambda: self.run(lookup, name, arguments)

    def call(self, *arguments):
        program = self.program(*arguments)
        return asyncio.run(program()) if self.is_async else program()


def sunny(city):
    return f"Sunny in {city}"


def broken(city):
    raise LookupError(city)


def tool_span(telemetry):
    span = telemetry.one("execute_tool")
    assert len({each.context.trace_id for each in telemetry.spans}) == 1
    return span


def root_of(telemetry):
    (root,) = (span for span in telemetry.spans if span.parent is None)
    return root


def assert_no_marker(telemetry):
    assert MARKER.encode() not in telemetry.otlp_bytes()


class ToolContract:
    @pytest.fixture(autouse=True)
    def quick_collections(self):
        gc.freeze()  # The libraries load much on first use, and each comparison collects garbage four times.

    def test_success(self, telemetry, framework):
        inside = []

        def body(city):
            inside.append(trace.get_current_span().get_span_context().trace_id)
            return sunny(city)

        outcome = assert_unchanged(telemetry, framework.program(body))
        assert not isinstance(outcome, Exception), outcome
        span = tool_span(telemetry)
        assert inside == [0, span.context.trace_id]
        assert (span.name, span.status.status_code.name) == ("execute_tool lookup", "UNSET")
        assert span.attributes["gen_ai.tool.name"] == "lookup"
        assert span.attributes.get("gen_ai.tool.call.id") == framework.call_id
        assert (span.attributes["app.tool.status"], len(span.attributes["spanloom.arguments_hash"])) == (
            "ok",
            12,
        )
        assert "app.tool.error_text" not in span.attributes
        assert "app.keep_reasons" not in root_of(telemetry).attributes
        assert_no_marker(telemetry)

    @pytest.mark.parametrize(
        ("convention", "arguments", "result"),
        [
            ("genai", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
            ("openinference", "input.value", "output.value"),
        ],
        ids=["genai", "openinference"],
    )
    def test_content(self, telemetry, framework, convention, arguments, result):
        telemetry.instrument(capture_content=True, convention=convention)
        framework.call(sunny)
        attributes = tool_span(telemetry).attributes
        assert (json.loads(attributes[arguments]), attributes[result]) == (ARGUMENTS, sunny(MARKER))
        assert attributes.get("openinference.span.kind") == (
            "TOOL" if convention == "openinference" else None
        )

    def test_raising(self, telemetry, framework):
        """The span is an error, also where the framework turns the exception into a result."""
        assert_unchanged(telemetry, framework.program(broken))
        span = tool_span(telemetry)
        assert (span.status.status_code.name, span.attributes["app.tool.status"]) == ("ERROR", "error")
        assert span.attributes["error.type"] == framework.error_type
        assert span.attributes.get("app.tool.args_valid") is not False
        assert "error" in root_of(telemetry).attributes["app.keep_reasons"]
        assert_no_marker(telemetry)

    def test_a_type_error_inside_is_not_the_models_fault(self, telemetry, framework):
        telemetry.instrument()
        with suppress(Exception):
            framework.call(lambda city: city + 1)
        assert tool_span(telemetry).attributes["app.tool.status"] == "error"
        assert False not in [span.attributes.get("app.tool.args_valid") for span in telemetry.spans]

    def test_error_as_the_result(self, telemetry, framework):
        telemetry.instrument()
        framework.call(lambda city: f"Error: upstream 503 for {city}")
        span = tool_span(telemetry)
        assert (span.attributes["app.tool.error_text"], span.status.status_code.name) == (True, "UNSET")
        assert root_of(telemetry).attributes["app.keep_reasons"] == ("error_text",)
        assert_no_marker(telemetry)

    def test_unknown_tool(self, telemetry, framework):
        if not framework.sees_unknown_tools:
            pytest.skip("the application looks its tools up itself")
        assert_unchanged(telemetry, framework.program(sunny, "teleport"))
        span = tool_span(telemetry)
        assert (span.name, span.attributes["error.type"]) == ("execute_tool teleport", "tool_not_found")
        assert span.attributes.get("gen_ai.tool.call.id") == framework.call_id
        assert_no_marker(telemetry)

    def test_bad_arguments(self, telemetry, framework):
        assert_unchanged(telemetry, framework.program(sunny, "lookup", {"town": MARKER}))
        assert tool_span(telemetry).attributes["app.tool.status"] == "error"
        # Over MCP only the server's span can know why.
        assert False in [span.attributes.get("app.tool.args_valid") for span in telemetry.spans]
        assert_no_marker(telemetry)

    def test_the_api_adds_to_the_same_span(self, telemetry, framework):
        def body(city):
            with spanloom.tool("lookup", side_effect="read"):
                return sunny(city)

        telemetry.instrument()
        framework.call(body)
        assert tool_span(telemetry).attributes["app.tool.status"] == "ok"
        assert "read" in [span.attributes.get("app.tool.side_effect") for span in telemetry.spans]

    async def test_cancelled(self, telemetry, framework):
        if not framework.is_async:
            pytest.skip("only a task can be cancelled")
        telemetry.instrument()
        began = asyncio.Event()

        def stall(city):
            began.set()
            return asyncio.Event().wait()

        async with asyncio.timeout(60):
            task = asyncio.create_task(framework.program(stall)())
            task.add_done_callback(lambda _: began.set())  # It may fail or skip before the tool runs.
            await began.wait()
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
            while telemetry.open:
                await asyncio.sleep(0.01)
        span = tool_span(telemetry)
        assert (span.status.status_code.name, span.attributes["app.tool.status"]) == ("UNSET", "cancelled")
