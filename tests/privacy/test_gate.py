import asyncio
import hmac
import json
import subprocess
import sys
from copy import deepcopy

import pytest

from spanloom.config.settings import resolve
from spanloom.privacy.policy import provenance
from spanloom.privacy.policy.config import parse_privacy
from spanloom.privacy.policy.gate import Gate
from spanloom.privacy.policy.policy import limit_capture
from spanloom_conventions.model import messages
from spanloom_conventions.model.fields import Tier
from spanloom_conventions.model.records import Agent, Embeddings, Inference, Record, Retrieval, Step, Tool
from tests.privacy.helpers import Turn, chat, gate
from tests.support import openai_replies as replies
from tests.support.http import Script
from tests.support.modes import done, read_all
from tests.support.secrets import API_KEY, CARD, EMAIL, PASSWORD, REDACTED, SECRETS

CHUNK = "Revenue in the north grew\nby a tenth, to 9 €."
SQL = frozenset([Tier.SQL_RESULTS])


@pytest.fixture(autouse=True)
def no_tool_has_run(monkeypatch):
    monkeypatch.setattr(provenance, "_tiers_by_tool", {})


def said(turn, text):
    record = turn.admit(chat(text))
    return record.input_messages and messages.text_of(record.input_messages[0])


async def ask(text, is_async=False, reply=None, **arguments):
    create = replies.client(Script(reply or replies.chat()), is_async).chat.completions.create
    result = await done(
        create(model=replies.MODEL, messages=[{"role": "user", "content": text}], **arguments)
    )
    return await read_all(result) if arguments.get("stream") else result


def test_each_treatment():
    assert said(Turn(gate(False, user_content="keep")), SECRETS) is None
    assert said(Turn(gate(user_content="drop")), SECRETS) is None
    assert said(Turn(gate()), SECRETS) == REDACTED
    assert said(Turn(gate(user_content=" Keep ")), SECRETS) == f"{EMAIL}, {CARD}, <API_KEY>"
    hashing = gate(user_content="hash")
    assert said(Turn(hashing), SECRETS) == f"<HASH:{hashing.pseudonym(SECRETS)}>"


async def test_the_span_counts_redactions(telemetry):
    telemetry.instrument(capture_content=True)
    await ask(f"{SECRETS} and {EMAIL}")
    counts = {key: value for key, value in telemetry.attributes().items() if key.startswith("spanloom.")}
    assert counts == {
        "spanloom.redacted.email": 2,
        "spanloom.redacted.card": 1,
        "spanloom.redacted.api_key": 1,
    }


@pytest.mark.parametrize("padding", range(199_940, 199_980, 13))
async def test_a_secret_across_the_cut_is_caught(telemetry, padding):
    telemetry.instrument(capture_content=True)
    await ask("." * (padding - 300) + f" {API_KEY} " * 20 + "." * 5_000_000)
    assert b"characters cut" in telemetry.otlp_bytes() and API_KEY[:9].encode() not in telemetry.otlp_bytes()


def test_nothing_shared_is_changed():
    schema = {"properties": {"password": {"type": "string", "default": PASSWORD}, "to": {"default": EMAIL}}}
    given = Inference(
        input_messages=[messages.message("user", [messages.tool_result("c", {"to": [EMAIL]})], EMAIL)],
        tool_definitions=[messages.tool_definition("send", None, schema)],
    )
    values = given.present()
    before = deepcopy(values)
    turn = Turn(gate())
    for _ in range(2):
        record = turn.admit(Inference(**values))
        assert values == before
        assert record.redactions == {"email": 3, "secret": 1}
        assert record.tool_definitions[0]["parameters"]["properties"] == {
            "password": {"type": "string", "default": "<SECRET>"},
            "to": {"default": "<EMAIL>"},
        }


