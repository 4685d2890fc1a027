"""The hardware and versions that a run's figures belong to."""

from __future__ import annotations

import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

from benchmarks.suites import SPANLOOM
from benchmarks.workers import Worker


def describe(workers: Mapping[str, Worker], command: list[str]) -> dict[str, Any]:
    described = {suite: worker.ask("describe") for suite, worker in workers.items()}
    source = described[SPANLOOM]["source"] if SPANLOOM in described else None
    if source:
        print(f"Measuring {Path(source).parent}", file=sys.stderr)
    return {
        "date": date.today().isoformat(),
        "command": shlex.join(command),
        "processor": _processor(),
        "cores": os.cpu_count(),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "load_at_start": round(os.getloadavg()[0], 2),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "commit": source and _commit(Path(source).parent),
        "versions": {suite: dict(sorted(each["versions"].items())) for suite, each in described.items()},
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.processor()


def _commit(source: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty"]
    return (
        subprocess.run(command, cwd=source, capture_output=True, text=True, check=False).stdout.strip()
        or None
    )
