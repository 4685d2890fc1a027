import json
import subprocess
import sys

import pytest
from opentelemetry.trace import Link, Status, StatusCode

import spanloom
from spanloom.testing import Capture, assert_no_leaks
from tests.support import openai_replies as replies
from tests.support.http import Script
from tests.support.secrets import API_KEY, EMAIL, SECRETS

PLACES = {
    "name": lambda span, text: span.update_name(text),
    "value": lambda span, text: span.set_attribute("a", ["b", text]),
    "key": lambda span, text: span.set_attribute(text, 1),
    "escaped": lambda span, text: span.set_attribute("a", json.dumps([json.dumps({"b": f"\n{text}"})])),
    "event": lambda span, text: span.record_exception(ValueError(text)),
    "status": lambda span, text: span.set_status(Status(StatusCode.ERROR, text)),
    "link": lambda span, text: span.add_link(Link(span.context).context, {"a": text}),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("text", "kind"), [(API_KEY, "API_KEY"), ('Zoë "Z"', "marker 1")])
def test_a_leak_is_found_anywhere_and_not_repeated(telemetry, place, text, kind):
    with telemetry.tracer.start_as_current_span("work") as span:
        PLACES[place](span, text)
    with pytest.raises(AssertionError, match=kind) as failure:
        assert_no_leaks(telemetry.spans, 'Zoë "Z"')
    assert text not in str(failure.value)


def ask(text):
    question = [{"role": "user", "content": text}]
    replies.client(Script(replies.chat())).chat.completions.create(model=replies.MODEL, messages=question)


@pytest.mark.parametrize("convention", ["genai", "openinference"])
def test_redacted_content_passes_and_a_marker_in_it_fails(convention):
    with Capture(capture_content=True, convention=convention) as capture:
        ask(f"MARKER {SECRETS} password=abc https://a:b@c/d?sig=e Authorization: Bearer abc12345678")
    ask("not traced")
    assert len(capture.spans) == 1
    capture.assert_no_leaks()
    with pytest.raises(AssertionError, match="marker 2"):
        capture.assert_no_leaks("absent", "MARKER")


def test_logs_are_checked_and_types_can_be_allowed():
    with Capture(capture_content="EVENT_ONLY", privacy={"user_content": "keep"}) as capture:
        ask(EMAIL)
    capture.assert_no_leaks(allow=["EMAIL"])
    with pytest.raises(AssertionError, match=r"EMAIL in gen_ai\.input\.messages of log"):
        capture.assert_no_leaks()


def test_a_check_that_could_not_fail_is_refused():
    with pytest.raises(AssertionError, match="no span"):
        assert_no_leaks([])
    with pytest.raises(ValueError, match="marker"):
        assert_no_leaks([], "")


def test_the_fixture(tmp_path):
    (tmp_path / "test_app.py").write_text("""
import sys
import pytest

def test_the_plugin_loads_nothing():
    assert "opentelemetry.trace" not in sys.modules

@pytest.mark.spanloom(capture_content=True)
def test_turn(spanloom_capture):
    import spanloom
    with spanloom.turn("assistant", input="MARKER"):
        pass
    with pytest.raises(AssertionError, match="marker 1"):
        spanloom_capture.assert_no_leaks("MARKER")
""")
    options = ["--disable-plugin-autoload", "-p", "spanloom.testing.plugin", "--strict-markers"]
    result = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True)
    assert b"2 passed" in result.stdout, result.stdout.decode()


@pytest.mark.parametrize("version", ["1.41", "0.1"])
def test_names_leave_no_secret_in_spans_or_metrics(version):
    source = spanloom.retrieval("postgres://app:pw123@db/docs", documents=[])
    with Capture(genai_version=version) as capture, spanloom.turn(EMAIL), source, spanloom.tool(API_KEY):
        pass
    capture.assert_no_leaks("pw123")
