import gzip
import io
import os
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from spanloom.cli import main, units
from spanloom.cli.turns import table
from spanloom.export.otlp_json import encode_attributes
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import (
    RECORD_TYPES,
    Agent,
    Evaluation,
    Guardrail,
    Inference,
    Rerank,
    Retrieval,
    Sql,
    Tool,
)
from spanloom_conventions.tables import key_maps

NEGATIVE = {"name": "thumbs", "score": 0.0, "source": "user", "keep_reasons": ["negative_feedback"]}


def documents(**scores):
    return [messages.document(name, score) for name, score in scores.items()]


def add_turn(file, model="gpt", found=None, version="1", cost=0.002):
    found = found or documents(plan=0.9, calendar=0.4)
    usage = {"input_tokens": 1200, "output_tokens": 30, "cost_usd": cost}
    question = [messages.message("user", [messages.text("What was\nrevenue?")])]
    answer = [messages.message("assistant", [messages.text("4.2 million")], None, "stop")]
    chat = Inference(
        request_model=model, response_id="r1", input_messages=question, output_messages=answer, **usage
    )
    # Children end first, so they come first in a file.
    file.add(3, Guardrail(name="injection", decision="allow"), 2, (0, 50))
    file.add(5, Retrieval(data_source="docs", top_k=2, documents=found), 4, (50, 300))
    file.add(6, Rerank(request_model="cross", input_documents=found, documents=found[1:]), 4, (300, 400))
    file.add(4, Tool(name="search", input={"q": "plan"}), 2, (50, 400))
    file.add(
        7, Sql(system="sqlite", summary="SELECT revenue", error_type="Timeout"), 2, (400, 500), "too slow"
    )
    file.add(8, chat, 2, (500, 1000))
    turn = Agent(name="assistant", outcome="success", conversation_id="c1", agent_version=version, **usage)
    file.add(2, turn, 1, (0, 1000))
    file.add(1, "POST /ask", None, (0, 1000), attributes={"http.response.status_code": 200})


TURN = """\
● aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa ─────────────────────────────────────────────────────────────────
  success · 1 s · 1,200 → 30 tokens · $0.002 · 1 model call · 1 tool call
  2027-01-15 08:00:00 UTC · shop · session c1 · agent version 1

POST /ask  HTTP 200                                            00000001      1 s ━━━━━━━━━━━━━━━━━━━
└─ invoke_agent assistant                                      00000002      1 s ━━━━━━━━━━━━━━━━━━━
   │  ★ thumbs 0 · by user
   ├─ apply_guardrail injection  allow                         00000003    50 ms ━
   ├─ execute_tool search                                      00000004   350 ms ╺━━━━━━╸
   │  ├─ retrieval docs  2 documents · top 2                   00000005   250 ms ╺━━━━╸
   │  │     0.900 plan
   │  │     0.400 calendar
   │  └─ rerank cross  2 → 1 document                          00000006   100 ms      ╺━╸
   │        0.400 calendar  was #2
   ├─ SELECT revenue                                           00000007   100 ms        ╺━╸
   │     ✗ Timeout: too slow
   └─ chat gpt  1,200 → 30 tokens · $0.002                     00000008   500 ms          ╺━━━━━━━━━
"""


def test_a_turn_is_drawn_the_same_from_every_convention(any_file):
    add_turn(any_file)
    any_file.trace = "b"
    any_file.add(9, Evaluation(**NEGATIVE), link=("a", 2))
    assert any_file.show() == TURN


DIFF = """\
− aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa · 2027-01-15 08:00:00 UTC · invoke_agent assistant
+ bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb · 2027-01-15 08:00:00 UTC · invoke_agent assistant

Totals
  outcome        success
  duration       1 s
  cost           $0.002 → $0.001 · -50%
  input tokens   1,200
  output tokens  30
  model calls    1
  tool calls     1 → 2 · +100%
  errors         1

Versions
  agent version     1 → 2
  models asked for  cross, gpt → cross, mini

Spans
  POST /ask
    invoke_agent assistant
      apply_guardrail injection
      execute_tool search
~       retrieval docs
            − plan  rank 1, score 0.9
            + memo  rank 1, score 0.8
            ~ calendar  score 0.4 → 0.5
~       rerank cross
            ~ calendar  score 0.4 → 0.5
      SELECT revenue
~     chat gpt → chat mini
+     execute_tool refund
"""


