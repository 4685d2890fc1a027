import csv
import json

import pytest

from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import document, message, said
from spanloom_conventions.model.records import Agent, Evaluation, Inference, Rerank, Retrieval, Tool

HISTORY = [said("system", "Be brief."), said("user", "Hello"), said("assistant", "Hi.")]


def run(question="When?", answer="Soon.", **fields):
    return Agent(
        input_messages=[said("user", question)], output_messages=[said("assistant", answer)], **fields
    )


def cases(file, *arguments):
    return [json.loads(line) for line in file.run("export", *arguments).splitlines()]


def test_a_case_is_the_same_from_every_convention(any_file):
    found = [document("a", 0.9, content="A", source="a.md"), document("b", 0.8, content="B")]
    any_file.add(3, Retrieval(documents=found, index_snapshot="i7"), 2)
    any_file.add(
        4, Rerank(request_model="cross", input_documents=found, documents=[document("a", 0.5)]), 2, (1, 9)
    )
    any_file.add(6, Inference(request_model="tiny", input_messages=[said("user", "Rewrite this")]), 2)
    any_file.add(2, Tool(name="search", input={"q": "when"}, output="A", status="ok", side_effect="read"), 1)
    prompt = [*HISTORY, said("user", "Context: A. When?")]
    any_file.add(5, Inference(request_model="gpt", prompt_version="p1", input_messages=prompt), 1, (50, 90))
    facts = {"conversation_id": "s", "turn_index": 1, "tenant": "acme", "user_id_hash": "f" * 32}
    usage = {"input_tokens": 9, "output_tokens": 2, "cost_usd": 0.5}
    fates = {"document_ids": ["a", "b"], "document_fates": ["in_prompt", "dropped"]}
    any_file.add(1, run(name="shop", outcome="success", agent_version="3", **facts, **usage, **fates))
    any_file.trace = "b"
    any_file.add(1, Evaluation(name="thumbs", score=0.0, source="user", explanation="No"), link=("a", 1))
    assert cases(any_file) == [
        {
            "trace_id": "a" * 32,
            "time": "2027-01-15T08:00:00.000+00:00",
            "agent": "shop",
            "session": "s",
            "turn_index": 1,
            "tenant": "acme",
            "user_hash": "f" * 32,
            "question": "When?",
            "history": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi."}],
            "answer": "Soon.",
            "documents": [{"id": "a", "score": 0.5, "content": "A", "source": "a.md", "fate": "in_prompt"}],
            "tool_calls": [
                {
                    "name": "search",
                    "arguments": {"q": "when"},
                    "result": "A",
                    "status": "ok",
                    "error": None,
                    "side_effect": "read",
                }
            ],
            "scores": [
                {"name": "thumbs", "value": 0.0, "label": None, "explanation": "No", "source": "user"}
            ],
            "outcome": "success",
            "flags": [],
            "versions": {
                "agent": "3",
                "config": None,
                "models": ["cross", "gpt", "tiny"],
                "prompts": ["p1"],
                "indexes": ["i7"],
            },
            "seconds": 0.1,
            **usage,
            "cost_partial": False,
            "unfaithful": {},
        }
    ]


PICTURE = message("user", [messages.text("What is this?"), messages.blob("image")])


@pytest.mark.parametrize(
    ("records", "unfaithful"),
    [
        ([run("Is <HTML> a tag?")], {}),
        ([Agent(input={"question": "When?", "k": 3}, output={"answer": "Soon."})], {}),
        ([run("Mail <EMAIL>", redactions={"email": 1})], {"question": "redacted"}),
        ([run(answer="Mail a@example.com")], {"answer": "redacted"}),
        ([run(), Tool(input={"id": "<HASH:0f>"}, output="ok")], {"tool_calls": "redacted"}),
        ([run(), Tool(input={"id": 1})], {"tool_calls": "missing"}),
        ([run(), Retrieval(documents=[document("a")])], {"documents": "missing"}),
        ([run(), Inference(previous_response_id="r")], {"history": "missing"}),
        ([Agent(turn_index=2)], {"question": "missing", "history": "missing", "answer": "missing"}),
        ([Agent(outcome="error"), Inference(input_messages=HISTORY[:2])], {"question": "inferred"}),
        ([Agent(outcome="blocked", input_messages=[PICTURE])], {"question": "media"}),
    ],
)
def test_a_case_says_where_it_is_unfaithful(any_file, records, unfaithful):
    for number, record in enumerate(records, 1):
        any_file.add(number, record, number - 1)
    assert cases(any_file)[0]["unfaithful"] == unfaithful
    assert all(f"1 case: {key} {why}" in any_file.complaints for key, why in unfaithful.items())


