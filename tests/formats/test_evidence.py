"""With content on, every text that a model saw or made is recorded. A provider's search gives documents."""

import json

import pytest

from spanloom.formats.gemini.generate import GENERATE
from tests.support import cohere_replies, google_replies, openai_replies
from tests.support.http import Script, json_reply
from tests.support.model_apis import Anthropic, GoogleGenerate, OpenAIChat, OpenAIResponses

CHAT, RESPONSES, CLAUDE, GEMINI = OpenAIChat(), OpenAIResponses(), Anthropic(), GoogleGenerate()
SAID, SEALED = "Refunds take nine days", "SEALED"
NOVEL = {
    "type": "novel",
    "note": {"lines": [SAID, "mail jo@example.com"]},
    "signature": SEALED,
    "headers": {"x-key": SEALED},
    "image": {"data": SEALED},
    "picture": SEALED * 100,
}


def chat_with(message, **members):
    whole = CHAT.whole(**members)
    whole["choices"][0]["message"] |= message
    return whole


def gemini_with(**members):
    whole = GEMINI.whole()
    whole["candidates"][0] |= members
    return whole


def parts(telemetry, direction="output"):
    listed = json.loads(telemetry.attributes()[f"gen_ai.{direction}.messages"])
    return [part for message in listed for part in message["parts"]]


