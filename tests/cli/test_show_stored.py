import shutil

import pytest

import spanloom
from spanloom.export.file import FileSpanExporter
from spanloom.privacy import store as content_store
from tests.support.trace_files import TraceFile

TEXTS = ("the question", "the arguments", "the query", "the passage", "the failure", "the explanation")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture(params=["genai", "openinference"])
def file(request, telemetry, tmp_path, store, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    telemetry.instrument(convention=request.param, capture_content="true", content_store=str(store))
    with spanloom.turn("agent", input="the question") as turn:
        with spanloom.retrieval("docs", query="the query", documents=[{"id": "d", "content": "the passage"}]):
            pass
        with pytest.raises(ValueError), spanloom.tool("t", input={"q": "the arguments"}):
            raise ValueError("the failure")
    spanloom.score(turn.ref, "judge", 1, explanation="the explanation")
    content_store.flush()
    written = TraceFile(tmp_path / "traces.jsonl", capsys)
    FileSpanExporter(written.path).export(telemetry.spans)
    written.trace = turn.trace_id
    return written


def reads(store):
    return [path.read_text() for path in store.glob("**/access/*/*.json")]


def test_content_comes_from_the_store_only_when_asked(file, store, monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_SPANLOOM_CONTENT_STORE", str(store))
    out = file.show("--trace", file.trace)
    assert [text for text in TEXTS if text in out] == []
    assert out.endswith("--content reads it\n")
    assert reads(store) == []
    for view in ([], ["--trace", file.trace]):
        out = file.show("--content", *view)
        assert [text for text in TEXTS if text not in out] == []


def test_one_span_is_one_logged_read(file, store, telemetry):
    span_id = f"{telemetry.one('retrieval').context.span_id:016x}"
    assert "the passage" in file.show(
        "--span", span_id, "--content", "--store", str(store), "--reason", "INC-7"
    )
    (logged,) = reads(store)
    assert "INC-7" in logged


def test_the_store_that_a_span_names_is_never_opened(file, store):
    assert file.show("--content", status=2) == ""
    assert "name it with --store" in file.complaints
    assert file.show("--content", "--store", str(store / "elsewhere"), status=2) == ""
    assert "there is no content store" in file.complaints


def test_erased_content_is_said_to_be_gone(file, store):
    for folder in list(store.glob("v1/*/traces")):
        shutil.rmtree(folder)
    assert "it was erased" in file.show("--content", "--store", str(store))
