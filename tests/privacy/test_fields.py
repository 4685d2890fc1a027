"""Secrets planted in every text field of every record, looked for in all that a backend receives."""

import json

import pytest
from opentelemetry.sdk.trace import SpanProcessor

import spanloom
from spanloom.api.block import current_runtime
from spanloom.kinds import tool
from spanloom.privacy.store import flush, layout, read_content
from spanloom_conventions.model import records
from spanloom_conventions.model.fields import Role
from tests.privacy.helpers import gate
from tests.support import openai_replies as replies
from tests.support.http import Script
from tests.support.secrets import API_KEY, EMAIL

JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJkYW5hIn0.c2lnbmF0dXJlLWJ5dGVz"
# Each text, and the part of it that must not leave.
PLANTED = {
    EMAIL: EMAIL,
    API_KEY: API_KEY,
    JWT: JWT[21:],
    "Bearer mF9B5f41JqM7": "mF9B5f41JqM7",
    "whatsapp:+14155550199": "4155550199",
    "calls/caller_415-555-0132.txt": "555-0132",
    "hr/EMP-219-09-9999.pdf": "219-09-9999",
    "4111 1111 1111 1111": "1111 1111",
    "https://app:s3cr3t@wiki.test/a": "s3cr3t",
    "https://wiki.test/a;jsessionid=1A530637289A03B07199A44E8D531427": "1A530637289A",
    "https://wiki.test/download.aspx?UniqueId=7&tempauth=v1.abc123XYZ": "abc123XYZ",
    "https://wiki.test/s/a.pdf?rlkey=k3j4h5g6f7d8s9a0q1w2e3r4t&dl=0": "k3j4h5g6f7",
}
# These hold only what Spanloom computes. A field is added here only if no text from outside can reach it.
GENERATED = {
    "document_fates",
    "user_id_hash",
    "approver_hash",
    "arguments_hash",
    "operation_id",
    "redactions",
    "content_refs",
}


def planted(kind, text):
    values = {"str": text, "Sequence[str]": (text,), "dict[str, Any]": {"by": text, text: 1}}
    values["list[Document]"] = [{"id": text, "version": text, "source": text}]
    found = {name: values.get(hint.removesuffix(" | None")) for name, hint in kind.annotations.items()}
    return kind(**{name: value for name, value in found.items() if value and name not in GENERATED})


@pytest.mark.parametrize("settings", [{}, {"capture_content": "SPAN_AND_EVENT", "genai_version": "0.1"}])
def test_no_text_field_of_any_record_lets_a_secret_out(telemetry, settings):
    telemetry.instrument(convention="both", **settings)
    at_start, observer = [], SpanProcessor()
    observer.on_start = lambda span, parent_context: at_start.append((span.name, dict(span.attributes)))
    telemetry.provider.add_span_processor(observer)
    for kind in records.RECORD_TYPES:
        assert kind.fields_with(Role.UNSCANNED) - kind.unexported <= GENERATED
        for text in PLANTED:
            current_runtime().start(planted(kind, text)).end()
            late = current_runtime().start(kind())
            vars(late.record).update(vars(planted(kind, text)))
            late.end()
    sent = telemetry.otlp_bytes().decode(errors="replace") + repr(at_start)
    assert len(at_start) == len(telemetry.spans) == 2 * len(PLANTED) * len(records.RECORD_TYPES)
    assert telemetry.metrics()
    assert [secret for secret in PLANTED.values() if secret in sent] == []


@pytest.mark.parametrize("private", [EMAIL, "whatsapp:+14155550199", JWT, "203.0.113.7", "tel:4155550199"])
def test_a_private_conversation_id_or_tenant_gets_a_pseudonym_that_still_joins(telemetry, private):
    telemetry.instrument(hash_key="key")
    for name in (private, private, f"2{EMAIL}"):
        with spanloom.turn("assistant", session=name, tenant=name), spanloom.step("inside"):
            pass
    found = [
        (each.attributes["gen_ai.conversation.id"], each.attributes["app.tenant"]) for each in telemetry.spans
    ]
    pseudonym = f"<HASH:{gate().pseudonym(private)}>"
    assert found[:4] == [(pseudonym, pseudonym)] * 4
    assert pseudonym not in found[4]
    assert gate().exported_id(private) == gate().exported_id(pseudonym) == pseudonym


@pytest.mark.parametrize(
    "ordinary",
    [
        "acme", "Acme Corp", "42", "4111111111111111", "550e8400-e29b-41d4-a716-446655440000",
        "thread_abc123XYZ", "session-2026-03-09T14:00:00", "slack:C024BE91L:1700000000.123456",
        "01ARZ3NDEKTSV4RRFFQ69G5FAV", "chat-4012888888881881", "eu/acme.example.com",
        "doc-0269673936", "thread-ccaaf07e-0753-4565-9530-ef12a9931caf",
        "EF236471-4704-4ED3-B328-2CC63E6D914C",
    ],
)  # fmt: skip
def test_an_ordinary_id_is_left_alone(ordinary):
    assert gate().exported_id(ordinary) == ordinary


def test_tenant_rules_and_the_store_go_by_the_plain_tenant(telemetry, tmp_path):
    telemetry.instrument(content_store=tmp_path, privacy={"tenants": {EMAIL: {"user_content": "hash"}}})
    with spanloom.turn("assistant", tenant=EMAIL, input="MARKER"):
        pass
    flush()
    stored = json.dumps(read_content(telemetry.attributes()["gen_ai.input.messages_ref"], tmp_path))
    assert "<HASH:" in stored and "MARKER" not in stored
    assert list(tmp_path.rglob(f"*{layout.owners(tenants=[EMAIL])[0]}*"))


@pytest.mark.parametrize(
    "prose",
    [
        "I will look up Dana Reyes now",
        "search<|channel|>Dana",
        "search(who='Dana')",
        "查询Dana的工资和最近三个月的考勤记录",
    ],
)
def test_prose_in_a_tool_name_that_the_model_made_up(telemetry, prose):
    telemetry.instrument()
    reply = replies.chat(tool_calls=[replies.tool_call("call_1", prose)])
    replies.client(Script(reply)).chat.completions.create(model=replies.MODEL, messages=[])
    tool.not_found(current_runtime(), prose, "call_1", {})
    tool.not_found(current_runtime(), "get_wether", "call_1", {})
    with spanloom.tool(prose):
        pass
    with spanloom.tool("Web Search"):
        pass
    assert [span.name.removeprefix("execute_tool ") for span in telemetry.spans[1:]] == [
        "<INVALID_NAME>",
        "get_wether",
        "<INVALID_NAME>",
        "Web Search",
    ]
    assert b"Dana" not in telemetry.otlp_bytes()


def test_own_redactors_leave_the_conventions_words_alone(telemetry):
    telemetry.instrument(privacy={"redactors": [str.upper]})
    with spanloom.tool("search"):
        pass
    assert telemetry.one().name == "execute_tool SEARCH"


@pytest.mark.parametrize("link", ["https://wiki.test/find?q={}&page=2", "https://wiki.test/leave#:~:text={}"])
def test_a_documents_link_loses_the_question_or_passage_in_it(telemetry, link):
    telemetry.instrument()
    with spanloom.retrieval("wiki", documents=[{"id": link.format("sick+pay")}]):
        pass
    assert link.format("<SECRET>").encode() in telemetry.otlp_bytes()
    assert b"sick" not in telemetry.otlp_bytes()