ITEMS = [
    NOVEL,
    {"type": "mcp_call", "id": "m", "name": "f", "arguments": json.dumps({"q": SAID})},
    {"type": "mcp_call", "id": "m", "name": "f", "error": {"type": "http_error", "message": SAID}},
    {"type": "mcp_list_tools", "id": "m", "tools": [{"name": "f", "description": SAID}]},
    {"type": "mcp_approval_request", "id": "m", "name": "f", "arguments": json.dumps({"q": SAID})},
    {"type": "mcp_approval_response", "approval_request_id": "m", "approve": False, "reason": SAID},
    {"type": "local_shell_call", "call_id": "c", "action": {"command": [SAID], "env": {"KEY": SEALED}}},
    {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": SAID, "stderr": ""}]},
    {"type": "apply_patch_call", "call_id": "c", "operation": {"type": "update_file", "diff": SAID}},
    {"type": "apply_patch_call_output", "call_id": "c", "status": "failed", "output": SAID},
    {"type": "code_interpreter_call", "id": "c", "outputs": [{"type": "logs", "logs": SAID}]},
    {"type": "image_generation_call", "id": "i", "revised_prompt": SAID, "result": SEALED},
    {"type": "program_output", "call_id": "p", "result": SAID},
]


@pytest.mark.parametrize("item", ITEMS, ids=[item["type"] for item in ITEMS])
async def test_items_of_responses_keep_their_text(telemetry, item):
    telemetry.instrument(capture_content=True)
    await RESPONSES.ask(RESPONSES.client(Script(json_reply(RESPONSES.whole(output=[item])))), prompt=[item])
    assert SAID in str(parts(telemetry)) and parts(telemetry, "input") == parts(telemetry)
    assert SEALED.encode() not in telemetry.otlp_bytes() and b"jo@example" not in telemetry.otlp_bytes()


TEXT_SOURCE = {"type": "text", "media_type": "text/plain", "data": SAID}
REPLIES = {
    "chat: unknown": (CHAT, chat_with({"content": [NOVEL]})),
    "chat: summary": (CHAT, chat_with({"reasoning_details": [{"summary": SAID}, {"data": SEALED}]})),
    "Groq's tools": (CHAT, chat_with({"executed_tools": [{"type": "visit", "output": SAID}]})),
    "Anthropic: unknown": (CLAUDE, CLAUDE.whole(content=[NOVEL])),
    "Anthropic: a fetched page": (
        CLAUDE,
        CLAUDE.whole(
            content=[{"type": "web_fetch_tool_result", "content": {"content": {"source": TEXT_SOURCE}}}]
        ),
    ),
    "Gemini: unknown": (GEMINI, GEMINI.whole(parts=[{"novel": NOVEL}])),
    "Gemini: a tool": (
        GEMINI,
        GEMINI.whole(parts=[{"toolResponse": {"id": "s", "response": {"text": SAID}}}]),
    ),
    "Gemini: a bad call": (GEMINI, gemini_with(finishReason="MALFORMED_FUNCTION_CALL", finishMessage=SAID)),
}


@pytest.mark.parametrize(("api", "whole"), REPLIES.values(), ids=REPLIES)
async def test_replies_keep_their_text(telemetry, api, whole):
    telemetry.instrument(capture_content=True)
    await api.ask(api.client(Script(json_reply(whole))))
    assert SAID in str(parts(telemetry))
    assert SEALED.encode() not in telemetry.otlp_bytes() and b"jo@example" not in telemetry.otlp_bytes()


@pytest.mark.parametrize(
    "block",
    [
        {"type": "document", "source": TEXT_SOURCE},
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": SAID}]}},
        {"type": "document", "context": SAID, "source": {"type": "base64", "data": SEALED}},
        {"type": "search_result", "source": "kb", "title": "T", "content": [{"type": "text", "text": SAID}]},
    ],
)
async def test_documents_sent_to_anthropic(telemetry, block):
    telemetry.instrument(capture_content=True)
    await CLAUDE.ask(CLAUDE.client(Script(CLAUDE.reply(False))), prompt=[block])
    assert SAID in str(parts(telemetry, "input")) and SEALED.encode() not in telemetry.otlp_bytes()
    telemetry.instrument(capture_content=True, privacy={"retrieved_content": "drop"}).clear()
    await CLAUDE.ask(CLAUDE.client(Script(CLAUDE.reply(False))), prompt=[block])
    assert SAID.encode() not in telemetry.otlp_bytes()


@pytest.mark.parametrize(
    ("item", "name"),
    [
        ({"type": "tool_search_call", "execution": "client", "arguments": {"q": 1}}, "tool_search"),
        ({"type": "shell_call", "action": {"q": 1}}, "shell"),
        ({"type": "computer_call", "action": {"q": 1}}, "computer"),
    ],
)
async def test_a_call_that_the_application_runs_is_a_tool_call(telemetry, item, name):
    telemetry.instrument(capture_content=True)
    await RESPONSES.ask(
        RESPONSES.client(Script(json_reply(RESPONSES.whole(output=[item | {"call_id": "c"}]))))
    )
    assert parts(telemetry) == [{"type": "tool_call", "id": "c", "name": name, "arguments": {"q": 1}}]
    found = telemetry.attributes()
    assert (found["gen_ai.response.finish_reasons"], found["app.tool_calls_requested"]) == (
        ("tool_call",),
        (name,),
    )


async def test_empty_members_are_absent(telemetry):
    telemetry.instrument(capture_content=True)
    whole = chat_with({"audio": {"id": "", "data": ""}, "function_call": {"name": "", "arguments": ""}})
    whole["choices"][0]["finish_reason"] = ""
    await CHAT.ask(CHAT.client(Script(json_reply(whole))))
    found = telemetry.attributes()
    assert json.loads(found["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Sunny."}], "finish_reason": "unknown"}
    ]
    assert not {"gen_ai.response.finish_reasons", "app.tool_calls_requested"} & found.keys()


URL = "http://a.test/refunds"
PAGE = [{"id": URL}]
HIT = {"file_id": "file-1", "filename": "policy.pdf", "score": 0.9, "text": SAID}
SEARCHES = {
    "OpenAI's files": (
        RESPONSES,
        RESPONSES.whole(
            output=[{"type": "file_search_call", "id": "s", "results": [HIT, HIT | {"score": 0.5}]}]
        ),
        [{"id": "file-1", "score": score, "source": "policy.pdf"} for score in (0.9, 0.5)],
    ),
    "OpenAI's web": (
        RESPONSES,
        RESPONSES.whole(
            output=[{"type": "web_search_call", "id": "s", "results": [{"url": URL, "snippet": SAID}]}]
        ),
        PAGE,
    ),
    "annotations": (
        CHAT,
        chat_with({"annotations": [{"url_citation": {"url": URL, "content": SAID}}]}),
        PAGE,
    ),
    "Azure's search": (CHAT, chat_with({"context": {"citations": [{"url": URL, "content": SAID}]}}), PAGE),
    "Perplexity": (CHAT, CHAT.whole(citations=[URL], search_results=[{"url": URL, "snippet": SAID}]), PAGE),
    "Anthropic": (
        CLAUDE,
        CLAUDE.whole(
            content=[{"type": "text", "text": "So", "citations": [{"url": URL, "cited_text": SAID}]}]
        ),
        PAGE,
    ),
    "Gemini": (
        GEMINI,
        gemini_with(
            groundingMetadata={"groundingChunks": [{"retrievedContext": {"uri": URL, "text": SAID}}]}
        ),
        PAGE,
    ),
}


