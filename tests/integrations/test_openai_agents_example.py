from examples import company
from examples.scripted_server import ANSWER
from tests.support import reference
from tests.support.releases import needs


@needs("openai-agents", "mcp>=2")
def test_agent_and_mcp_server_give_one_trace_under_zero_code_launch():
    run = reference.launch("openai_agents_mcp")
    assert (run.process.returncode, run.process.stdout.strip(), run.process.stderr) == (0, ANSWER, "")
    (root,) = run.named("invoke_agent")
    assert run.tree(root) == [
        "invoke_agent enterprise-assistant",
        "  apply_guardrail no_salaries",
        "  chat gpt-4o-mini",
        "  execute_tool create_ticket",
        "    tools/call create_ticket",
        "  execute_tool run_sql",
        "    tools/call run_sql",
        "      SELECT fct_revenue",
        "  chat gpt-4o-mini",
    ]
    totals = root.attributes
    assert (totals["gen_ai.usage.input_tokens"], totals["gen_ai.usage.output_tokens"]) == run.tokens
    assert (totals["app.tool_calls"], totals["gen_ai.conversation.id"]) == (2, company.CONVERSATION_ID)
    assert {span.attributes["mcp.method.name"] for span in run.named("execute_tool")} == {"tools/call"}
    assert b"EMEA" not in run.exported
