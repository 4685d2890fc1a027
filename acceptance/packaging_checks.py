"""Installs Spanloom as a user would, outside the checkout. Nothing here imports it."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
REQUIREMENTS = ROOT / "requirements"
PACKAGES = {"spanloom": ROOT / "instrumentors", "spanloom_conventions": ROOT / "conventions"}
CLEAN = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("OTEL_", "OPENAI_", "PYTHON", "MYPY", "VIRTUAL_ENV"))
}
TO_FILE = ("opentelemetry-instrument", "--traces_exporter", "spanloom")
API_SAMPLE = re.search(r"^```python\n(.*?)^```", (ROOT / "docs/api.md").read_text(), re.M | re.S)[1]
TURN = """
import spanloom

with spanloom.turn("assistant"), spanloom.tool("look_up"):
    print("done")
"""


def run(*command, cwd, **variables):
    result = subprocess.run(command, cwd=cwd, env=CLEAN | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def uv(*arguments, cwd):
    return run(sys.executable, "-m", "uv", *arguments, cwd=cwd).stdout


class Environment:
    def __init__(self, home):
        self.home = home
        uv("venv", "--python", sys.executable, cwd=home)

    def install(self, *arguments):
        uv("pip", "install", "--python", ".venv", *arguments, cwd=self.home)

    def versions(self):
        listed = uv("pip", "list", "--python", ".venv", "--format", "json", cwd=self.home)
        return {package["name"]: package["version"] for package in json.loads(listed)}

    def output(self, *command):
        """What the command prints. It must succeed, and write nothing to standard error."""
        result = run(*command, cwd=self.home, PATH=f"{self.home}/.venv/bin{os.pathsep}{os.defpath}")
        assert result.stderr == ""
        return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """uv builds the sdist first and the wheel from it, so this also shows that the sdist is whole."""
    dist = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", dist, cwd=ROOT)
    (_sdist,), (built,) = dist.glob("*.tar.gz"), dist.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def bare(wheel, tmp_path_factory):
    """Spanloom, and none of the libraries that it traces."""
    environment = Environment(tmp_path_factory.mktemp("bare"))
    environment.install(wheel)
    return environment


def test_wheel_holds_both_packages_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = {
        path.relative_to(root).as_posix()
        for package, root in PACKAGES.items()
        for path in (root / package).rglob("*.py")
    }
    assert shipped == sources | {f"{package}/py.typed" for package in PACKAGES}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_example_is_traced_and_shown(source, wheel, tmp_path):
    environment = Environment(tmp_path)
    environment.install("-r", REQUIREMENTS / "demo.txt")
    environment.install(wheel if source == "wheel" else f"spanloom @ git+{ROOT.as_uri()}")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment.output("python", "examples/run.py")
    shown = environment.output("spanloom", "show", "spanloom-traces.jsonl")
    for name in ("invoke_agent enterprise-assistant", "retrieval finance-docs", "SELECT fct_revenue"):
        assert shown.count(name) == 1
    assert shown.count("chat gpt-4o-mini") == 3


@pytest.mark.parametrize("libraries", ["oldest-libraries", "libraries"])
def test_installing_changes_no_installed_version(libraries, wheel, tmp_path):
    environment = Environment(tmp_path)
    environment.install("-r", REQUIREMENTS / f"{libraries}.txt")
    before = environment.versions()
    environment.install(wheel)
    assert before.items() < environment.versions().items()


def test_launch_is_silent_with_no_library(bare):
    assert bare.output(*TO_FILE, "python", "-c", "print('done')") == "done\n"


def test_doctor_finds_no_library_and_no_problem(bare):
    report = json.loads(bare.output(*TO_FILE, "spanloom", "doctor", "--json"))
    assert report["ok"]
    # Spanloom's own dependencies bring HTTP clients.
    present = ("tools", "httpx", "httpx2", "requests")
    assert {each["reason"] for each in report["libraries"] if each["name"] not in present} == {
        "not installed"
    }


def test_api_and_show_need_no_library(bare):
    assert bare.output(*TO_FILE, "python", "-c", TURN) == "done\n"
    shown = bare.output("spanloom", "show")
    assert "invoke_agent assistant" in shown and "execute_tool look_up" in shown


def test_strict_mypy_accepts_the_sample_and_finds_a_mistake(wheel, tmp_path):
    environment = Environment(tmp_path)
    environment.install(wheel, "mypy", "-c", REQUIREMENTS / "checks.txt")
    # Strict mode reports an ignore that is not needed, so these lines fail if the types are Any.
    mistakes = [
        "from spanloom_conventions.model.records import Record",
        "number: int = turn.trace_id  # type: ignore[assignment]",
        "is_on_topic(1)  # type: ignore[arg-type]",
        "number = Record  # type: ignore[assignment]",
    ]
    (tmp_path / "sample.py").write_text(API_SAMPLE + "\n".join(mistakes))
    environment.output("mypy", "--strict", "sample.py")
