import json
from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloom.privacy.foreign.spans import Source, clean_span
from spanloom.privacy.store import flush, read_content
from spanloom_conventions.model import messages, records
from spanloom_conventions.write.writer import Writer
from tests.privacy.helpers import gate
from tests.support.secrets import API_KEY, EMAIL, PASSWORD, REDACTED, SECRETS

TEXT = f"MARKER {SECRETS}"
CONVERSATION = [messages.message("user", [messages.text(TEXT)])]
CONTENT = {
    "gen_ai.input.messages": json.dumps(CONVERSATION),
    "gen_ai.output.messages": tuple(CONVERSATION),
    "gen_ai.system_instructions": f"not JSON {TEXT}",
    "gen_ai.tool.definitions": json.dumps([messages.tool_definition("f", TEXT)]),
    "gen_ai.retrieval.query.text": TEXT,
    "gen_ai.request.stop_sequences": (TEXT,),
    "gen_ai.prompt": TEXT,
    "gen_ai.prompt.0.content": TEXT,
    "gen_ai.prompt.variable.name": TEXT,
    "gen_ai.completion.0.tool_calls.0.arguments": json.dumps({"q": TEXT}),
    "gen_ai.task.output": TEXT,
    "gen_ai.something.new": TEXT,
    "input.value": TEXT,
    "output.value": json.dumps({"text": TEXT}),
    "llm.input_messages.0.message.content": TEXT,
    "llm.output_messages.1.message.contents.0.message_content.text": TEXT,
    "llm.prompts": (TEXT,),
    "llm.prompts.0.prompt.text": TEXT,
    "llm.prompt_template.variables": json.dumps({"q": TEXT}),
    "llm.tools.0.tool.json_schema": json.dumps({"description": TEXT}),
    "llm.request.functions.0.description": TEXT,
    "retrieval.documents.0.document.content": TEXT,
    "reranker.input_documents.0.document.metadata": json.dumps({"a": TEXT}),
    "embedding.embeddings.0.embedding.text": TEXT,
    "traceloop.entity.input": TEXT,
    "ai.prompt.messages": TEXT,
    "langfuse.observation.input": TEXT,
    "spanloom.input_messages": json.dumps(CONVERSATION),
    "spanloom.texts": json.dumps([TEXT]),
    "spanloom.unmapped.input.value": TEXT,
    "spanloom.unmapped.llm.input_messages.0.message.content": TEXT,
    "http.request.body": TEXT,
    "myapp.userQuestion": TEXT,
    "exception.message": TEXT,
    "llm.anthropic.system": TEXT,
    "gen_ai.customer.name": TEXT,
    "gen_ai.notes_ref": TEXT,
}
METADATA = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.prompt.name": "answer",
    "gen_ai.usage.prompt_tokens": 4,
    "gen_ai.response.finish_reasons": ("stop",),
    "gen_ai.conversation.id": "thread-7",
    "gen_ai.agent.id": "agent-7",
    "gen_ai.input.messages_ref": "s3://bucket/one.json",
    "llm.invocation_parameters": '{"temperature": 0.5, "model": "gpt-4o"}',
    "llm.token_count.total": 9,
    "input.mime_type": "text/plain",
    "retrieval.documents.0.document.id": "4111111111111111",
    "retrieval.documents.0.document.score": 0.5,
    "server.address": "10.0.0.7",
    "http.request.method": "POST",
    "http.request.body.size": 12,
    "event_loop.cycle_id": "28a7f4bb-7bd7-4143-8437-ca76f6da5a0e",
}


@pytest.mark.parametrize("key", CONTENT)
def test_content_is_dropped_by_default_and_redacted_when_on(key):
    assert clean_span(gate(False), {key: CONTENT[key]}).attributes == {}
    clean = clean_span(gate(), {key: CONTENT[key]}).attributes
    assert f"MARKER {REDACTED}" in str(clean.pop(key))
    assert clean == {f"spanloom.redacted.{kind}": 1 for kind in ("email", "card", "api_key")}


