import base64
import json
import random
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from benchmarks.redaction import corpus, generated
from benchmarks.redaction.score import score
from spanloom.privacy.policy.policy import Treatment
from spanloom.privacy.redact import credentials, personal, phones, scanner, secret_names
from spanloom.privacy.redact.rules import Counts
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Inference, Retrieval
from tests.privacy.helpers import Turn, gate, scanned_whole
from tests.support.secrets import API_KEY, CARD, EMAIL, PASSWORD

REDACTOR = gate().redactor(Treatment.REDACT)
CASES = list(corpus.written("tuning"))
SPELT_OUT = "tom at example dot com"
POSITIVE = [case for case in CASES if case.secrets and SPELT_OUT not in case.text]
BLOB = base64.b64encode(random.Random(1).randbytes(3000)).decode()


def forgetful():
    return gate().redactor(Treatment.REDACT)


def redacted(value):
    return REDACTOR.value(value, Counts())


def test_the_tuning_corpus():
    result = score(CASES)["hard cases"]
    assert result.missed == [f"reach me at {SPELT_OUT}"]
    # These cannot be told from North American numbers and an IP address.
    assert [text.split()[0] for text in result.changed] == ["Totals", "OID", "Part", "Matrix"]


def test_generated_personal_data_secrets_and_ordinary_texts():
    scores = score(generated.cases("tuning", rounds=2))
    for group in ("personal data", "named secrets"):
        assert scores[group].found.total() >= 0.98 * scores[group].labelled.total() > 0
    assert [text for each in scores.values() for text in each.changed] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"To {EMAIL}, pay {CARD} 123.", "To <EMAIL>, pay <CARD> 123."),
        ("+44 20 7946 0958 (415) 555-2671 123-45-6789", "<PHONE> <PHONE> <SSN>"),
        ("DE89 3704 0044 0532 0130 00 from 10.1.2.3", "<IBAN> from <IP_ADDRESS>"),
        ("postgres://app:p@ss@db.example.com/x", "postgres://app:<PASSWORD>@db.example.com/x"),
        ("415-555-0132@sms.example.com", "<EMAIL>"),
        (r"cut {\"to\": \"dana\u0040example.com", r"cut {\"to\": \"<EMAIL>"),
        (r"cut [jos\u00e9@example.com, 4111\u00a01111\u00a01111\u00a01111", "cut [<EMAIL>, <CARD>"),
        ("\\u4e2d\\/" * 20_000, "\\u4e2d\\/" * 20_000),
        (r"nothing in a\u0040b or c\/d", r"nothing in a\u0040b or c\/d"),
        ('{"card": 4111111111111111, "n": 1}', '{"card":"<CARD>","n":1}'),
        (f'{{"a": "{EMAIL}", "a": 1}}', '{"a": "<EMAIL>", "a": 1}'),
        (f"half \ud83d a pair, {EMAIL}", "half ? a pair, <EMAIL>"),
        (f"![a](data:image/png;base64,{BLOB}) b", "![a](<image/png, 3000 bytes>) b"),
        (f"see {BLOB} b", "see <base64, 3000 bytes> b"),
        ("see\n" + "\n".join(re.findall(".{1,76}", BLOB)) + "\nb", "see\n<base64, 3039 bytes>\nb"),
        ("ACGT" * 200 + " " + "x" * 900, "ACGT" * 200 + " " + "x" * 900),
    ],
    ids=range(16),
)
def test_replacements(text, expected):
    assert redacted(text) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"Password": {"old": 1}, "apiKeys": ["a"]}, {"Password": "<SECRET>", "apiKeys": "<SECRET>"}),
        ({EMAIL: 1, "b" + EMAIL: 2}, {"<EMAIL> 0": 1, "<EMAIL> 1": 2}),
        ([{"name": "DB_PASSWORD", "value": "a"}], [{"name": "DB_PASSWORD", "value": "<SECRET>"}]),
        ([["X-Api-Key", "a"], ["token", "count"]], [["X-Api-Key", "<SECRET>"], ["token", "count"]]),
        ({"phone": 4155550132, "n": [4111111111111111.0]}, {"phone": "<PHONE>", "n": ["<CARD>"]}),
        ({"auth": ["u", "pw"], "phones": ["4155550132"]}, {"auth": ["u", "<SECRET>"], "phones": ["<PHONE>"]}),
        ({"user": "u", "pass": "swordfish"}, {"user": "u", "pass": "<SECRET>"}),
        ({"COHERE_KEY": "hunter22", "X-Auth-Key": "a"}, {"COHERE_KEY": "<SECRET>", "X-Auth-Key": "<SECRET>"}),
        ({"pass": "yes", "order_id": 4111111111111111, "cache_key": "3b8f1c9d2e7a4f60b5c8"}, None),
        ({"max_tokens": 5, "password": None, "has_token": True}, None),
    ],
)
def test_structure_gives_secrets_away(value, expected):
    assert redacted([value]) == [expected or value]


