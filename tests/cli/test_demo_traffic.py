"""The three planted incidents can be found with the commands that the manual gives."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.trace_files import TraceFile

SCRIPT = Path(__file__).parents[2] / "examples" / "demo_traffic.py"


@pytest.mark.skipif(int(version("openai").split(".")[0]) < 3, reason="the example is written for openai 3")
def test_each_incident_is_found(tmp_path, capsys, monkeypatch, plain_terminal):
    monkeypatch.setenv("OTEL_PYTHON_SPANLOOM_HASH_KEY", "demo")
    file, store = TraceFile(tmp_path / "demo.jsonl", capsys), tmp_path / "store"
    command = [sys.executable, SCRIPT, file.path, "--turns", "120", "--store", store]
    subprocess.run(command, env=os.environ, check=True, capture_output=True, timeout=120)

    def reads():
        return len(list(store.glob("**/access/*/*.json")))

    def moved(*sides):
        found = json.loads(file.run("stats", "--json", "--compare", *sides))
        return {(move["measure"], move["name"]) for move in found["moved"]}, found["after"]["only_here"]

    assert ("seconds", "order_status") in moved("..12:40", "12:40..13:10")[0]
    causes, new = moved("1.4", "1.5")
    assert ("cost", "gpt-4.1-mini") in causes and len(new["prompt"]) == 1

    complaint = ["--user", "u-1042", "--since", "14:05", "--until", "14:06"]
    file.show(*complaint, "--grep", "60 days", status=2)
    assert "name it with --store" in file.complaints
    assert json.loads(file.run("export", *complaint))["unfaithful"]["question"] == "missing"
    assert "it is in a store" in file.complaints and reads() == 0
    complaint += ["--store", store]
    assert "How many days" in file.show(*complaint, "--grep", "60 DAYS", "--list", "--content")
    assert reads() == 2  # the root, to search it and to show it
    case = json.loads(file.run("export", *complaint))
    assert (case["documents"][0]["date"], case["scores"][0]["value"]) == ("2023-01-10", 0)
    assert (len(case["history"]), case["unfaithful"]) == (2, {})