@pytest.mark.parametrize("capture", [False, True])
def test_metadata_is_untouched_and_the_input_is_not_changed(capture):
    assert clean_span(gate(capture), METADATA).attributes == METADATA
    given = deepcopy(CONTENT)
    clean_span(gate(capture), given)
    assert given == CONTENT


@pytest.mark.parametrize("policy", [{"user_content": "hash"}, {"user_content": "drop"}])
def test_user_content_follows_its_treatment(policy):
    others = {key: value for key, value in CONTENT.items() if "document" not in key}
    assert "MARKER" not in str(clean_span(gate(**policy), others))


@pytest.mark.parametrize("convention", ["genai", "openinference"])
@pytest.mark.parametrize("kind", records.RECORD_TYPES)
def test_every_content_field_that_a_writer_writes_is_known(kind, convention):
    by_type = {
        "list[Message]": CONVERSATION,
        "list[Part]": CONVERSATION[0]["parts"],
        "list[ToolDefinition]": [messages.tool_definition("f", TEXT)],
        "list[Document]": [messages.document("d", 1, content=TEXT, metadata={"a": TEXT})],
        "list[str]": [TEXT],
        "Sequence[str]": [TEXT],
        "dict[str, Any]": {"a": TEXT},
    }
    names = [name for name in kind.annotations if name in kind.content_fields or name.endswith("documents")]
    record = kind(
        **{name: by_type.get(kind.annotations[name].removesuffix(" | None"), TEXT) for name in names}
    )
    written = Writer(convention).write(record)
    assert "MARKER" in str(written)
    assert "MARKER" not in str(clean_span(gate(False), written))


def test_documents_keep_ids_and_scores():
    documents = json.dumps([{"id": "d1", "score": 0.5, "content": TEXT, "title": TEXT}])
    clean = clean_span(gate(False), {"gen_ai.retrieval.documents": documents}).attributes
    assert clean == {"gen_ai.retrieval.documents": '[{"id":"d1","score":0.5}]'}


def test_events_status_and_stack_trace():
    frame = '  File "/app/a.py", line 3, in main'
    stack = f"Traceback (most recent call last):\n{frame}\n    raise E('MARKER')\nE: {TEXT}"
    events = [
        ("exception", {"exception.type": "E", "exception.message": TEXT, "exception.stacktrace": stack}),
        ("gen_ai.user.message", {"gen_ai.system": "openai", "content": TEXT, "tool_calls": TEXT}),
    ]
    clean = clean_span(gate(False), {}, events, TEXT, name=f"GET /users/{EMAIL}")
    assert clean.events == [
        ("exception", {"exception.type": "E", "exception.stacktrace": frame}),
        ("gen_ai.user.message", {"gen_ai.system": "openai"}),
    ]
    assert (clean.status_text, clean.name) == (None, "GET /users/<EMAIL>")
    clean = clean_span(gate(), {}, events, TEXT)
    assert clean.status_text == f"MARKER {REDACTED}"
    assert clean.events[0][1]["exception.stacktrace"] == stack.replace(SECRETS, REDACTED)


@pytest.mark.parametrize("capture", [False, True])
def test_sql_urls_headers_and_users(capture):
    statement = "SELECT a FROM t WHERE b = 'MARKER' AND password = 7"
    used = gate(capture, user_content="keep")
    given = {
        "db.system": "postgresql",
        "db.statement": statement,
        "db.query.parameter.0": "MARKER",
        "url.full": f"https://me:{PASSWORD}@api.example.com/find?q=MARKER&n=1#MARKER",
        "http.request.header.authorization": ("Custom abc",),
        "http.request.header.x_api_key": ("abc",),
        "user.id": EMAIL,
        "note": f"see {EMAIL}",
    }
    clean = clean_span(used, given, name=statement)
    assert clean.name == "SELECT t"
    assert {key: value for key, value in clean.attributes.items() if key in given} == {
        "db.system": "postgresql",
        "db.statement": "SELECT a FROM t WHERE b = ? AND password = ?",
        "url.full": "https://api.example.com/find?q=REDACTED&n=REDACTED",
        "http.request.header.authorization": "<SECRET>",
        "http.request.header.x_api_key": "<SECRET>",
        "user.id": used.pseudonym(EMAIL),
        "note": "see <EMAIL>",
    }


