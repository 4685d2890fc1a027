import json

from openinference.instrumentation import (
    using_metadata,
    using_prompt_template,
    using_session,
    using_tags,
    using_user,
)

import spanloom
from tests.api.test_turn import ask


def test_openinference_context(telemetry):
    telemetry.instrument(convention="openinference", capture_content=True)
    with (
        using_session("s-1"),
        using_user("u-42"),
        using_metadata({"plan": "pro", "owner": "ops@example.com"}),
        using_tags(["beta"]),
        using_prompt_template(template="Say {x}", version="v2", variables={"x": "hi"}),
        spanloom.step("outer"),
    ):
        ask()
    for span in telemetry.spans:
        attributes = span.attributes
        assert (attributes["session.id"], attributes["tag.tags"]) == ("s-1", ("beta",))
        assert attributes["user.id"] == attributes["app.user.id_hash"] != "u-42"
        assert json.loads(attributes["metadata"]) == {"plan": "pro", "owner": "<EMAIL>"}
    assert {key: value for key, value in telemetry.attributes("chat").items() if "template" in key} == {
        "llm.prompt_template.template": "Say {x}",
        "llm.prompt_template.version": "v2",
        "llm.prompt_template.variables": '{"x":"hi"}',
    }


def test_template_and_variables_are_content(telemetry):
    telemetry.instrument(convention="both")
    with using_prompt_template(template="private-text", version="v2", variables={"x": "private-text"}):
        ask()
    assert telemetry.attributes()["gen_ai.prompt.version"] == "v2"
    assert b"private-text" not in telemetry.otlp_bytes()


def test_innermost_stated_session_wins(telemetry):
    telemetry.instrument()
    with using_session("outer"), spanloom.turn(session="stated"):
        ask()
        with using_session("inner"):
            ask()
    assert [span.attributes["gen_ai.conversation.id"] for span in telemetry.spans] == [
        "stated",
        "stated",
        "inner",
    ]