@pytest.mark.parametrize(
    "marked",
    [
        "AZURE_OPENAI_KEY=[abc]",
        "DB_PASS=[swordfish]",
        "PINECONE_KEY=[my-secret-value]",
        "SEARCH_KEY=[ABCD1234]",
        "X-Custom-Key: [plain]",
        "auth=('u', '[pw]')",
        "auth='bob:[hunter]'",
        "pw [swordfish]",
        "pwd [hunter2!]",
        "user bob pass [hunter22]",
        "Password:\n[hunter2]",
        "PIN: [4821]",
        "- name: DB_PASSWORD\n  value: [tr0ub4dor3]",
        '<add key="ApiKey" value="[tr0ub4dor3]"/>',
        "| password | [tr0ub4dor3] |\n| password | varchar(255) |",
        "Password\t[tr0ub4dor3]",
        "password: |\n  [tr0ub4dor3]",
        "setPassword('[tr0ub4dor3]') setPassword(value1234)",
        "api_key=SecretStr('[swordfish]')",
        "api_key: str = '[tr0ub4dor3]'",
        "next=%3Fpassword%3D[tr0ub4dor3]",
        "API key for prod: [tr0ub4dor3]",
        "ENV MAPS_API_KEY [swordfish]",
        "sshpass -p [swordfish] ssh host; redis-cli -h cache -a [swordfish]",
        "bob:[swordfish]@tcp(db:3306)/shop jdbc:oracle:thin:bob/[swordfish]@db:1521/shop",
        "[dana\\_lee\\@example.com], [dana&#64;example.com]",
        "[415\u2011555\u20110132] or wa.me/[14155550132]",
        "Phone:\r\n\r\n[467 3395]",
        "[(415) 555-0132, ext. 12]",
        "[+1 415 555 0132 x204]",
        "[78 651 450] (mobile)",
        "[6759649826438453]",
        "[213142516742346]",
        "[5018 6466 7909]",
        "card [584528792610]",
        "[219-09-9999]-2.pdf",
        "w2_[219_09_9999]",
        "https://wiki.test/(S([lit3py55t21z5v55vlm25s55]))/a",
        "f.DATE_KEY=d.DATE_KEY and db_pass = :p",
        "bypass=true first_pass=12 pass: 12",
        "pw changed",
        "SET pwd=$12, password = crypt(?) WHERE a.api_key = b.api_key",
        "scores 85 90 78 92 88",
        "Mozilla/5.0 (X11; rv:1.9.2.20) Chrome/120.0.0.0",
        "The tool call failed at 1735689600",
        "order #4111111111111111",
        "10.1016/j.cell.2020.01.021",
        "s3://b/2026/03/09/0930-001234.json",
    ],
)
def test_exactly_what_is_in_brackets_is_replaced(marked):
    result = redacted(marked.replace("[", "").replace("]", ""))
    assert re.sub("<[A-Z]+>", "[]", result) == re.sub(r"\[.*?\]", "[]", marked)


WRAPPERS = st.lists(
    st.sampled_from(
        [
            lambda value: [0, "a", value],
            lambda value: {"k": value},
            lambda value: json.dumps({"k": value}),
            lambda value: json.dumps([value], ensure_ascii=False),
        ]
    ),
    max_size=4,
)
BETWEEN = st.sampled_from(["", " ", "\n", "\t", "\r\n", "\x01", "\x0c", "中 ", '" '])


@given(st.lists(st.sampled_from(POSITIVE), min_size=10, max_size=10), BETWEEN, WRAPPERS)
def test_a_secret_is_caught_however_it_is_nested_or_encoded(chosen, before, wrappers):
    for _, text, secrets in chosen:
        value = before + text
        for wrap in wrappers:
            value = wrap(value)
        result = re.sub(r"\\+u[0-9a-f]{4}|\W|<[A-Z_]+>", "", json.dumps(redacted([value])))
        for _, secret in secrets:
            letters = re.sub(r"\W", "", secret, flags=re.ASCII)
            assert len(letters) < 5 or letters not in result


@pytest.mark.parametrize("length", [0, 20])
def test_a_commands_arguments_lose_the_value_of_a_secret_option(length):
    rest = ["--no-password", "--user", "bob", *"x" * length]
    assert redacted({"args": ["--password", "plain", *rest]}) == {"args": ["--password", "<SECRET>", *rest]}


