import json

import pytest

from spanloom.testing import replay
from tests.stack.self_tracing.frameworks import FRAMEWORKS
from tests.stack.self_tracing.script import ANSWER
from tests.support.replay_contract import RECORDED, case_with


@pytest.mark.parametrize("method", ["run_sync", "run", "stream"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_replay_runs_only_a_read_only_tool(model, framework, method):
    ran = []

    def lookup(city: str) -> str:
        """Finds a city."""
        ran.append(city)
        return "Sun, for real"

    def told(city, **options):
        def application(question):
            return getattr(framework(model.url, lookup), method)()

        result = replay(case_with({"city": city}), application, **options)
        assert (result.after.answer.strip(), result.after.tools) == (ANSWER, ["lookup"])
        assert result.after.input_tokens == 46
        return json.dumps(model.requests[-1]["messages"][-1])

    assert RECORDED in told("MARKER-argument")
    assert "lookup was not run" in told("Oslo")
    assert ran == []
    assert "Sun, for real" in told("Oslo", read_only=["lookup"])
