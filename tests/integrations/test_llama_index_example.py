import pytest

from examples import company
from tests.support.reference import assert_reference_trace, launch

pytest.importorskip("llama_index.core.agent.workflow", reason="the example needs workflow agents")


@pytest.mark.parametrize("convention", ["genai", "openinference"])
def test_example_gives_the_reference_trace_under_zero_code_launch(convention):
    run = launch("llama_index_agent", convention=convention)
    root = assert_reference_trace(run, convention)
    conversation, call_id = {
        "genai": ("gen_ai.conversation.id", "gen_ai.tool.call.id"),
        "openinference": ("session.id", "tool.id"),
    }[convention]
    turn = [span for span in run.spans if span.trace_id == root.trace_id]
    assert {span.attributes[conversation] for span in turn} == {company.CONVERSATION_ID}
    assert len({span.attributes[call_id] for span in run.named("execute_tool")}) == 3