def test_a_diff_names_what_changed(any_file):
    add_turn(any_file)
    any_file.trace = "b"
    add_turn(any_file, "mini", documents(memo=0.8, calendar=0.5), "2", 0.001)
    any_file.add(9, Tool(name="refund"), 2, (600, 700))
    assert any_file.show("--diff", "a", "b") == DIFF


def test_a_trace_does_not_differ_from_itself_with_its_parallel_calls_reordered(file):
    for file.trace, order in (("a", "xy"), ("b", "yx")):
        file.add(1, Agent(name="agent"))
        for start, name in enumerate(order):
            file.add(2 + start, Tool(name=name), 1, (start, 50))
    spans = file.show("--diff", "a", "b").partition("Spans\n")[2]
    assert spans == "  invoke_agent agent\n    execute_tool x\n    execute_tool y\n"


def test_content_is_in_the_detail_and_not_in_the_overview(any_file):
    add_turn(any_file)
    assert "revenue?" not in any_file.show()
    for arguments in (["--trace", "a"], ["--content"]):
        out = any_file.show(*arguments)
        assert "user      What was revenue?" in out
        assert 'arguments {"q": "plan"}' in out
    assert "  user      What was\n            revenue?\n  assistant 4.2 million\n" in any_file.show(
        "--span", "00000008"
    )


def test_a_span_shows_every_attribute_event_and_link(file):
    event = {
        "name": "retry",
        "timeUnixNano": "1800000000005000000",
        "attributes": encode_attributes({"n": 2}),
    }
    file.add(1, "job", attributes={"raw": b"\x00", "tags": ["x"]}, events=[event], link=("f", 7), kind=5)
    assert file.show("--span", "0") == (
        "● job\n"
        "  span   0000000100000001 · consumer\n"
        f"  trace  {'a' * 32}\n"
        "  time   100 ms · from 0 µs into the trace · 2027-01-15 08:00:00 UTC\n"
        f"  link   → to trace {'f' * 32}, span 00000007\n"
        '\nAttributes\n  raw   "b\'\\\\x00\'"\n  tags  ["x"]\n'
        "\nEvent retry at 5 ms\n  n  2\n"
        "\nResource\n  service.name  shop\n"
    )


@pytest.mark.parametrize("given_id", ["AB", "0xab", " abababab-abab ", f"00-{'ab' * 16}-{'1' * 16}-01"])
def test_an_id_may_be_given_as_it_was_pasted(file, given_id):
    for file.trace in ("ab", "ac"):
        file.add(1, f"in {file.trace}")
    assert "in ab" in file.show("--trace", given_id)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--trace", "a"], "2 trace ids start with a, among them abab"),
        (["--trace", "f"], "no trace id starts with f"),
        (["--trace", ""], "is not an id"),
        (["--span", "0"], "0000000100000001 in trace abababab"),
        (["--diff", "ab", "xyz"], "'xyz' is not an id"),
        (["--trace", "ab", "--error"], "no filter"),
        (["--where", "=x"], "--where takes"),
        (["--where", "cost>high"], "needs a number"),
        (["--last", "0"], "at least 1"),
        (["--since", "01/02/2027"], "is not a time"),
        (["--since", "25:00"], "is not a time"),
        (["--since", "14"], "is not a time"),
        (["--since", "1h", "--until", "2h"], "the period is empty"),
        (["--since", "8:00", "--until", "8:00"], "the period is empty"),
        (["--slower-than", "fast"], "not a length of time"),
        (["--user", " "], "it is empty"),
        (["--html", "page.html"], "name it with --trace"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(file, arguments, complaint):
    for file.trace in ("ab", "ac"):
        file.add(1, "span")
    assert file.show(*arguments, status=2) == ""
    assert complaint in file.complaints


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "abc"),
        (["--session", "s1"], "ab"),
        (["--session", "s"], ""),
        (["--error"], "b"),
        (["--outcome", "Blocked"], "b"),
        (["--session", "s1", "--outcome", "success"], "a"),
        (["--where", "app.tenant"], "ac"),
        (["--where", "app.tenant = s1"], "c"),
        (["--where", "app.tenant=ac*"], "a"),
        (["--where", "app.tenant!=acme"], "c"),
        (["--where", "app.cost_usd>=0.5"], "a"),
        (["--where", "app.cost_usd=0.50"], "a"),
        (["--where", "app.step_limit_hit=True"], "b"),
        (["--where", "service.name=shop", "--error"], "b"),
        (["--where", "app.keep_reasons=negative_feedback"], "c"),
    ],
)
def test_filters(any_file, arguments, expected):
    any_file.add(1, Agent(conversation_id="s1", outcome="success", tenant="acme", cost_usd=0.5))
    any_file.trace = "b"
    any_file.add(
        1, Agent(conversation_id="s1", outcome="blocked", cost_usd=0.1, step_limit_hit=True), ms=(1, 9)
    )
    any_file.add(2, "foreign", 1, (2, 3), error="")
    any_file.trace = "c"
    any_file.add(1, Agent(conversation_id="s2", tenant="s1"), ms=(5, 9))
    any_file.trace = "d"
    any_file.add(1, Evaluation(**NEGATIVE), link=("c", 1))
    assert any_file.listed(*arguments) == expected