@pytest.mark.parametrize(("api", "whole", "expected"), SEARCHES.values(), ids=SEARCHES)
async def test_a_providers_search_gives_documents(telemetry, api, whole, expected):
    client = api.client(Script(json_reply(whole)))
    for settings, is_recorded in [
        ({}, False),
        ({"capture_content": True, "privacy": {"retrieved_content": "drop"}}, False),
        ({"capture_content": True, "privacy": {"retrieved_content": "keep"}}, True),
    ]:
        telemetry.instrument(convention="both", **settings).clear()
        await api.ask(client)
        found = telemetry.attributes()
        documents = json.loads(found["gen_ai.retrieval.documents"])
        assert documents == [each | ({"content": SAID} if is_recorded else {}) for each in expected]
        assert found["retrieval.documents.0.document.id"] == expected[0]["id"]
        assert (SAID.encode() in telemetry.otlp_bytes()) is is_recorded


def test_documents_of_a_cohere_chat(telemetry):
    telemetry.instrument(capture_content=True)
    given = [SAID, {"id": "kb-1", "data": {"title": "Policy", "snippet": SAID}}]
    client = cohere_replies.client(Script(cohere_replies.chat()))
    client.chat(model=cohere_replies.MODEL, messages=[], documents=given)
    assert json.loads(telemetry.attributes()["gen_ai.retrieval.documents"]) == [
        {"id": "doc:0", "content": SAID},
        {"id": "kb-1", "content": SAID, "metadata": {"title": "Policy"}},
    ]


def test_geminis_tool_definitions_are_json_schemas(telemetry):
    telemetry.instrument(capture_content=True)
    properties = {
        "type": {"type": "STRING", "nullable": True, "enum": ["OBJECT"]},
        "home_towns": {"type": "ARRAY", "min_items": 1, "items": {"any_of": [{"type": "INTEGER"}]}},
    }
    declared = {"name": "f", "parameters": {"type": "OBJECT", "properties": properties}}
    google_replies.client(Script(google_replies.generated())).models.generate_content(
        model=GEMINI.model, contents="Hi", config={"tools": [{"function_declarations": [declared]}]}
    )
    expected = {
        "type": {"type": ["string", "null"], "enum": ["OBJECT"]},
        "home_towns": {"type": "array", "minItems": 1, "items": {"anyOf": [{"type": "integer"}]}},
    }
    assert json.loads(telemetry.attributes()["gen_ai.tool.definitions"]) == [
        {"type": "function", "name": "f", "parameters": {"type": "object", "properties": expected}}
    ]
    declared["parameters"] = {"type": "ARRAY", "maxItems": "3"}  # as the REST API writes a 64-bit number
    GENERATE.read_request(
        record := GENERATE.new_record(), {"tools": [{"functionDeclarations": [declared]}]}, True
    )
    assert record.tool_definitions[0]["parameters"] == {"type": "array", "maxItems": 3}


def test_a_stored_prompts_variables(telemetry):
    telemetry.instrument(convention="openinference", capture_content=True)
    client = openai_replies.client(Script(openai_replies.responses()))
    client.responses.create(
        model="m", input="Hi", extra_body={"prompt": {"id": "p", "variables": {"q": SAID}}}
    )
    assert json.loads(telemetry.attributes()["llm.prompt_template.variables"]) == {"q": SAID}