@pytest.mark.parametrize("capture", [False, True])
def test_metadata_loses_credentials_and_join_keys_get_pseudonyms(capture):
    used = gate(capture, user_content="keep", retrieved_content="drop")
    turn = Turn(used)
    ids = [
        f"https://me:{PASSWORD}@wiki/a",
        "https://x.blob/a?sv=1&sig=abc%3D",
        "4111111111111111",
        "10.1.2.3",
    ]
    found = turn.admit(
        Retrieval(
            data_source=f"postgres://app:{PASSWORD}@db/docs",
            documents=[messages.document(name, 1, version=2, content="a", metadata={"b": 1}) for name in ids],
        )
    )
    assert found.data_source == "postgres://app:<PASSWORD>@db/docs"
    ids[:2] = ["https://me:<PASSWORD>@wiki/a", "https://x.blob/a?sv=1&sig=<SECRET>"]
    assert found.documents == [{"id": name, "score": 1, "version": "2"} for name in ids]
    assert turn.admit(Tool(name=API_KEY, call_id=EMAIL)).present() == {
        "name": "<API_KEY>",
        "call_id": used.digest(EMAIL),
        "redactions": {"api_key": 1},
    }
    call = turn.admit(Inference(tool_calls_requested=["search", API_KEY], response_id=CARD))
    assert (call.tool_calls_requested, call.response_id) == (["search", "<API_KEY>"], used.digest(CARD))
    hosted = turn.admit(Inference(request_model=f"https://me:{PASSWORD}@models/a"))
    assert hosted.request_model == "https://me:<PASSWORD>@models/a"
    shared = Record(metadata={"api_key": 5, "by": EMAIL}, tags=[API_KEY, "beta"], conversation_id=EMAIL)
    used.admit_scope(shared)
    assert shared == Record(
        metadata={"api_key": "<SECRET>", "by": "<EMAIL>"},
        tags=["<API_KEY>", "beta"],
        conversation_id=used.digest(EMAIL),
    )


@pytest.mark.parametrize("treatment", ["drop", "hash"])
def test_withheld_documents_do_not_return_in_prompts_or_state(treatment):
    turn = Turn(gate(retrieved_content=treatment))
    (document,) = turn.admit(Retrieval(documents=[messages.document("d", content=CHUNK)])).documents
    stand_in = document.get("content", "<DROPPED>")
    assert stand_in.startswith("<HASH:") == (treatment == "hash")
    assert said(turn, f"Context: {CHUNK} Why?") == f"Context: {stand_in} Why?"
    assert said(turn, f"{json.dumps(CHUNK)} {CHUNK!r}") == f"\"{stand_in}\" '{stand_in}'"
    for record in (
        Step(output=CHUNK[:20]),
        Agent(output={"docs": CHUNK[:20]}),
        Embeddings(texts=[CHUNK[:20]]),
    ):
        assert "Revenue" not in repr(turn.admit(record))


def test_withheld_metadata_does_not_return_in_prompts():
    turn = Turn(gate(retrieved_content="drop"))
    metadata = {"author": "Dana", "salary": 90_000, "readers": ["the board of directors"]}
    turn.admit(Retrieval(documents=[messages.document("d", content=CHUNK, metadata=metadata)]))
    prompt = "\n".join(f"{key}: {value}" for key, value in metadata.items())
    assert said(turn, prompt) == "author: <DROPPED>\nsalary: <DROPPED>\nreaders: <DROPPED>"
    assert said(turn, "For the board of directors") == "For <DROPPED>"


def test_a_result_keeps_its_tier_in_later_messages_and_turns():
    used = gate(sql_results="drop", tools={"declared": {"result_tier": "tool_results"}})
    turn = Turn(used)
    assert turn.admit(Tool(name="sql", call_id="1", output="rows", result_tiers=SQL)).output is None
    assert turn.admit(Tool(name="clock", call_id="2", output="noon")).output == "noon"

    def repeated(turn, name, call_id):
        call = [messages.tool_call(call_id, name, {})] if name else []
        return turn.parts(*call, messages.tool_result(call_id, "result"))[-1]["response"]

    assert [repeated(turn, None, call_id) for call_id in "12"] == ["<DROPPED>", "result"]
    later = [repeated(Turn(used), name, "3") for name in ("sql", "clock", "never_seen", "declared", None)]
    assert later == ["<DROPPED>", "result", "<DROPPED>", "result", "<DROPPED>"]


