"""What a replay must do with a tool, whoever runs it. A subclass adds a `framework` fixture."""

import spanloom
from spanloom.cli import main
from spanloom.testing import load_cases, replay
from tests.support.tool_contract import ARGUMENTS

RECORDED = "Snow, as recorded"


def case_with(arguments=ARGUMENTS, result=RECORDED, name="lookup"):
    return {"question": "Hi", "tool_calls": [{"name": name, "arguments": arguments, "result": result}]}


def replayed(framework, case, **options):
    """The result, and the cities that the tool's body was really run for."""
    ran = []
    program = framework.program(lambda city: ran.append(city) or "Sun, for real")
    return replay(case, lambda question: program(), **options), ran


class ReplayContract:
    def test_a_replay_gives_the_recorded_result(self, framework):
        result, ran = replayed(framework, case_with())
        assert (ran, result.not_run) == ([], [{"name": "lookup", "gave": "recorded"}])
        (call,) = result.after.tool_calls
        assert (call["name"], call["arguments"], call["status"]) == ("lookup", ARGUMENTS, "ok")
        assert RECORDED in str(call["result"])
        assert "tools" not in result.changed

    def test_a_replay_of_an_exported_turn_changes_nothing(self, telemetry, framework, tmp_path):
        telemetry.instrument(capture_content=True)
        framework.call(lambda city: '{"sky": "clear"}')
        spanloom.FileSpanExporter(tmp_path / "spans").export(telemetry.spans)
        assert main(["export", str(tmp_path / "spans"), "-o", str(tmp_path / "cases")]) == 0
        (case,) = load_cases(tmp_path / "cases")
        result, ran = replayed(framework, case | {"question": "Hi"})
        assert (ran, result.refused, result.after.tool_calls) == ([], [], case["tool_calls"])

    def test_a_replay_refuses_other_arguments(self, framework):
        result, ran = replayed(framework, case_with({"city": "Oslo", "days": 2}))
        assert (ran, result.refused) == ([], ["lookup"])
        assert "lookup was not run, because this is a replay" in str(result.after.tool_calls[0]["result"])

    def test_a_replay_runs_a_read_only_tool(self, telemetry, framework):
        telemetry.instrument(tools={"lookup": {"side_effect": "read"}})
        result, ran = replayed(framework, case_with())
        assert (ran, result.not_run, telemetry.spans) == ([ARGUMENTS["city"]], [], [])
        assert "Sun, for real" in str(result.after.tool_calls[0]["result"])
