"""The filters that the commands share, and the views that help to find a turn."""

import random
from html.parser import HTMLParser

import pytest

from spanloom.cli.turns import table
from spanloom.export import otlp_reader
from spanloom_conventions.model import messages
from spanloom_conventions.model.messages import said
from spanloom_conventions.model.records import Agent, Embeddings, Inference, Retrieval, Sql, Tool

HOUR = 3_600_000  # in milliseconds, from 2027-01-15 08:00 UTC


def asked(question, answer="Yes.", **fields):
    return Agent(
        input_messages=[said("user", question)], output_messages=[said("assistant", answer)], **fields
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--since", "9:00"], "bc"),
        (["--since", "09:00", "--until", "09:30"], "b"),
        (["--since", "10:00+01:00", "--until", "10:30+01:00"], "b"),
        (["--since", "23:00", "--until", "01:00"], "c"),
        (["--until", "2027-01-15 09:00:00 UTC"], "a"),
        (["--since", "2027-01-16"], "c"),
        (["--since", "2027-01-15t08:30z", "--until", "12:00"], "b"),
        (["--until", "99999w"], ""),
        (["--slower-than", "1.5s"], "b"),
        (["--slower-than", "500 ms"], "bc"),
        (["--tenant", "ACME"], "a"),
        (["--grep", 'STRASSE "nord"'], "a"),
        (["--grep", "two lines"], "b"),
        (["--grep", "in the prompt"], "b"),
        (["--grep", "memo-7"], "c"),
        (["--grep", "assistant"], ""),
        (["--sort", "duration"], "bca"),
        (["--sort", "Cost"], "cab"),
    ],
)
def test_filters_and_orders(any_file, arguments, expected):
    any_file.add(1, asked('Wo ist die Straße "Nord"?', tenant="acme", cost_usd=0.2))
    any_file.trace = "b"
    any_file.add(2, Inference(input_messages=[said("system", "Only in the prompt")]), 1, (HOUR, HOUR + 9))
    any_file.add(1, asked("two\n  lines", cost_usd=0.1), ms=(HOUR, HOUR + 2000))
    any_file.trace = "c"
    any_file.add(2, Retrieval(documents=[messages.document("memo-7")]), 1, (16 * HOUR, 16 * HOUR + 9))
    any_file.add(1, Agent(cost_usd=0.3), ms=(16 * HOUR, 16 * HOUR + 900))
    assert any_file.listed(*arguments) == expected


def test_another_suites_plain_user_id_is_found(file):
    file.add(1, Agent(), attributes={"user.id": 42})
    assert (file.listed("--user", "42"), file.listed("--user", "4")) == ("a", "")


def test_start_up_work_is_left_out_unless_it_failed_or_is_all_there_is(file):
    file.add(1, Sql(system="sqlite", summary="PRAGMA"))
    file.trace = "b"
    file.add(1, Embeddings(request_model="small"))
    assert file.listed() == "ab"
    file.trace = "c"
    file.add(1, Sql(system="sqlite", summary="SELECT"), error="locked")
    file.trace = "d"
    file.add(1, Agent())
    assert (file.listed(), file.listed("--background")) == ("cd", "abcd")
    assert "Left out 2 traces with no turn" in file.show()


def test_a_row_has_the_conversation_and_the_question(any_file, monkeypatch):
    question = "Where is my order, which I placed two weeks ago on your site?"
    any_file.add(1, asked(question, conversation_id="s-1", outcome="success", cost_usd=0.002))
    row = "aaaaaaaa  01-15 08:00:00  success     100 ms      $0.002  s-1"
    assert any_file.show("--list") == f"{row}  {question[:36]}…\n"
    monkeypatch.setenv("COLUMNS", "80")
    assert any_file.show("--list") == f"{row}\n          {question}\n"
    monkeypatch.delenv("COLUMNS")  # as in a pipe
    assert any_file.show("--list") == f"{row}  {question}\n"


def test_a_session_reads_as_a_transcript(any_file):
    any_file.add(1, asked("Hello?", "Hi.", conversation_id="s", outcome="success"))
    any_file.trace = "b"
    any_file.add(
        2, Tool(name="order", input={"id": 7}, output="Error: 503", error_text=True), 1, (1000, 1050)
    )
    any_file.add(1, asked("My order?", "Soon.", conversation_id="s", outcome="success"), ms=(1000, 1100))
    assert any_file.show("--session", "s") == (
        "● aaaaaaaa · 2027-01-15 08:00:00 UTC · success · 100 ms\n"
        "  user      Hello?\n"
        "  assistant Hi.\n\n"
        "● bbbbbbbb · 2027-01-15 08:00:01 UTC · success · 100 ms\n"
        "  user      My order?\n"
        '  tool      order {"id": 7} → Error: 503\n'
        "  assistant Soon.\n"
        "  ▲ execute_tool order: returned an error as its result\n"
    )
    assert "└─ execute_tool order" in any_file.show("--session", "s", "--tree")


