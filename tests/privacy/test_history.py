from hypothesis import given
from hypothesis import strategies as st

from spanloom.privacy.gate import Gate
from spanloom.privacy.treatments import Counts, Treatment
from tests.api.test_turn import ask
from tests.privacy.helpers import gate, scanned_whole
from tests.support import openai_replies as replies

FILLER = "Revenue rose 4.2% to 1,200,000 by 2026-09-30. " * 40
SECRETS = ["", "", "ops@example.com", "4111 1111 1111 1111", '{"password": "hunter2"}', "4111 1111 1111 1112"]
MESSAGE = st.builds("{1} {0}{2}".format, st.just(FILLER), st.sampled_from(SECRETS), st.integers(0, 3))
SEASONED = Gate(capture=True).redactor(Treatment.REDACT)


def redacted(redactor, messages):
    counts = Counts()
    return redactor.value(messages, counts), dict(counts)


@given(st.lists(MESSAGE, min_size=5, max_size=12))
def test_what_was_seen_before_changes_no_result(messages):
    counts = Counts()
    expected = [scanned_whole(message, counts) for message in messages], dict(counts)
    assert redacted(SEASONED, messages) == expected
    as_lines = [{"text": message} for message in messages * 2]
    assert redacted(SEASONED, as_lines)[0] == [{"text": text} for text in expected[0] * 2]
    assert "ops@" not in repr(SEASONED._history._redacted)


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
