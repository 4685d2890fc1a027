"""Runs an example under zero-code tracing, and draws its trace.

The model is a scripted server on loopback, unless OPENAI_BASE_URL names a real one. Arguments that are
not listed here, such as --async, go to the example.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from scripted_server import scripted_server

EXAMPLES = Path(__file__).resolve().parent
LAUNCHER = Path(sysconfig.get_path("scripts"), "opentelemetry-instrument")
EXPORTERS = ("--traces_exporter", "spanloom", "--metrics_exporter", "none", "--logs_exporter", "none")
DEFAULT_FILE = "spanloom-traces.jsonl"


def main() -> int:
    names = sorted(path.stem for path in EXAMPLES.glob("*_agent*.py") if "server" not in path.stem)
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("example", nargs="?", default="langchain_agent", help=f"one of {', '.join(names)}")
    options, passed_on = parser.parse_known_args()
    script = EXAMPLES / f"{Path(options.example).stem}.py"
    if not script.is_file():
        parser.error(f"there is no example {options.example!r}; try {', '.join(names)}")

    traces = Path(os.environ.get("OTEL_PYTHON_SPANLOOM_FILE", "").strip() or DEFAULT_FILE).expanduser()
    earlier_bytes = traces.stat().st_size if traces.exists() else 0
    environment = {"OTEL_SERVICE_NAME": script.stem, **os.environ}
    if not LAUNCHER.exists():
        parser.error(f"Spanloom is not installed for {sys.executable}; see the README")
    if (config := script.with_suffix(".toml")).exists():
        environment.setdefault("OTEL_PYTHON_SPANLOOM_CONFIG", str(config))
    with contextlib.ExitStack() as stack:
        if not os.environ.get("OPENAI_BASE_URL"):
            server = stack.enter_context(scripted_server(pause=0.005))
            environment.update(OPENAI_BASE_URL=server.base_url, OPENAI_API_BASE=server.base_url)
            environment.update(OPENAI_API_KEY="unused", LANGSMITH_TRACING="false", no_proxy="127.0.0.1")
        command = [str(LAUNCHER), *EXPORTERS, sys.executable, str(script), *passed_on]
        status = subprocess.run(command, env=environment).returncode
    print(flush=True)
    if not (added := traces.read_bytes()[earlier_bytes:] if traces.exists() else b""):
        print("The example recorded no spans.", file=sys.stderr)
        return status or 1
    drawn = subprocess.run([sys.executable, "-m", "spanloom", "show", "-"], input=added).returncode
    print(f"\nThe spans are in {traces}; `spanloom show --help` lists the ways to look at them.")
    return status or drawn


if __name__ == "__main__":
    sys.exit(main())