def test_a_diff_finds_the_change_in_a_long_system_prompt_and_answer(any_file):
    filler = " ".join(f"word{number}" for number in range(6000))
    for any_file.trace, days in (("a", 14), ("b", 60)):
        instructions = [messages.text(f"{filler} Refunds take {days} days. {filler}")]
        reply = [said("assistant", f"{days} days.")]
        any_file.add(1, Inference(system_instructions=instructions, output_messages=reply))
    out = any_file.show("--diff", "a", "b", "--content")
    assert out.count("14 days. → 60 days.") == 1
    assert (
        "      system prompt differs in 1 place\n"
        "      − … word5998 word5999 Refunds take 14 days. word0 word1 word2 …\n"
        "      + … word5998 word5999 Refunds take 60 days. word0 word1 word2 …\n"
    ) in out


def test_a_document_shows_its_source_date_and_fate(any_file):
    found = [messages.document("d", 0.5, source="wiki/d.md", date="2023-01-10", metadata={"team": "legal"})]
    any_file.add(2, Retrieval(documents=found, score_is_distance=True), 1)
    any_file.add(1, Agent(document_ids=["d"], document_fates=["not_in_prompt"]))
    for view in ([], ["--span", "00000002", "--content"]):
        out = any_file.show(*view)
        assert "0.500 d  2023-01-10 · not in prompt · wiki/d.md" in out
        assert "scores are distances" in out
    assert 'metadata {"team": "legal"}' in out


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_page_holds_trace_text_as_text_and_no_secret(file, tmp_path):
    markup = "</title></style><script>x</script><img src=x onerror=y>\"' onclick=z &amp;"
    file.add(1, asked(f"{markup} a@example.com\u202e", markup, name=markup, outcome=markup, tenant=markup))
    found = [messages.document(markup, content=markup, source=markup)]
    file.add(
        2, Retrieval(documents=found), 1, error=markup, attributes={markup: markup, "password": "hunter2"}
    )
    path = tmp_path / "page.html"
    file.show("--trace", "a", "--html", path)
    page = Page(path.read_text())
    assert page.tags.isdisjoint({"script", "img", "a", "link"})
    assert page.attributes <= {"lang", "charset", "http-equiv", "content", "name", "class", "style", "open"}
    assert f"{markup} <EMAIL>\\u202e" in page.text
    assert "hunter2" not in page.text and "example.com" not in page.text
    assert path.stat().st_mode & 0o777 == 0o600
    file.show("--trace", "a", "--html", file.path, status=2)


@pytest.mark.parametrize("held_bytes", [1, table.HELD_BYTES])
def test_the_order_of_lines_makes_no_difference(file, monkeypatch, held_bytes):
    monkeypatch.setattr(table, "HELD_BYTES", held_bytes)
    for start, file.trace in enumerate("abc"):
        file.add(3, Inference(input_tokens=5, cost_usd=0.1, finish_reasons=["length"]), 2, (start, 50))
        file.add(2, Tool(name="t"), 1, (start, 60), error="down")
        file.add(1, Agent(), 99 if file.trace == "c" else None, (start, 70))
    expected = file.show("--list"), file.run("stats", "--by", "tool", "--json"), file.run("export")
    lines = file.path.read_bytes().splitlines(keepends=True) * 2
    random.Random(1).shuffle(lines)
    file.path.write_bytes(b"".join(lines))
    assert (file.show("--list"), file.run("stats", "--by", "tool", "--json"), file.run("export")) == expected


def test_no_line_is_parsed_more_than_twice(file, monkeypatch):
    """However the traces of many workers alternate in time."""
    monkeypatch.setattr(table, "HELD_BYTES", 1)
    for worker in range(3):
        for number in range(10):
            file.trace = f"{worker + 1}{number}"
            file.add(1, Agent(), ms=(number, 50))
    file.join_lines(10)
    parsed, parse = [], otlp_reader.parse_typed
    monkeypatch.setattr(otlp_reader, "parse_typed", lambda data: parsed.append(data) or parse(data))
    assert len(file.run("export").splitlines()) == 30
    assert len(parsed) == 6


def test_a_diff_shows_a_tool_result_that_the_answer_repeats(file):
    for file.trace, text in (("a", "14 days"), ("b", "60 days")):
        file.add(2, Tool(name="search", output=text), 1)
        file.add(1, asked("How long?", text))
    out = file.show("--diff", "a", "b")
    assert "answer 14 days → 60 days" in out and "result 14 days → 60 days" in out
