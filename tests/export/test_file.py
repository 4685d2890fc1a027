import os
import stat
import subprocess
import sys

import pytest
from opentelemetry.sdk.trace.export import SpanExportResult

from spanloom.export import file
from spanloom.export.file import FileSpanExporter
from spanloom.export.otlp_reader import read_requests, spans_of


@pytest.fixture
def path(tmp_path):
    return tmp_path / "traces.jsonl"


@pytest.fixture
def spans(telemetry):
    def make(*names, **attributes):
        telemetry.clear()
        for name in names:
            telemetry.tracer.start_span(name, attributes=attributes).end()
        return telemetry.spans

    return make


def lines(path):
    """The names of the spans on each line; None for a damaged one."""
    entries = read_requests(str(path))
    return [entry.request and [span["name"] for span in spans_of(entry.request)] for entry in entries]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_default_file_is_private_and_stays_put_when_the_directory_changes(tmp_path, monkeypatch, spans):
    monkeypatch.chdir(tmp_path)
    exporter = FileSpanExporter()
    assert not list(tmp_path.iterdir())
    monkeypatch.chdir(tmp_path.parent)
    assert exporter.export(spans("a", "b")) is SpanExportResult.SUCCESS
    assert lines(tmp_path / "spanloom-traces.jsonl") == [["a", "b"]]
    assert mode(tmp_path / "spanloom-traces.jsonl") == 0o600


def test_the_variable_names_the_file_and_its_directory_is_made(tmp_path, monkeypatch, spans):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OTEL_PYTHON_SPANLOOM_FILE", " ~/new/t.jsonl ")
    FileSpanExporter().export(spans("a"))
    assert lines(tmp_path / "new/t.jsonl") == [["a"]]


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o600), (0o640, 0o640)])
def test_an_existing_file_is_closed_to_everyone_but_a_chosen_group(path, spans, before, after):
    path.touch()
    path.chmod(before)
    FileSpanExporter(path).export(spans("a"))
    assert mode(path) == after


def test_a_torn_last_line_does_not_take_the_next_with_it(path, spans):
    path.write_bytes(b'{"resourceSpans":[{"scopeSp')
    FileSpanExporter(path).export(spans("a"))
    assert lines(path) == [None, ["a"]]


def test_rotation_by_renaming_and_by_truncating(path, spans):
    exporter = FileSpanExporter(path)
    exporter.export(spans("a"))
    rotated = path.rename(path.with_suffix(".1"))
    exporter.export(spans("b"))
    assert (lines(rotated), lines(path)) == ([["a"]], [["b"]])
    os.truncate(path, 0)
    exporter.export(spans("c"))
    assert lines(path) == [["c"]]


def test_a_full_disk_warns_once_and_writing_resumes(path, spans, monkeypatch, caplog):
    exporter, write = FileSpanExporter(path), os.write
    with monkeypatch.context() as full:
        full.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:30]))
        assert [exporter.export(spans("lost")) for _ in range(2)] == [SpanExportResult.FAILURE] * 2
    exporter.export(spans("a"))
    assert lines(path) == [None, None, ["a"]]
    assert caplog.text.count("No space left") == 1


@pytest.mark.parametrize("obstruct", [os.mkdir, os.mkfifo])
def test_a_path_that_cannot_be_written_fails_at_once(path, spans, caplog, obstruct):
    obstruct(path)
    assert FileSpanExporter(path).export(spans("a")) is SpanExportResult.FAILURE
    assert f"cannot write to {path}" in caplog.text


def test_a_large_batch_is_split_and_a_span_past_the_readers_limit_is_left_out(
    path, spans, monkeypatch, caplog
):
    monkeypatch.setattr(file, "MAX_LINE_BYTES", 5 * 2**20)
    batch = spans(*"abcd", text="x" * 1_500_000) + spans("huge", text="x" * 6 * 2**20)
    FileSpanExporter(path).export(batch)
    assert lines(path) == [["a", "b"], ["c"], ["d"]]
    assert "left out of the trace file" in caplog.text


WORKERS = """
import os, sys
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from spanloom.export.file import FileSpanExporter

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(FileSpanExporter(sys.argv[1])))
for worker in range(4):
    if os.fork() == 0:
        for number in range(40):
            provider.get_tracer("t").start_span(f"{worker}.{number}", attributes={"a": "x" * 70_000}).end()
        sys.exit()
for worker in range(4):
    os.wait()
"""


def test_forked_workers_share_one_file(path):
    subprocess.run([sys.executable, "-c", WORKERS, path], check=True, timeout=60)
    assert sorted(lines(path)) == sorted(
        [f"{worker}.{number}"] for worker in range(4) for number in range(40)
    )