def test_truncation_and_several_runs_in_one_trace_are_reported(file):
    file.add(1, run(), attributes={"spanloom.truncated.characters": 9})
    file.trace = "b"
    file.add(1, "POST /ask", attributes={"http.request.method": "POST"})
    for number, record in enumerate(
        [run(answer="billing"), run(answer="On Monday."), run("Why?", "Because.")], 2
    ):
        file.add(number, record, 1, (number, 9))
    truncated, several = cases(file)
    assert truncated["unfaithful"]["question"] == "truncated"
    assert (several["answer"], several["unfaithful"]) == ("On Monday.", {"answer": "inferred"})


@pytest.mark.parametrize("kind", ["jsonl", "csv", "otlp"])
def test_everything_is_redacted_again_by_todays_policy(any_file, tmp_path, kind):
    config = tmp_path / "config.toml"
    config.write_text("[privacy.patterns]\nORDER = 'ORD-[0-9]+'\n")
    secret = "a@example.com ORD-77"
    any_file.add(2, Tool(name=secret, input={"password": "hunter2"}, output=secret), 1, error=secret)
    any_file.add(
        3, Retrieval(documents=[document("a@example.com", content=secret, metadata={"by": secret})]), 1
    )
    any_file.add(4, Evaluation(name="judge", explanation=secret), 1)
    any_file.add(5, Inference(prompt_name="a@example.com", input_messages=[said("user", secret)] * 2), 1)
    any_file.add(1, run(secret, secret, conversation_id="a@example.com", tenant="a@example.com"))
    out = any_file.run("export", "--format", kind, "--config", config)
    assert "<EMAIL> <ORDER>" in out
    assert [text for text in ("example.com", "ORD-77", "hunter2") if text in out] == []


@pytest.mark.parametrize("text", ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " \n=1", "＝1"])
def test_no_csv_cell_is_a_formula(file, tmp_path, text):
    file.add(1, run(text, 'Straße, "two"\nlines', name=text, cost_usd=-0.5))
    file.run("export", "-o", tmp_path / "cases.CSV")
    with open(tmp_path / "cases.CSV", encoding="utf-8-sig", newline="") as written:
        (row,) = csv.DictReader(written)
    assert (row["question"], row["agent"]) == ("'" + text, "'" + text)
    assert (row["answer"], row["cost_usd"], row["history"]) == ('Straße, "two"\nlines', "-0.5", "[]")


def test_each_case_is_one_line_of_strict_json(file):
    text = "a\u2028b\x85c\x1b\u202e"
    file.add(1, run(text))
    file.add(2, Evaluation(name="judge"), 1, attributes={"gen_ai.evaluation.score.value": float("nan")})
    (line,) = file.run("export").splitlines()
    assert line.isprintable() and json.loads(line, parse_constant=pytest.fail)["question"] == text


def test_otlp_holds_the_chosen_traces_with_their_scores(file, tmp_path):
    for file.trace in "ab":
        file.add(1, run(), attributes={"ratio": 0.5, "ids": [1, 2]})
    file.trace = "c"
    file.add(1, Evaluation(name="thumbs", score=0.0), link=("a", 1))
    file.join_lines(3)
    expected = file.show("--trace", "a")
    file.run("export", "--trace", "a", "--format", "otlp", "-o", tmp_path / "chosen.jsonl.gz")
    file.path = tmp_path / "chosen.jsonl.gz"
    assert (file.listed(), file.show("--trace", "a")) == ("a", expected)


def test_a_refusal_or_no_match_leaves_the_files_alone(file, tmp_path):
    file.add(1, run())
    (kept := tmp_path / "cases.jsonl").write_text("earlier")
    file.run("export", "--error", "-o", kept, status=1)
    file.run("export", "--trace", "a", "--error", "-o", kept, status=2)
    file.run("export", "-o", file.path, status=2)
    assert (kept.read_text(), file.listed()) == ("earlier", "a")