def test_the_latest_traces_are_shown_and_the_rest_counted(file):
    for start, file.trace in ((3, "a"), (1, "b"), (2, "c")):
        file.add(1, "span", ms=(start, 9))
    lines = file.show("--list", "--last", "2").splitlines()
    assert [line[:8] for line in lines[:2]] == ["cccccccc", "aaaaaaaa"]
    assert lines[-1].startswith("The latest 2 of 3")
    assert file.show("--error", status=1) == "No match among 3 traces.\n"


def write(**fields):
    return Tool(name="ticket", side_effect="write", approval_required=True, **fields)


@pytest.mark.parametrize(
    ("records", "flag"),
    [
        (
            [Tool(name="t", input={"a": 1, "b": 2}), Tool(name="t", input={"b": 2, "a": 1})],
            "2 times with the same",
        ),
        ([Tool(name="t", arguments_hash="x")] * 2, "2 times with the same"),
        ([Tool(name="t", arguments_hash=digest) for digest in "xyz"], None),
        ([Tool(name="t", arguments_hash="x", operation_id="retried")] * 2, None),
        ([Tool(name="t", arguments_hash="x", status=status) for status in ("pending_approval", "ok")], None),
        ([Tool(name="t")] * 2, None),
        ([Tool(name="t")] * 3, "3 times; arguments are not in the trace"),
        ([Retrieval(documents=[])], "empty retrieval"),
        ([Retrieval(count_before_acl=3, count_after_acl=0)], "empty after access control"),
        ([Rerank(input_documents=documents(a=1), documents=[])], "empty after reranking"),
        ([Retrieval(top_k=3)], None),
        ([Inference(finish_reasons=["length"])], "cut off at the token limit"),
        ([Inference(finish_reasons=["length"], max_tokens=1)], None),
        ([Tool(name="t", status="ok", error_text=True)], "returned an error as its result"),
        ([write(status="ok")], "without the required approval"),
        ([write(status="error", approval_status="pending")], "without the required approval"),
        ([write(status="ok", approval_status="approved")], None),
        ([write(status="pending_approval", approval_status="pending")], None),
        ([write(status="denied", approval_status="rejected")], None),
        ([Tool(name="t", side_effect="write", status="ok")], None),
    ],
)
def test_flags(any_file, records, flag):
    any_file.add(1, Agent())
    for number, record in enumerate(records, 2):
        any_file.add(number, record, 1)
    flagged = [line for line in any_file.show().splitlines() if line.startswith("  ▲")]
    assert [flag in line for line in flagged] == ([True] if flag else [])
    assert any_file.listed("--flagged") == ("a" if flag else "")


def test_a_foreign_span_that_is_named_after_its_class_shows_its_model(file):
    file.add(1, "ChatOpenAI", attributes={"openinference.span.kind": "LLM", "llm.model_name": "gpt-4o"})
    assert "ChatOpenAI  gpt-4o " in file.show()


def test_a_call_that_two_layers_recorded_counts_once(file):
    file.add(1, "root")
    for number, parent in ((2, 1), (3, 2), (4, 1)):
        file.add(number, Inference(input_tokens=10, output_tokens=1), parent)
    for number, parent in ((5, 1), (6, 5)):
        file.add(number, Tool(name="t", arguments_hash="x"), parent)
    out = file.show()
    assert "20 → 2 tokens · 2 model calls · 1 tool call" in out
    assert "▲" not in out