def test_redaction_is_idempotent():
    once = [redacted(case.text) for case in CASES]
    counts = Counts()
    assert REDACTOR.value(once, counts) == once and not counts


# A secret alone touches both ends of its text, where the neighbours in a shared scan begin.
PIECES = [*(case.text for case in CASES), EMAIL, CARD, API_KEY, BLOB, "", "\n", "é", "password="]
TEXTS = st.lists(st.sampled_from(PIECES) | st.sampled_from(PIECES[-8:]) | st.text(max_size=9), max_size=12)


@given(TEXTS)
@example([EMAIL, BLOB, "", CARD, "plain", BLOB[4:]])
def test_one_pass_over_many_texts_gives_what_a_pass_over_each_does(texts):
    assert forgetful().value(texts, Counts()) == [scanned_whole(text, Counts()) for text in texts]


@given(TEXTS, st.sampled_from([{}, {"name": "desk"}]), st.sampled_from([{}, {"metadata": {"by": EMAIL}}]))
def test_messages_and_documents_lose_what_their_texts_would(texts, named, described):
    counts, turn = Counts(), Turn(gate())
    clean = [scanned_whole(text, counts) for text in texts]
    said = turn.admit(Inference(input_messages=[messages.said("user", text) | named for text in texts]))
    assert said.input_messages == [messages.said("user", text) | named for text in clean]
    assert (said.redactions or {}) == {kind.lower(): count for kind, count in counts.items()}
    found = turn.admit(Retrieval(documents=[{"id": "7", "content": text} | described for text in texts]))
    masked = described and {"metadata": {"by": "<EMAIL>"}}
    assert found.documents == [{"id": "7", "content": text} | masked for text in clean]


@given(st.lists(st.text("0123456789abcdef- ", max_size=300) | st.uuids().map(str) | st.sampled_from(PIECES)))
def test_ids_that_are_not_scanned_hold_nothing_to_remove(ids):
    guard = gate(secret_keys=["cafe"])
    admitted = guard.document_ids([{"id": each} for each in ids], Counts())
    assert admitted == [{"id": guard.identifier(each, Counts())} for each in ids]


@given(st.text("0a._ \n\x01é%41", max_size=3), st.booleans())
def test_a_card_is_found_whatever_comes_before_it(before, is_after_a_secret):
    text, lead = before + CARD.replace(" ", ""), [EMAIL] * is_after_a_secret
    expected = scanned_whole(text, Counts())
    assert forgetful().value([*lead, text], Counts())[-1] == expected
    assert forgetful().value([*lead, {"note": text}], Counts())[-1] == {"note": expected}


@given(st.sampled_from(["Tel: ", "call me at ", "card "]), st.text("0123456789 -()", min_size=7, max_size=18))
def test_the_first_scan_passes_over_no_labelled_number(label, digits):
    text = label + digits
    assert redacted(text) == scanned_whole(text, Counts())


def test_a_card_that_is_a_number_is_found_after_another():
    number = int(CARD.replace(" ", ""))
    assert redacted([number, number, 0.4111111111111111]) == ["<CARD>", "<CARD>", 0.4111111111111111]


@given(st.uuids() | st.dates() | st.datetimes() | st.floats(-1e11, 1e11) | st.integers(-(10**12), 10**12))
def test_ordinary_values_survive(value):
    assert redacted([f"was {value}."]) == [f"was {value}."]


def test_every_head_is_bounded():
    """A head that could read on without end would make the search quadratic."""
    every = (
        *credentials.CREDENTIALS,
        *credentials.BLOBS,
        *personal.PERSONAL,
        *phones.PHONES,
        *secret_names.assignments(()),
    )
    for detector in every:
        assert re._parser.parse(detector.head.replace("[a-z]*", "")).getwidth()[1] < 300


def test_the_limit_on_candidates_is_for_a_whole_value(monkeypatch):
    monkeypatch.setattr(scanner, "MAX_CANDIDATES", 2)
    assert forgetful().value([EMAIL, EMAIL, f"to {EMAIL}", "plain"], Counts()) == [
        "<EMAIL>",
        "<EMAIL>",
        "to <WITHHELD>",
        "plain",
    ]


def test_text_after_too_many_candidates_is_withheld(monkeypatch):
    monkeypatch.setattr(scanner, "MAX_CANDIDATES", 3)
    assert (
        redacted(f"{EMAIL} " * 3 + f"{EMAIL} password={PASSWORD} {API_KEY}") == "<EMAIL> " * 3 + "<WITHHELD>"
    )
