import subprocess
import sys

import pytest

from examples import company
from tests.support import reference
from tests.support.releases import needs

pytestmark = needs("langchain>=1")  # For create_agent.
CONVERSATION_KEYS = {"genai": "gen_ai.conversation.id", "openinference": "session.id"}


@pytest.mark.parametrize("convention", ["genai", "openinference", "both"])
def test_langchain_example_gives_the_reference_trace(convention, is_async):
    run = reference.launch("langchain_agent", *(["--async"] if is_async else []), convention=convention)
    root = reference.assert_reference_trace(run, convention)
    turn = [span for span in run.spans if span.trace_id == root.trace_id]
    for dialect, key in CONVERSATION_KEYS.items():
        expected = company.CONVERSATION_ID if convention in (dialect, "both") else None
        assert {span.attributes.get(key) for span in turn} == {expected}
    assert root.attributes["app.graph.path"] == ["model", "tools", "tools", "tools", "model"]


def test_runner_draws_only_the_new_trace(tmp_path):
    earlier = tmp_path / "spanloom-traces.jsonl"
    earlier.write_text("a line from an earlier run\n")
    command = [sys.executable, reference.EXAMPLES / "run.py"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=180)
    assert (process.returncode, process.stderr) == (0, "")
    for line in reference.TREE:
        assert line.strip() in process.stdout
    assert earlier.read_text().startswith("a line from an earlier run\n{")