def test_a_score_joins_by_response_id_and_stands_alone_when_its_trace_is_absent(any_file):
    any_file.trace = "b"
    any_file.add(1, Evaluation(name="grounded", score=0.25, response_id="r1"))
    any_file.trace = "c"
    any_file.add(1, Evaluation(name="orphan", label="bad"), ms=(5, 6), link=("f", 1))
    any_file.trace = "a"
    any_file.add(1, Agent())
    any_file.add(2, Inference(request_model="gpt", response_id="r1"), 1)
    assert any_file.listed() == "ac"
    assert "★ grounded 0.25" in any_file.show("--span", "00000002")
    lines = any_file.show("--trace", "b").splitlines()
    assert (lines[-2][:11], lines[-1].strip()) == ("└─ chat gpt", "★ grounded 0.25")
    assert f"→ links to trace {'f' * 32}" in any_file.show("--trace", "c")


def test_a_link_is_shown_at_both_ends(file):
    file.add(1, "preview")
    file.trace = "b"
    file.add(2, "confirm", link=("a", 1))
    assert "← linked from trace bbbbbbbb, span 00000002" in file.show("--trace", "a")
    assert "→ links to trace aaaaaaaa, span 00000001" in file.show("--trace", "b")


def test_missing_parents_cycles_and_duplicates_leave_each_span_drawn_once(file):
    for number, parent in ((1, 99), (2, 3), (3, 2), (4, 4), (5, 3), (5, 3)):
        file.add(number, f"span{number}", parent, (number, 0))
    file.add(6, "span6", startTimeUnixNano=None, endTimeUnixNano=None)
    out = file.show()
    assert [out.count(f"span{number}") for number in range(1, 7)] == [1] * 6
    assert "span1  parent 00000063 is missing" in out
    assert "span2  its parents form a loop" in out
    assert "  4 ms\n" in out


def test_a_very_deep_trace_keeps_its_names_readable(file):
    for number in range(1, 1201):
        file.add(number, f"level{number}", number - 1)
    assert "1199·└─ level1200 " in file.show("--trace", "a")
    assert "… 1,100 more spans: --trace aaaaaaaa" in file.show()
    assert "level1200" in file.show("--diff", "a", "a")


def test_an_overview_of_a_large_trace_still_has_its_failures(file):
    file.add(1, "root")
    for number in range(2, 300):
        file.add(number, "step", 1, (number, 400), error="late failure" if number == 250 else None)
    assert "✗ late failure" in file.show()


VIEWS = ([], ["--list"], ["--trace", "a"], ["--span", "00000002"], ["--diff", "a", "b"])
HOSTILE = "[red]:smile:\x1b]8;;x\x07\x9b2J\r\u202eevil\u2028\n● forged"


@pytest.mark.parametrize("view", VIEWS, ids=str)
def test_trace_text_is_never_obeyed(file, view):
    file.add(1, Agent(name=HOSTILE, outcome=HOSTILE, conversation_id=HOSTILE, input=HOSTILE))
    found = [messages.document(HOSTILE, content=HOSTILE)]
    event = {"name": HOSTILE, "attributes": encode_attributes({HOSTILE: HOSTILE})}
    record = Retrieval(query=HOSTILE, documents=found)
    file.add(2, record, 1, error=HOSTILE, attributes={HOSTILE: HOSTILE}, events=[event])
    file.trace = "b"
    file.add(3, "other")
    out = file.show(*view)
    assert "[red]:smile:\\x1b" in out
    assert out.replace("\n", "").isprintable()
    assert "\n● forged" not in out


def test_ordinary_writing_is_not_escaped(file):
    name = "10\xa0km 検索\u3000結果 👨\u200d💻 می\u200cروم"
    file.add(1, name + " ad\u200dmin")
    assert name + " ad\\u200dmin" in file.show()


