"""The manual's samples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from spanloom.config.settings import resolve

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        )
    ]


@pytest.mark.parametrize("code", samples("python"))
def test_python_sample_runs_quietly(code, tmp_path):
    (tmp_path / "sample.py").write_text(code)
    is_test = re.search(r"^def test_", code, re.M)
    command = [sys.executable, *(["-m", "pytest", "-q", "-p", "no:asyncio"] if is_test else []), "sample.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout


@pytest.mark.parametrize("code", samples("toml"))
def test_config_sample_is_valid(code, tmp_path):
    (tmp_path / "spanloom.toml").write_text(code)
    assert resolve(config=tmp_path / "spanloom.toml").problems == ()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), target