ARGUMENTS = {
    "Title": f"Ask {EMAIL}",
    "body": "b",
    "customer": {"id": "c7", "tier": 1},
    "rows": [{"a": 1, "b": 2}],
}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"capture": []}, None),
        ({"capture": ["title", "rows.a"]}, {"Title": "Ask <EMAIL>", "rows": [{"a": 1}]}),
        ({"capture": ["customer"], "drop": ["customer.id"]}, {"customer": {"tier": 1}}),
        (
            {"capture": ["body"], "hash": ["customer.id"]},
            {"body": "b", "customer": {"id": gate().digest("c7")}},
        ),
        ({"drop": ["title", "*.id", "rows"]}, {"body": "b", "customer": {"tier": 1}}),
        ({"capture": ["body.inner"]}, {}),
    ],
)
def test_field_rules_apply_to_the_tool_and_to_messages(rules, expected):
    turn = Turn(gate(tools={"Ticket": {"arguments": rules, "result": rules}}))
    tool = turn.admit(Tool(name="ticket", call_id="1", input=ARGUMENTS, output=json.dumps(ARGUMENTS)))
    assert tool.input == (tool.output and json.loads(tool.output)) == expected
    call, result = turn.parts(
        messages.tool_call("1", "ticket", ARGUMENTS), messages.tool_result("1", ARGUMENTS)
    )
    assert call["arguments"] == result["response"] == ("<DROPPED>" if expected is None else expected)


def test_field_rules_see_through_wrappers_and_withhold_what_they_cannot_read():
    turn = Turn(gate(tools={"t": {"result": {"drop": ["salary"]}}}))
    blocks = [{"type": "text", "text": '{"salary": 9, "team": "a"}'}]
    assert turn.admit(Tool(name="t", output=blocks)).output == [{"type": "text", "text": '{"team":"a"}'}]
    for text in ('{"salary": 9, "te', "{'salary': 9}", "salary=9"):
        assert turn.admit(Tool(name="t", output=text, error_message=text)).present() == {"name": "t"}


def test_a_tenant_can_only_narrow():
    used = gate(tenants={"Acme": {"user_content": "drop"}, "open": {"user_content": "keep"}})
    assert [said(Turn(used, tenant=name), EMAIL) for name in ("acme", "open", None)] == [
        None,
        *["<EMAIL>"] * 2,
    ]


async def test_a_block_narrows_only_its_own_operations(telemetry):
    telemetry.instrument(capture_content=True)
    nothing = limit_capture()

    async def private():
        with nothing, limit_capture(user_content="redact"):
            await asyncio.sleep(0)
            await ask("PRIVATE", True)
            await asyncio.to_thread(asyncio.run, ask("PRIVATE"))
        await ask("after", True)

    await asyncio.gather(private(), private(), ask("beside", True))
    assert b"PRIVATE" not in telemetry.otlp_bytes()
    assert sum("gen_ai.input.messages" in span.attributes for span in telemetry.spans) == 3
    with pytest.raises(ValueError, match="the tiers are"):
        limit_capture(prompts="drop")


def test_own_patterns_keys_and_functions():
    turn = Turn(
        gate(
            patterns={"employee": r"\bÉ\d{4}\b|^ID\d+$|É\d{4}"},
            secret_keys=["pin_code"],
            redactors=["string:capwords"],
            allow=["email"],
        )
    )
    record = turn.admit(chat("ID77", "a É1234 pinCode=12", EMAIL))
    texts = [messages.text_of(message).upper() for message in record.input_messages]
    assert texts == ["<EMPLOYEE>", "A <EMPLOYEE> PINCODE=<SECRET>", EMAIL.upper()]


@pytest.mark.parametrize("redactor", [lambda text: 1 / 0, lambda text: None])
def test_a_failing_redactor_withholds_content(redactor, contained_errors):
    documents = [messages.document("d", content="MARKER")]
    record = Turn(gate(redactors=[redactor])).admit(Retrieval(query="MARKER", documents=documents))
    assert record.present() == {"documents": [{"id": "d"}], "redactions": {"withheld": 2}}
    assert contained_errors
    contained_errors.clear()


