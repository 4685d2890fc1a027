"""`spanloom doctor`: what is traced, with which settings, and where it goes."""

from __future__ import annotations

import argparse
import json
import platform
import sys
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from spanloom.cli.doctor import libraries, paths
from spanloom.cli.doctor.configuration import check_settings
from spanloom.cli.doctor.exporters import check_exporters
from spanloom.cli.doctor.findings import Findings
from spanloom.cli.doctor.privacy import check_privacy
from spanloom.cli.doctor.suites import check_suites
from spanloom.cli.doctor.untraced import check_untraced
from spanloom.cli.terminal import BAD, GOOD, QUIET, WARNING, Fact, Terminal
from spanloom.config.sections import Traced
from spanloom.config.settings import resolve
from spanloom.diagnostics import logger
from spanloom.version import __version__

_STYLES = {libraries.PATCHED: GOOD, paths.FOUND: GOOD, libraries.SKIPPED: QUIET, paths.UNKNOWN: QUIET}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(arguments: argparse.Namespace) -> int:
    if sys.stderr.isatty():
        print("Importing the installed libraries...", file=sys.stderr)
    # The report says what the warnings would.
    was_disabled, logger.disabled = logger.disabled, True
    try:
        report = _examine()
    finally:
        logger.disabled = was_disabled
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _draw(Terminal(), report)
    return 0 if report["ok"] else 1


def _examine() -> dict[str, Any]:
    findings, settings = Findings(), resolve()
    checked = libraries.check_libraries(findings)
    traced = [library.name for library in checked if library.status in (libraries.PATCHED, libraries.PARTIAL)]
    report = {
        "versions": {
            "spanloom": __version__,
            "opentelemetry-sdk": version("opentelemetry-sdk"),
            "python": platform.python_version(),
        },
        "libraries": list(map(asdict, checked)),
        "untraced": check_untraced(findings),
        "settings": check_settings(settings, findings),
        "privacy": check_privacy(settings, findings),
        "exporters": check_exporters(findings),
        "trace": paths.check_paths(settings.sections.get("trace") or Traced(), findings),
        "other_suites": check_suites(traced, findings),
    }
    findings.problems = list(dict.fromkeys(findings.problems))
    return {"ok": not findings.problems, **report, **asdict(findings)}


def _facts(*facts: tuple[Any, str]) -> list[Fact]:
    return [Fact(str(text), style) for text, style in facts if text is not None]


def _status(item: dict[str, Any]) -> tuple[str, str]:
    return item["status"], _STYLES.get(item["status"], BAD)


def _setting(item: dict[str, Any]) -> list[Fact]:
    value = str(item["value"]).lower() if isinstance(item["value"], bool) else item["value"]
    return _facts((value, "" if item["source"] == "default" else "bold"), (item["source"], QUIET))


def _exporter(item: dict[str, Any]) -> list[Fact]:
    absent = None if item["installed"] else "not installed"
    return _facts((item["name"], ""), (absent, BAD), (item["destination"], ""), (item["source"], QUIET))


def _libraries(items: list[dict[str, Any]]) -> list[tuple[str, list[Fact]]]:
    """A second integration of one distribution goes by its own name. The absent ones share a row."""
    rows: dict[str, list[Fact]] = {}
    for item in (item for item in items if item["version"]):
        name = item["name"] if item["distribution"] in rows else item["distribution"]
        rows[name] = _facts(_status(item), (item["version"], ""), (item["reason"], QUIET))
    if absent := dict.fromkeys(item["distribution"] for item in items if not item["version"]):
        rows["not installed"] = [Fact(", ".join(absent), QUIET)]
    return list(rows.items())


def _draw(terminal: Terminal, report: dict[str, Any]) -> None:
    terminal.paragraph(Fact(f"{name} {number}") for name, number in report["versions"].items())
    sections = {
        "Libraries": _libraries(report["libraries"]),
        "Not traced": [
            (item["distribution"], _facts((item["version"], ""), (item["reason"], QUIET)))
            for item in report["untraced"]
        ],
        "Settings": [
            (item["name"], _setting(item)) for item in report["settings"] if item["value"] is not None
        ],
        "Privacy": [(item["name"], [Fact(item["state"])]) for item in report["privacy"]],
        "Exporters": [(item["signal"], _exporter(item)) for item in report["exporters"]],
        "Functions in [trace]": [
            (item["path"], _facts(_status(item), (item["reason"], QUIET))) for item in report["trace"]
        ],
        "Other suites": [
            (
                item["distribution"],
                [Fact("doubles spans", BAD) if item["doubles_spans"] else Fact("installed")],
            )
            for item in report["other_suites"]
        ],
    }
    for heading, rows in sections.items():
        if rows:
            terminal.heading(heading)
            terminal.table(rows)
    terminal.print()
    for mark, texts in ((Fact("▲ ", WARNING), report["notes"]), (Fact("✗ ", BAD), report["problems"])):
        for text in texts:
            terminal.copyable(mark, text)
    if report["ok"]:
        terminal.print(Fact("✓ No problems found.", GOOD))
