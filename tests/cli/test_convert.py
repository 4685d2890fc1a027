import gzip
import json
import os
import signal
import subprocess
import sys
import time

import pytest

from spanloom.cli import convert, main
from spanloom.export.otlp_json import decode_attributes, encode_attributes
from tests.conventions import samples

COMMAND = [sys.executable, "-m", "spanloom", "convert"]


def request(attributes=samples.OPENINFERENCE, name="ChatCompletion"):
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": name, "kind": 1, "futureMember": [1]}
    span["attributes"] = encode_attributes(attributes)
    return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": "peer"}, "spans": [span]}]}]}


LINE = json.dumps(request()).encode() + b"\n"


def span_of(line):
    (span,) = json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    return span | {"attributes": samples.comparable(decode_attributes(span["attributes"]))}


@pytest.fixture
def run(tmp_path, capsys):
    def run(data, to="genai", output="out.jsonl"):
        (tmp_path / "in").write_bytes(data)
        status = main(["convert", str(tmp_path / "in"), "--to", to, "-o", str(tmp_path / output)])
        written = tmp_path / output
        return status, written.read_bytes() if written.is_file() else None, capsys.readouterr().err

    return run


def test_there_and_back(run, tmp_path):
    status, there, report = run(LINE)
    span = span_of(there)
    assert (status, span["name"], span["kind"]) == (0, "chat gpt-x", 3)
    assert span["attributes"]["gen_ai.input.messages"] == samples.HISTORY
    assert "1 of 1 spans translated to genai" in report
    assert "1  llm.output_messages.N.message.contents.N.message_content.signature" in report
    assert (tmp_path / "out.jsonl").stat().st_mode & 0o077 == 0
    assert span_of(run(there, "OpenInference")[1]) == span_of(LINE)
    assert run(there)[1] == there


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(LINE),
        b"\xef\xbb\xbf" + LINE.replace(b"\n", b"\r\n\r\n"),
        LINE.strip(),
        json.dumps(request(), indent=2).encode(),
    ],
    ids=["gzip", "bom and crlf", "no newline", "pretty"],
)
def test_each_form_of_a_file_gives_the_same(run, data):
    assert run(data) == run(LINE)


def test_gzip_output(run):
    assert gzip.decompress(run(LINE, output="out.GZ")[1]) == run(LINE)[1]


def test_other_spans_and_signals_pass(run):
    lines = [request({"http.route": "/"}), {"resourceLogs": [{"scopeLogs": []}]}]
    status, written, _ = run("\n".join(map(json.dumps, lines)).encode())
    assert (status, [json.loads(line) for line in written.splitlines()]) == (0, lines)


def test_a_bad_line_is_named_and_kept(run):
    deep = json.dumps(request({"a": 1})).replace(
        '{"intValue": "1"}', '{"arrayValue": {"values": [' * 99 + "]}}" * 99
    )
    status, written, report = run(LINE + LINE[:90] + b"\n" + deep.encode() + b"\n" + LINE)
    lines = written.splitlines()
    assert (status, lines[1], lines[2], lines[3]) == (1, LINE[:90].rstrip(b"\n"), deep.encode(), lines[0])
    assert "line 2: JSON is malformed: invalid character (byte 90); copied as it is" in report
    assert "line 3: a value is nested more than 64 deep" in report


def test_cut_gzip_is_reported(run):
    status, _, report = run(gzip.compress(LINE * 300)[:-40])
    assert status == 1
    assert "the gzip data is damaged from here on" in report


@pytest.mark.parametrize("data", [b"a,b\n" * 5000, b'{"spans": []}'])
def test_another_kind_of_file_is_refused(run, data):
    status, written, report = run(data)
    assert (status, written) == (2, None)
    assert len(report.splitlines()) <= 101


def test_a_key_cannot_drive_the_terminal(run):
    report = run(json.dumps(request({"gen_ai.\x1b[2J\nx": 1})).encode(), "openinference")[2]
    assert r"gen_ai.\x1b[2J\nx" in report


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_the_input_is_never_overwritten(run, tmp_path, link):
    (tmp_path / "in").touch()
    if link:
        link(tmp_path / "in", tmp_path / "alias")
    status, written, report = run(LINE, output="alias" if link else "in")
    assert (status, written) == (2, LINE)
    assert "the output is the input file" in report


def test_a_failure_leaves_the_old_output(run, tmp_path, monkeypatch):
    def fail(request):
        raise OSError("No space left on device")

    (tmp_path / "out.jsonl").write_bytes(b"old")
    monkeypatch.setattr(convert, "to_line", fail)
    assert run(LINE)[:2] == (2, b"old")
    assert sorted(os.listdir(tmp_path)) == ["in", "out.jsonl"]


def test_standard_streams(run):
    result = subprocess.run([*COMMAND, "-", "--to", "genai"], input=gzip.compress(LINE), capture_output=True)
    assert (result.returncode, result.stdout) == run(LINE)[:2]


def test_termination_leaves_no_file(tmp_path):
    with subprocess.Popen(
        [*COMMAND, "-", "--to", "genai", "-o", tmp_path / "out"], stdin=subprocess.PIPE
    ) as process:
        process.stdin.write(LINE * 50)
        process.stdin.flush()
        while process.poll() is None and not any(path.stat().st_size for path in tmp_path.iterdir()):
            time.sleep(0.01)
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert not os.listdir(tmp_path)


def test_a_terminal_shows_progress(run, monkeypatch):
    assert "Converting" not in run(LINE)[2]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "Converting" in run(LINE)[2]
