"""Nox sessions for production conditions: a soak, old and new releases, and clean installs."""

import os
from pathlib import Path

import nox

PYTHONS = ("3.11", "3.12", "3.13")
# Each set of releases: its file in requirements/, its tests, and the Pythons that it runs on.
RELEASES = {
    "oldest": ("oldest", "tests", PYTHONS),
    "newest": ("libraries", "tests", PYTHONS),
    "middle": ("middle", "tests", ["3.12"]),
    "agents": ("oldest-agents", "tests/integrations/test_openai_agents*.py", ["3.11"]),
    "workflows": ("oldest-workflows", "tests/integrations/test_llama_index*.py", ["3.11"]),
}


def interpreter(version: str) -> str:
    """pyenv's shims run only the selected version, so its own folders come before PATH."""
    root = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    return str(max(root.glob(f"versions/{version}.*/bin/python{version}"), default=version))


@nox.session(download_python="never")
@nox.parametrize(
    "python,releases",
    [
        nox.param(interpreter(version), name, id=f"{name}-{version}")
        for name, (_, _, pythons) in RELEASES.items()
        for version in pythons
    ],
)
def versions(session: nox.Session, releases: str) -> None:
    """Run the tests on old and new releases. For one cell, name it: "versions(oldest-3.11)"."""
    requirements, tests, _ = RELEASES[releases]
    session.install("-e", ".", "-r", f"requirements/{requirements}.txt", "-r", "requirements/pytest.txt")
    everything = ["-q", "-n", "auto", "--dist", "loadfile", *sorted(Path().glob(tests))]
    session.run("pytest", *session.posargs or everything)


@nox.session
def packaging(session: nox.Session) -> None:
    """Install the wheel and the last commit in clean environments, and use them there."""
    session.install("-r", "requirements/runner.txt", "-r", "requirements/pytest.txt")
    session.run("pytest", "acceptance/packaging_checks.py", *session.posargs or ["-q"])


@nox.session
def soak(session: nox.Session) -> None:
    """Run turns for ten minutes while the backend is healthy, down, slow, hung and refusing."""
    session.install("-e", ".", "-r", "requirements/soak.txt")
    session.run("python", "-m", "acceptance.soak", *session.posargs)
