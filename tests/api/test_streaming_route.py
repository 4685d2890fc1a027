"""The recipe for a streaming route, through FastAPI's test client."""

import json
import runpy

import pytest
from fastapi.testclient import TestClient

from spanloom.testing import replay
from tests.support import openai_replies
from tests.support.http import Script
from tests.support.reference import EXAMPLES

ANSWER = "Two to four days."


@pytest.fixture
def service(monkeypatch):
    client = openai_replies.client(Script(openai_replies.chat(ANSWER)), True)
    monkeypatch.setattr("openai.AsyncOpenAI", lambda: client)
    return runpy.run_path(str(EXAMPLES / "streaming_service.py"))


def test_the_turn_has_the_question_and_the_answer(telemetry, service):
    telemetry.instrument(capture_content=True)
    body = {"text": "How long?", "session": "s-1", "user": "u-1042"}
    frames = TestClient(service["app"]).post("/ask", json=body).text.split("\n\n")[:-1]
    assert len(frames) > 1
    assert "".join(json.loads(frame.removeprefix("data: ")) for frame in frames) == ANSWER
    turn, chat = telemetry.one("invoke_agent helpdesk"), telemetry.one("chat")
    said = [json.loads(turn.attributes[f"gen_ai.{side}.messages"]) for side in ("input", "output")]
    assert [[part["content"] for part in each["parts"]] for (each,) in said] == [["How long?"], [ANSWER]]
    assert chat.parent.span_id == turn.context.span_id
    assert {"app.user.id_hash", "app.ttft_ms", "app.cost_usd"} <= set(turn.attributes)
    assert turn.attributes["gen_ai.conversation.id"] == "s-1"
    assert not [text for text in (b"u-1042", b"data: ") if text in telemetry.otlp_bytes()]


def test_the_function_and_the_route_can_be_replayed(service):
    def route(question):
        return service["ask"](service["Question"](text=question, session="s", user="u"))

    for function in (service["answer"], route):
        assert replay({"question": "How long?", "answer": ANSWER}, function).changed == []


def test_the_manual_shows_the_example():
    manual = (EXAMPLES.parent / "docs" / "api.md").read_text()
    assert manual.split("```py\n")[1].split("```")[0] in (EXAMPLES / "streaming_service.py").read_text()
