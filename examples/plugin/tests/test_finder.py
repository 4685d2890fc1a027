import asyncio
import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from finder import Index

from spanloom.testing import Capture

INDEX = Index("policies", {"refunds": "refunds take two weeks", "returns": "returns are free"})
SEARCHES = {
    "by position": lambda: INDEX.search("refunds take", 1),
    "by keyword": lambda: INDEX.search(limit=1, query="refunds take"),
    "async": lambda: asyncio.run(INDEX.asearch("refunds take", limit=1)),
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_a_search_is_one_span_with_no_content(search):
    with Capture() as capture:
        assert [hit.id for hit in search()] == ["refunds"]
    (span,) = capture.spans
    assert span.name == "retrieval policies"
    assert span.attributes["gen_ai.request.top_k"] == 1
    assert json.loads(span.attributes["gen_ai.retrieval.documents"]) == [{"id": "refunds", "score": 1}]
    capture.assert_no_leaks("refunds take")


def test_content_is_redacted():
    with Capture(capture_content=True) as capture:
        INDEX.search("refunds for dana@example.com")
    assert capture.spans[0].attributes["gen_ai.retrieval.query.text"] == "refunds for <EMAIL>"


def test_a_failure_reaches_the_caller_and_the_span():
    with Capture() as capture, pytest.raises(ValueError, match="empty"):
        INDEX.search("")
    assert capture.spans[0].attributes["error.type"] == "ValueError"


def test_the_launcher_and_the_doctor_find_it(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120).stdout

    launcher = Path(sysconfig.get_path("scripts"), "opentelemetry-instrument")
    program = "import finder; finder.Index('policies', {}).search('refunds')"
    run(launcher, "--traces_exporter", "spanloom", sys.executable, "-c", program)
    assert '"retrieval policies"' in (tmp_path / "spanloom-traces.jsonl").read_text()
    libraries = json.loads(run(sys.executable, "-m", "spanloom", "doctor", "--json"))["libraries"]
    assert [each["status"] for each in libraries if each["name"] == "finder"] == ["patched"]
