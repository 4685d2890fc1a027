"""One cached virtual environment for each suite, all with the same libraries."""

from __future__ import annotations

import argparse
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

from benchmarks.suites import NO_SUITE, SPANLOOM, SUITES

CHECKOUT = Path(__file__).resolve().parent.parent
DEFAULT_DIRECTORY = CHECKOUT / "benchmarks" / ".environments"

_REQUIREMENTS = CHECKOUT / "benchmarks" / "requirements"
_INHERITED = ("PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "LD_LIBRARY_PATH")
_FIXED = {
    "PYTHONHASHSEED": "0",
    "OPENBLAS_NUM_THREADS": "1",  # Its idle threads spin, which would count as CPU.
    "OTEL_TRACES_EXPORTER": "none",
    "OTEL_METRICS_EXPORTER": "none",
    "OTEL_LOGS_EXPORTER": "none",
    "LANGSMITH_TRACING": "false",
    "AGNO_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # It would otherwise load any .env file above its environment.
    # Peers record a second span beside the SDK's own. Without it, every suite pays for one.
    "ANTHROPIC_OPEN_TELEMETRY": "false",
}


class Environment(NamedTuple):
    suite: str
    python: Path
    tree: Path | None = None
    """A checkout of Spanloom to measure in place of this one."""

    def variables(self) -> dict[str, str]:
        """None of the caller's keys, exporters or settings reach a measured process."""
        path = [str(CHECKOUT)]
        if self.suite == SPANLOOM:
            # A shared environment may have been built from another checkout, so name this one's sources.
            chosen = [str(Path(p).resolve()) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
            sources = [str((self.tree or CHECKOUT) / part) for part in ("conventions", "instrumentors")]
            path += sources if self.tree else [*chosen, *sources]
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        if self.suite != NO_SUITE:
            inherited["OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"] = ",".join(SUITES[self.suite].broken)
        return inherited | _FIXED | {"PYTHONPATH": os.pathsep.join(path)}


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--environments",
        type=Path,
        metavar="DIRECTORY",
        default=os.environ.get("SPANLOOM_BENCH_ENVIRONMENTS", DEFAULT_DIRECTORY),
        help="where to keep them (or set SPANLOOM_BENCH_ENVIRONMENTS)",
    )


def build(suite: str, directory: Path) -> Environment:
    """Install only if the pins, the project's metadata or the interpreter changed."""
    home = directory.resolve() / f"{suite}-py{sys.version_info.major}.{sys.version_info.minor}"
    python, stamp = home / "bin" / "python", home / "built-from"
    files = [_REQUIREMENTS / f"{name}.txt" for name in ("libraries", suite) if name != NO_SUITE]
    inputs = [sys.version, *(file.read_text() for file in files)]
    arguments = [f"--requirement={file}" for file in files]
    if suite == SPANLOOM:
        inputs.append(repr(tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]))
        arguments += [f"--editable={CHECKOUT}", "--reinstall-package=spanloom"]
    digest = hashlib.sha256("".join(inputs).encode()).hexdigest()

    directory.mkdir(parents=True, exist_ok=True)
    with (directory / f"{home.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (python.exists() and stamp.exists() and stamp.read_text() == digest):
            print(f"Building {home}", file=sys.stderr)
            _uv("venv", "--allow-existing", f"--python={sys.executable}", str(home))
            _uv("pip", "install", "--exact", "--compile-bytecode", f"--python={python}", *arguments)
            stamp.write_text(digest)
    return Environment(suite, python)


def _uv(*arguments: str) -> None:
    if shutil.which("uv") is None:
        raise SystemExit("The benchmark builds its environments with uv. Run it as `nox -s bench`.")
    if subprocess.run(["uv", "--quiet", *arguments], check=False).returncode:
        raise SystemExit(f"uv {' '.join(arguments)} failed")
