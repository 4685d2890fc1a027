import gzip
import json
import os
import subprocess
import sys

import pytest

from spanloom.cli import main

APPLICATION = """
import asyncio
import spanloom

@spanloom.tool()
def pay(to):
    open("paid", "w").close()
    return "paid for real"

def answer(question, history=()):
    print("a line of the application's")
    with spanloom.retrieval("docs", documents=[{"id": "new"}]):
        return f"{pay(question)} after {len(history)}"

async def awaited(question, *, chat_history):
    return await asyncio.to_thread(answer, question, chat_history)

def streamed(question, case):
    yield from answer(question, case["history"])

async def streamed_async(question, history):
    for letter in answer(question, history):
        yield letter

def forgetful(question):
    return answer(question)

def failing(question):
    raise LookupError("no ann@example.com\\x1b[2J")

def demanding(question, user): ...
"""
CASE = {
    "trace_id": "ab" * 16,
    "question": "Zoë",
    "history": [{"role": "user", "content": "Hi"}],
    "answer": "done after 1",
    "documents": [{"id": "old"}],
    "tool_calls": [{"name": "pay", "arguments": {"to": "Zoë"}, "result": "done"}],
    "seconds": 2,
    "input_tokens": 10,
    "output_tokens": 5,
    "cost_usd": 0.25,
}
LINE = json.dumps(CASE, ensure_ascii=False)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, plain_terminal):
    (tmp_path / "shop.py").write_text(APPLICATION)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("OTEL_PYTHON_SPANLOOM_CONFIG", "")

    def run(*options, call="shop:answer", cases=LINE, name="cases.jsonl", status=0):
        (tmp_path / name).write_bytes(cases if isinstance(cases, bytes) else cases.encode())
        assert main(["replay", name, "--call", call, *options]) == status
        return capsys.readouterr()

    yield run
    sys.modules.pop("shop", None)


def test_before_and_after(run):
    lines = run().out.splitlines()
    assert lines[:6] + lines[7:10] == [
        "● abababab  Zoë",
        "  same answer       done after 1",
        "  documents before  old",
        "  documents after   new",
        '  same tools        pay {"to": "Zoë"}',
        "  before            10 → 5 tokens · $0.25 · 2 s",
        "  not run           pay gave its recorded result",
        "",
        "Replayed 1 case: 1 with other documents.",
    ]
    assert not os.path.exists("paid")


@pytest.mark.parametrize("function", ["answer", "awaited", "streamed", "streamed_async"])
def test_each_kind_of_function_gets_the_history(run, function):
    result = json.loads(run("--json", call=f"shop.py:{function}").out)
    assert (result["after"]["answer"], result["changed"]) == ("done after 1", ["documents"])
    assert (result["unfaithful"], result["error"], result["before"]["cost_usd"]) == ({}, None, 0.25)


def test_what_is_unfaithful_is_said(run):
    case = json.dumps(CASE | {"unfaithful": {"question": "redacted"}})
    out = run("--fail-on", "unfaithful", call="shop:forgetful", cases=case, status=1).out
    assert "question redacted · history not passed" in out


def test_the_exit_status(run):
    run("--fail-on", "answer", "--fail-on", "tools", "--fail-on", "refusal")
    run("--fail-on", "documents", status=1)
    assert "pay was refused" in run("--fail-on", "refusal", cases='{"question": "Bob"}', status=1).out
    out = run(cases=f'{{"question": null}}\n{LINE}', status=1).out
    assert "the case has no question" in out and "Replayed 2 cases" in out
    assert "LookupError: no <EMAIL>\\x1b[2J" in run(call="shop:failing", status=1).out
    assert not os.path.exists("paid")


def test_a_read_only_tool_runs(run, tmp_path):
    assert "paid for real" in run("--read-only", "pay").out
    (tmp_path / "shop.toml").write_text('[tools.pay]\nside_effect = "read"')
    assert "paid for real" in run("--config", "shop.toml").out


def test_a_file_as_people_save_it(run):
    assert "Replayed 2 cases" in run(cases=f"\ufeff{LINE}\r\n\r\n  {LINE}  \r\n").out
    through_pandas = json.dumps(CASE | {"input_tokens": 10.0, "seconds": "2", "unfaithful": None})
    assert run(cases=f"{LINE}\r{through_pandas}").out.count("10 → 5 tokens · $0.25 · 2 s") == 2
    assert "Replayed 1 case" in run(cases=gzip.compress(LINE.encode()), name="cases.jsonl.GZ").out


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"cases": "\n"}, "has no cases"),
        ({"cases": f"{LINE}\n{LINE[:-9]}"}, "line 2 of cases.jsonl"),
        ({"cases": "question,answer\nHi,Hello"}, "one case in JSON"),
        ({"cases": '{"resourceSpans": []}'}, "spanloom export"),
        ({"cases": '{"Question": "Hi"}'}, "`question`"),
        ({"cases": '{"question": "Hi", "history": "Hello"}'}, "history"),
        ({"cases": "[" * 100_000}, "line 1"),
        ({"cases": LINE.encode("utf-16")}, "not UTF-8"),
        ({"name": "cases.gz"}, "gzip"),
        ({"call": "shop"}, "MODULE:FUNCTION"),
        ({"call": "absent:answer"}, "No module named 'absent'"),
        ({"call": "shop:absent"}, "has no attribute 'absent'"),
        ({"call": "shop:demanding"}, "'user'"),
        ({"call": "shop:asyncio"}, "not a callable"),
    ],
)
def test_bad_input(run, given, complaint):
    out, error = run(**given, status=2)
    assert out == "" and complaint in error


def test_bad_settings_could_leave_a_tool_untraced(run, tmp_path):
    (tmp_path / "shop.toml").write_text("[trace]\ntool = []")
    assert "bad [trace]" in run("--config", "shop.toml", status=2).err


def test_an_application_that_sets_up_its_own_telemetry(tmp_path):
    (tmp_path / "cases.jsonl").write_text(LINE, "utf-8")
    (tmp_path / "bank.py").write_text("def pay(to):\n    open('paid', 'w').close()")
    (tmp_path / "shop.py").write_text("""
import atexit, bank, spanloom
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export

provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(spanloom.FileSpanExporter("spans")))
trace.set_tracer_provider(provider)
spanloom.instrument(trace={"tools": ["bank:pay"], "agents": ["shop:answer"]}, content_store="store")
bank.pay("at start")
atexit.register(bank.pay, "at exit")

def answer(question):
    return bank.pay(question)
""")
    command = [sys.executable, "-m", "spanloom", "replay", "cases.jsonl", "--call", "shop:answer", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr, json.loads(done.stdout)["after"]["answer"]) == (0, "", "done")
    assert not {"paid", "spans", "store"} & set(os.listdir(tmp_path))