@pytest.mark.parametrize("key", ["metadata", "order.id", "final_result", "hidden_params", "acme.type"])
def test_an_unknown_key_is_content_only_on_an_ai_librarys_span(key):
    assert clean_span(gate(False), {key: "MARKER"}, source=Source("strands.telemetry")).attributes == {}
    assert key not in clean_span(gate(False), {key: "MARKER", "gen_ai.system": "acme"}).attributes
    assert clean_span(gate(), {key: "MARKER"}, source=Source("litellm")).attributes == {key: "MARKER"}
    ordinary = Source("strands_shop", is_strict=False)
    assert clean_span(gate(False), {key: "MARKER"}, source=ordinary).attributes == {key: "MARKER"}


def test_a_statement_that_failed_is_content():
    statement = "SELECT nothing FROM MARKER"
    assert "MARKER" not in str(
        clean_span(gate(False), {"db.statement": statement}, name=statement, failed=True)
    )


def test_a_statement_that_is_not_sql_is_content():
    assert "MARKER" not in str(
        clean_span(gate(False), {"db.system": "redis", "db.statement": "SET a MARKER"})
    )


def test_invocation_parameters_keep_only_settings():
    given = {"llm.invocation_parameters": json.dumps({"top_p": 1, "user": "MARKER", "api_key": API_KEY})}
    assert clean_span(gate(False), given).attributes == {"llm.invocation_parameters": '{"top_p":1}'}
    assert API_KEY not in str(clean_span(gate(user_content="keep"), given))


def test_tool_rules_and_tiers_apply():
    used = gate(sql_results="drop", tools={"ticket": {"arguments": {"capture": ["title"]}}})
    arguments = '{"title": "Low", "body": "MARKER"}'
    tool = {"tool.name": "ticket", "input.value": arguments, "output.value": "MARKER"}
    assert clean_span(used, tool).attributes == {"tool.name": "ticket", "input.value": '{"title":"Low"}'}
    call = "llm.output_messages.0.message.tool_calls.0.tool_call.function."
    model = {
        "input.value": "MARKER",
        "llm.input_messages.0.message.content": "Hello",
        "llm.input_messages.1.message.role": "tool",
        "llm.input_messages.1.message.content": "MARKER",
        call + "name": "ticket",
        call + "arguments": arguments,
    }
    clean = str(clean_span(used, model))
    assert "Hello" in clean and "Low" in clean and "MARKER" not in clean


def test_a_tenant_narrows():
    used = gate(tenants={"acme": {"user_content": "drop"}})
    assert "input.value" not in clean_span(used, {"app.tenant": "Acme", "input.value": "a"}).attributes
    assert "input.value" in clean_span(used, {"app.tenant": "other", "input.value": "a"}).attributes


def test_hide_variables_cover_the_raw_payload(monkeypatch):
    monkeypatch.setenv("OPENINFERENCE_HIDE_INPUT_TEXT", "true")
    given = {"input.value": "a", "llm.input_messages.0.message.content": "a", "output.value": "b"}
    assert clean_span(gate(), given).attributes == {"output.value": "b"}


def test_with_a_store_only_references_are_left(tmp_path):
    clean = clean_span(
        gate(store=tmp_path), CONTENT | {"user.id": "dana"}, (), TEXT, source=Source(trace_id=5)
    )
    assert "MARKER" not in str(clean)
    assert flush()
    stored = read_content(clean.attributes["llm.input_messages_ref"], tmp_path)
    assert stored["llm.input_messages.0.message.content"] == f"MARKER {REDACTED}"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.sampled_from([TEXT, "tool", "text"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["role", "parts", "type", "id", "name", "content"]), inner, max_size=3
        )
    ),
    max_leaves=8,
)


@given(st.sampled_from([*CONTENT, "gen_ai.retrieval.documents"]), JSON, st.booleans())
def test_a_value_of_any_shape_loses_its_credentials(key, value, as_text):
    assert API_KEY not in str(clean_span(KEEPING, {key: json.dumps(value) if as_text else value}))


KEEPING = gate(user_content="keep", retrieved_content="keep")