@pytest.mark.parametrize(
    ("variable", "hidden"),
    [
        ("INPUTS", {"question", "system", "image", "tools", "text", "query"}),
        ("OUTPUTS", {"answer", "chunk"}),
        ("INPUT_MESSAGES", {"question", "system", "image"}),
        ("OUTPUT_MESSAGES", {"answer"}),
        ("INPUT_TEXT", {"question", "system"}),
        ("OUTPUT_TEXT", {"answer"}),
        ("INPUT_IMAGES", {"image"}),
        ("LLM_TOOLS", {"tools"}),
        ("LLM_INVOCATION_PARAMETERS", {"effort"}),
        ("EMBEDDINGS_TEXT", {"text"}),
        ("RETRIEVAL_DOCUMENTS", {"chunk"}),
        ("PROMPTS", {"prompt"}),
        ("CHOICES", {"choice"}),
    ],
)
def test_hide_variables(monkeypatch, variable, hidden):
    def visible(used):
        turn = Turn(used)
        records = [
            Inference(
                input_messages=[
                    messages.message("user", [messages.text("!question"), messages.media("x", "!image")])
                ],
                output_messages=[messages.message("assistant", [messages.text("!answer")])],
                system_instructions=[messages.text("!system")],
                tool_definitions=[messages.tool_definition("!tools")],
                reasoning_level="!effort",
            ),
            Embeddings(texts=["!text"]),
            Retrieval(query="!query", documents=[messages.document("!id", content="!chunk")]),
        ]
        if variable in ("PROMPTS", "CHOICES"):
            texts = {
                "input_messages": chat("!prompt").input_messages,
                "output_messages": chat("!choice").input_messages,
            }
            records.append(Inference(operation="text_completion", **texts))
        return {
            word.partition("'")[0] for word in repr([turn.admit(each) for each in records]).split("!")[1:]
        }

    everything = visible(gate())
    monkeypatch.setenv(f"OPENINFERENCE_HIDE_{variable}", "False")
    assert visible(gate(False)) == {"id", "effort"}
    monkeypatch.setenv(f"OPENINFERENCE_HIDE_{variable}", " TRUE")
    assert everything - visible(gate()) == hidden


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ([], "expected a table"),
        ({"user_content": "mask"}, "drop, hash, redact, keep"),
        ({"user_contents": "drop"}, "user_contents"),
        ({"user_content": "drop", "USER_CONTENT": "keep"}, "twice"),
        ({"tenants": {"a": {"metadata": "drop"}}}, "the tiers are"),
        ({"tools": {"t": {"capture": ["a"]}}}, "capture"),
        ({"tools": {"t": {"result": {"drop": "a"}}}}, "array"),
        ({"tools": {"t": {"result": {"drop": ["rows[0].a"]}}}}, "no index"),
        ({"tools": {"t": {"result_tier": "metadata"}}}, "result_tier"),
        ({"allow": ["API_KEY"]}, "allow may list"),
        ({"patterns": {"a": "(?=x)"}}, "RE2"),
        ({"patterns": {"a": "x*"}}, "empty"),
        ({"secret_keys": ["a|b"]}, "secret key"),
        ({"redactors": ["no_such_module:f"]}, "cannot load"),
        ({"redactors": [3]}, "function"),
        ({"presidio": {"entities": ["EMAIL_ADDRESS"]}}, "network"),
    ],
)
def test_a_bad_policy_names_its_fault(table, problem):
    with pytest.raises(ValueError, match=problem):
        parse_privacy(table)


def test_the_config_file_and_the_keyword_agree(tmp_path):
    path = tmp_path / "spanloom.toml"
    path.write_bytes(b'\xef\xbb\xbfcapture_content = true\r\n\r\n[Privacy]\r\nSQL_results = "Drop"\r\n')
    assert resolve(config=path).sections["privacy"] == parse_privacy({"sql_results": "drop"})
    path.write_text('capture_content = true\ncontent_store = "x"\n[privacy]\nsql_results = "dorp"')
    assert (resolve(config=path).capture_content, resolve(config=path).content_store) == ("NO_CONTENT", None)


def test_pseudonyms_are_keyed():
    assert Gate().pseudonym("dana") == Gate().pseudonym("dana") != Gate(hash_key="a").pseudonym("dana")
    # RFC 4231, test case 2.
    assert (
        Gate(hash_key="Jefe").pseudonym("what do ya want for nothing?") == "5bdcc146bf60754e6a042426089575c7"
    )


def test_a_chat_without_content_loads_no_store():
    program = """import sys
from spanloom.privacy.policy.gate import Gate
from spanloom_conventions.model.records import Inference
Gate().admit(Inference(request_model="m", input_messages=[]), Gate().policy_for(None, {}), None)
print(sorted({"fsspec", "presidio_analyzer"}.intersection(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_a_pseudonym_is_the_documented_hmac():
    signer = gate()
    for user in ("ada", "é" * 3000, "ada"):
        assert signer.pseudonym(user) == hmac.digest(b"key", user.encode(), "sha256")[:16].hex()
