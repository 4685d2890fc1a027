"""A real Phoenix server takes what `spanloom export` writes as a dataset, with no change to the file."""

import json
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from acceptance.backends.serving import fetch_json
from spanloom.cli import main

DEMO = Path(__file__).parents[2] / "examples" / "demo_traffic.py"
COLUMNS = {
    "input_keys[]": ["question", "history"],
    "output_keys[]": ["answer"],
    "metadata_keys[]": ["trace_id", "documents", "tool_calls", "scores", "versions", "unfaithful"],
}


@pytest.mark.parametrize(
    ("name", "media_type"), [("cases.jsonl", "application/jsonl"), ("cases.csv", "text/csv")]
)
def test_an_export_becomes_a_dataset(phoenix_url, tmp_path, name, media_type):
    traces = tmp_path / "traces.jsonl"
    subprocess.run([sys.executable, DEMO, traces, "--turns", "40"], check=True, timeout=120)
    for output in {name, "cases.jsonl"}:
        assert main(["export", str(traces), "-o", str(tmp_path / output)]) == 0
    cases = [json.loads(line) for line in (tmp_path / "cases.jsonl").read_text().splitlines()]

    reply = httpx2.post(
        f"{phoenix_url}/v1/datasets/upload?sync=true",
        data={"name": name, **COLUMNS},
        files={"file": (name, (tmp_path / name).read_bytes(), media_type)},
        trust_env=False,
        timeout=60,
    )
    assert reply.status_code == 200, reply.text
    dataset = reply.json()["data"]["dataset_id"]
    examples = fetch_json(f"{phoenix_url}/v1/datasets/{dataset}/examples")["data"]["examples"]
    rows = [example["input"] | example["output"] | example["metadata"] for example in examples]
    assert len(rows) == len(cases) == 40
    for row, case in zip(rows, cases, strict=True):
        assert set(row) == {key for keys in COLUMNS.values() for key in keys}
        for key, value in row.items():
            is_json_cell = isinstance(value, str) and not isinstance(case[key], str)
            assert (json.loads(value) if is_json_cell else value) == case[key]
