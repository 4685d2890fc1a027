import pytest

from tests.support.trace_files import TraceFile


@pytest.fixture
def plain_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("TERM", "xterm")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def file(tmp_path, capsys, plain_terminal):
    return TraceFile(tmp_path / "traces.jsonl", capsys)


@pytest.fixture(params=["genai", "openinference", "both"])
def any_file(request, tmp_path, capsys, plain_terminal):
    return TraceFile(tmp_path / "traces.jsonl", capsys, request.param)
