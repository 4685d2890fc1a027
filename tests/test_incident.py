"""The commands of docs/incident.md, in order, print what the page says."""

import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "incident.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.M | re.S)


def steady(line):
    """Without the date, the times and the bars, which differ from run to run."""
    return " ".join(re.sub(r"\b\d\d-\d\d |[\d.]+ [mµ]?s\b|[━╸╺]", "", line).split())


@pytest.mark.skipif(int(version("openai").split(".")[0]) < 3, reason="the example is written for openai 3")
def test_the_walk_through(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def shell(commands, status=0):
        environment = os.environ | {"PATH": path, "COLUMNS": "110", "PYTHONUTF8": "1"}
        done = subprocess.run(
            ["sh", "-ec", commands],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    # The session that the first block names builds an environment, and then runs this script.
    assert "dev.py traffic" in BLOCKS[0][1] and "def traffic(" in (ROOT / "noxfile.py").read_text()
    printed = shell("python examples/demo_traffic.py")
    for language, text in BLOCKS[1:]:
        if language == "sh":
            printed = shell(text)
        elif language == "py":
            (tmp_path / "test_refunds.py").write_text(text)
        else:
            assert set(map(steady, text.splitlines())) <= set(map(steady, printed.splitlines())), printed
    assert "60 days" in shell("HELPDESK_INDEX=with-archive PYTHONPATH=examples pytest -qx test_refunds.py", 1)
