from pathlib import Path

from tests.support import openai_replies as replies
from tests.support.launched import run_launched
from tests.support.releases import needs


def model(body):
    if body.get("tools") and body["messages"][-1]["role"] == "user":
        return replies.chat(tool_calls=[replies.tool_call("c1", "save_note", text="MARKER-argument")])(body)
    return replies.chat("This is the MARKER-answer")(body)


@needs("fastapi>=0.170", "langchain>=1")
def test_a_fastapi_service_with_a_langgraph_agent_sends_no_marker(tmp_path):
    run = run_launched(Path(__file__).with_name("fastapi_app.py"), model, tmp_path)
    assert run.output.split() == ["200", "500", "500", "500", "502", "500", "422"]
    assert {name: b"MARKER" in data for name, data in run.signals.items() if data} == dict.fromkeys(
        ("traces", "metrics", "logs", "file"), False
    )
    for kept in (b"IntegrityError", b"OutputParserException", b"in parse", b"OSError: The disk is full"):
        assert kept in run.signals["logs"]
    request = next(span for span in run.spans if span.name == "POST /ask")
    assert request.attributes["url.query"] == "page=2&api_key=<SECRET>"
    assert "invoke_agent assistant" in [span.name for span in run.spans if span.trace_id == request.trace_id]
