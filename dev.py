"""Runs nox sessions with nothing installed but Python: `python3 dev.py demo`, `python3 dev.py tests`.

It puts nox and uv in `.nox/runner`. Words after the session's name are passed to the session.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
RUNNER = ROOT / ".nox" / "runner"
PROGRAMS = RUNNER / ("Scripts" if os.name == "nt" else "bin")
REQUIREMENTS = ROOT / "requirements" / "runner.txt"


def install_runner() -> None:
    stamp = RUNNER / "installed.txt"
    if stamp.exists() and stamp.read_bytes() == REQUIREMENTS.read_bytes():
        return
    venv.create(RUNNER, clear=True, with_pip=True)
    subprocess.run([PROGRAMS / "python", "-m", "pip", "install", "--quiet", "-r", REQUIREMENTS], check=True)
    stamp.write_bytes(REQUIREMENTS.read_bytes())


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 - this is the first thing that a newcomer runs
        sys.exit("Spanloom needs Python 3.11 or newer.")
    install_runner()
    words = sys.argv[1:]
    arguments = ["--session", words[0], "--", *words[1:]] if words else ["--list"]
    return subprocess.run([PROGRAMS / "python", "-m", "nox", *arguments], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