@pytest.mark.parametrize("width", [20, 40, 60, 80, 200])
def test_every_line_fits_the_terminal(file, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    add_turn(file)
    file.add(9, Tool(name="検索" * 60, input="語 " * 200), 2, error="x" * 500)
    file.trace = "b"
    file.add(20, "other")
    for view in VIEWS:
        assert max(map(cell_len, file.show(*view).splitlines())) <= width


def test_wrapping_loses_no_text(file):
    text = "語" * 150 + " some words " * 30 + "x" * 300
    file.add(1, "span", attributes={"text": text})
    shown = file.show("--span", "0").partition("text")[2].partition("Resource")[0]
    assert "".join(shown.split()) == text.replace(" ", "")


def test_a_terminal_without_unicode_gets_ascii(file):
    add_turn(file, model="модель")
    command = [sys.executable, "-m", "spanloom", "show", "-"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    data = gzip.compress(file.path.read_bytes())
    result = subprocess.run(command, input=data, env=environment, capture_output=True, check=True, timeout=60)
    out = result.stdout.decode("ascii")
    assert "   |- apply_guardrail injection  allow" in out
    assert "chat \\u043c\\u043e" in out


def test_colour_is_used_on_a_terminal(file, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    add_turn(file)
    assert "\x1b[31m✗ Timeout: too slow\x1b[0m" in file.show()


def test_a_damaged_line_is_skipped_and_named(file):
    file.add(1, "root")
    with file.path.open("ab") as raw:
        raw.write(b'{"resourceSpans": [{"sco\n')
    file.add(2, "child", 1)
    assert "└─ child" in file.show()
    assert file.complaints.startswith(f"spanloom show: skipped line 2 of {file.path}: ")


def test_a_file_with_nothing_to_draw(file, capsys, monkeypatch):
    assert file.show(status=1) == "No traces yet.\n"
    file.path.write_text("words\n" * 1000)
    file.show(status=2)
    assert len(file.complaints.splitlines()) == 22
    assert "must be OTLP JSON" in file.complaints
    monkeypatch.chdir(file.path.parent)
    assert main(["show"]) == 2
    assert "--traces_exporter spanloom" in capsys.readouterr().err


def test_a_trace_may_be_spread_over_files_saved_in_different_ways(file, tmp_path, monkeypatch, capsys):
    add_turn(file)
    expected = file.show()
    lines = file.path.read_bytes().splitlines(keepends=True)
    (tmp_path / "old.gz").write_bytes(gzip.compress(b"".join(lines[:3])))
    file.path.write_bytes(b"\xef\xbb\xbf" + b"\n".join(lines[3:6]).replace(b"\n", b"\r\n"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(b"".join(lines[6:])))))
    assert main(["show", str(tmp_path / "old.gz"), str(file.path), "-"]) == 0
    assert capsys.readouterr() == (expected, "")


def test_memory_does_not_follow_the_size_of_the_file(file, monkeypatch):
    monkeypatch.setattr(table, "HELD_BYTES", 200_000)
    for number in range(1, 151):
        file.trace = f"{number:04x}"
        file.add(1, "span", attributes={"text": "x" * 50_000})
    file.show()
    tracemalloc.start()
    try:
        file.show("--all")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < file.path.stat().st_size / 5


KEYS = sorted({row.key for kind in RECORD_TYPES for row in key_maps.rows(kind, "both", "1.41")})
odd_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["id", "score", "role", "parts", "type", "content"]), inner, max_size=3
        )
    ),
    max_leaves=4,
)


def assert_every_command_works(file):
    for view in (*VIEWS, ["--trace", "a", "--html", "-"]):
        assert file.show(*view, "--background")
    assert file.listed("--grep", "no such text") == ""
    for by in ("model", "index", "tenant"):
        assert file.run("stats", "--by", by)
    for kind in ("jsonl", "csv", "otlp"):
        assert file.run("export", "--format", kind)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow], max_examples=25)
@given(st.sampled_from(RECORD_TYPES), odd_values, st.integers(0, 2**64 - 1))
def test_no_attribute_value_breaks_a_view(file, kind, value, time):
    file.path.write_bytes(b"")
    keys = [key for key in KEYS if key not in ("gen_ai.operation.name", "openinference.span.kind")]
    file.trace = "a"
    file.add(2, kind(), attributes=dict.fromkeys(keys, value), endTimeUnixNano=time)
    file.trace = "b"
    file.add(3, kind(), startTimeUnixNano=time)
    assert_every_command_works(file)


def test_json_that_no_float_or_stack_can_hold(file):
    found = '[{"id": "d", "score": 1' + "0" * 400 + "}]"
    file.add(1, Retrieval(), attributes={"gen_ai.retrieval.documents": found})
    file.add(2, Tool(name="t"), 1, attributes={"gen_ai.tool.call.arguments": "[" * 900 + "]" * 900})
    file.trace = "b"
    file.add(3, Retrieval())
    assert_every_command_works(file)


@pytest.mark.parametrize(
    ("spelt", "expected"),
    [
        (units.duration(999_900), "1 ms"),
        (units.duration(61_230_000_000), "61.2 s"),
        (units.duration(600 * 10**9), "10 min"),
        (units.money(0), "$0.00"),
        (units.money(0.01), "$0.01"),
        (units.money(0.09999), "$0.10"),
        (units.money(0.00001234), "$0.0000123"),
        (units.money(1234.5), "$1,234.50"),
    ],
)
def test_units(spelt, expected):
    assert spelt == expected
