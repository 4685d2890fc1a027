"""What users stored with a released Spanloom still opens. Each folder was written by that release."""

import shutil
from pathlib import Path

import pytest

from spanloom.cli import main

RELEASES = sorted(Path(__file__).with_name("released").iterdir())
TEXTS = (
    "When is my refund paid? Mail <EMAIL>",
    "Within fourteen days.",
    "Context: Refunds are paid within fourteen days",
    "It gave the date.",
)


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def run(request, tmp_path, monkeypatch, capsys):
    """Runs the command in a copy of a release's folder, because reading a store writes to its log."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("OTEL_PYTHON_SPANLOOM_HASH_KEY", "released-fixture")

    def run(command):
        assert main(command.split()) == 0
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("source", ["captured.jsonl", "--store store stored.jsonl"])
def test_both_turns_open_with_their_content_and_scores(run, source):
    shown = run(f"show --content {source}")
    assert [shown.count(text) for text in TEXTS] == [2] * len(TEXTS)
    assert shown.count("invoke_agent assistant") == 2


@pytest.mark.parametrize("owner", ["--user dana", "--tenant acme"])
def test_one_owner_can_be_erased_and_the_other_stays(run, owner):
    run(f"content purge --store store {owner}")
    shown = run("show --content --store store stored.jsonl")
    assert [shown.count(text) for text in TEXTS] == [1] * len(TEXTS)
