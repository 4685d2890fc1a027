"""Nested values survive on every supported release of the OpenTelemetry SDK."""

import json

import spanloom
from spanloom.config.otel_providers import TAKES_ANY_VALUE
from spanloom_conventions import read
from tests.support import openai_replies as replies
from tests.support.http import Script


def test_documents_are_nested_where_the_sdk_allows_and_json_elsewhere(telemetry):
    telemetry.instrument(genai_version="0.1")
    documents = [{"id": "plan", "score": 0.8}]
    spanloom.retrieval("docs")(lambda query: documents)("revenue")
    attributes = telemetry.attributes()
    assert isinstance(attributes["gen_ai.retrieval.documents"], str) is not TAKES_ANY_VALUE
    assert read(attributes).documents == documents


def test_event_keeps_a_list_of_mixed_types(telemetry):
    telemetry.instrument(capture_content="EVENT_ONLY")
    function = {"name": "plot", "arguments": '{"points": [1, 2.5]}'}
    history = [{"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]}]
    replies.client(Script(replies.chat()), False).chat.completions.create(model="m", messages=history)
    (event,) = telemetry.logs
    points = event.attributes["gen_ai.input.messages"][0]["parts"][0]["arguments"]["points"]
    assert (list(points) if TAKES_ANY_VALUE else json.loads(points)) == [1, 2.5]
