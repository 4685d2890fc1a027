from hypothesis import given
from hypothesis import strategies as st

from spanloom.privacy.policy.gate import Gate
from spanloom.privacy.policy.policy import Treatment
from spanloom.privacy.redact.rules import Counts
from spanloom_conventions.model.messages import message, tool_call, tool_result
from spanloom_conventions.model.records import Inference
from tests.api.test_turn import ask
from tests.privacy.helpers import Turn, gate, scanned_whole
from tests.support import openai_replies as replies

FILLER = "Revenue rose 4.2% to 1,200,000 by 2026-09-30. " * 40
SECRETS = ["", "", "ops@example.com", "4111 1111 1111 1111", '{"password": "hunter2"}', "4111 1111 1111 1112"]
MESSAGE = st.builds("{1} {0}{2}".format, st.just(FILLER), st.sampled_from(SECRETS), st.integers(0, 3))
GATE = Gate(capture=True)
SEASONED = GATE.redactor(Treatment.REDACT)


def redacted(redactor, messages):
    counts = Counts()
    return redactor.value(messages, counts), dict(counts)


@given(st.lists(MESSAGE, min_size=5, max_size=12))
def test_what_was_seen_before_changes_no_result(messages):
    counts = Counts()
    expected = [scanned_whole(text, counts) for text in messages], dict(counts)
    assert redacted(SEASONED, messages) == expected
    assert "ops@" not in repr(SEASONED._cache._redacted)


def exchange(text):
    return [
        message("assistant", [tool_call("call_1", "look", {"query": text, "score": 0.4111111111111111})]),
        message("tool", [tool_result("call_1", text)]),
    ]


@given(st.lists(MESSAGE, max_size=6))
def test_tool_calls_that_were_seen_before_give_the_same_result(texts):
    counts = Counts()
    expected = [each for text in texts for each in exchange(scanned_whole(text, counts))]
    record = Turn(GATE).admit(Inference(input_messages=[each for text in texts for each in exchange(text)]))
    assert record.input_messages == expected
    assert (record.redactions or {}) == {kind.lower(): 2 * count for kind, count in counts.items()}
    assert "ops@" not in repr(SEASONED._cache._redacted)


def test_a_remembered_message_is_not_changed_through_the_first_that_it_came_from():
    def admitted(arguments):
        part = {"type": "tool_call", "name": "look", "arguments": arguments}
        return Turn(GATE).parts(part)[0]["arguments"]

    admitted({"to": "first@example.com", "more": ["plain"]})["more"].append("second@example.com")
    assert admitted({"to": "first@example.com", "more": ["plain"]}) == {"to": "<EMAIL>", "more": ["plain"]}


def test_what_one_policy_found_clean_is_not_clean_for_another():
    text = "Ask ops@example.com about ticket T-4471, with door=opensesame"
    policies = [{"allow": ["EMAIL"]}, {}, {"patterns": {"TICKET": r"T-\d+"}}, {"secret_keys": ["door"]}]
    assert [gate(**policy).redactor(Treatment.REDACT).text(text, Counts()) for policy in policies] == [
        text,
        "Ask <EMAIL> about ticket T-4471, with door=opensesame",
        "Ask <EMAIL> about ticket <TICKET>, with door=opensesame",
        "Ask <EMAIL> about ticket T-4471, with door=<SECRET>",
    ]


def test_stated_no_content_beats_a_content_store(telemetry, tmp_path):
    telemetry.instrument(capture_content=False, content_store=tmp_path / "store")
    ask(replies.chat())
    assert not [key for key in telemetry.attributes() if "messages" in key]
