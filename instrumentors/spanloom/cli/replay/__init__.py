"""`spanloom replay`: puts exported cases to the application as it is now, without repeating a side effect."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from pkgutil import resolve_name
from typing import Any

from spanloom.cli import CommandError, files, say
from spanloom.cli.replay import report
from spanloom.cli.replay.cases import load_cases
from spanloom.cli.replay.session import Result, Session, redacted, untraced_warning
from spanloom.environment_variables import OTEL_PYTHON_SPANLOOM_CONFIG
from spanloom.patching.substitute import Substitute

FAILED = 1  # an exit status
_CHECKS = ("answer", "documents", "tools", "refusal", "unfaithful")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cases", metavar="CASES", help="a file from `spanloom export`; - is standard input")
    add("--call", required=True, metavar="MODULE:FUNCTION", help="takes the question, and perhaps `history`")
    add("--config", metavar="FILE", help="the application's config file")
    add("--read-only", action="append", default=[], metavar="TOOL", help="let it run; can be repeated")
    add(
        "--fail-on",
        action="append",
        default=[],
        type=str.lower,
        choices=_CHECKS,
        help="exit with 1 if this changed or happened in a case; can be repeated",
    )
    add("--json", action="store_true", help="print a JSON line for each case")


def run(arguments: argparse.Namespace) -> int:
    cases = load_cases(arguments.cases)
    if arguments.config:
        os.environ[OTEL_PYTHON_SPANLOOM_CONFIG] = arguments.config  # The application may read it too.
    results: list[Result] = []
    session = Session(arguments.read_only)
    # Threads and exit handlers may call tools until the process ends, so the session then stays open.
    closing = nullcontext() if arguments.owns_process else session
    try:
        with closing, redirect_stdout(sys.stderr):  # What the application prints is no part of the report.
            application = session.application(_load(arguments.call))
            with files.progress("Replaying", len(cases)) as advance:
                for case in cases:
                    results.append(session.replay(case, application))
                    advance(1)
                    if results[-1].untraced:
                        break
    finally:
        if results:  # They have been paid for, even if the run was interrupted.
            (report.print_json if arguments.json else report.draw)(results)
    if untraced := results[-1].untraced:
        say(f"spanloom replay: stopped. {untraced_warning(untraced)}")
    return FAILED if untraced or any(_fails(each, arguments.fail_on) for each in results) else 0


def _fails(result: Result, checks: list[str]) -> bool:
    found = {"refusal": result.refused, "unfaithful": result.unfaithful} | dict.fromkeys(result.changed, True)
    return result.error is not None or any(map(found.get, checks))


def _load(name: str) -> Callable[..., Any]:
    module, _, function = name.partition(":")
    if not (module and function):
        raise CommandError(f"--call takes MODULE:FUNCTION, such as app:answer, not {name!r}")
    folder, module = os.path.split(module.removesuffix(".py"))
    sys.path[:0] = dict.fromkeys([os.path.abspath(folder), os.getcwd()])
    try:
        found: Callable[..., Any] = resolve_name(f"{module}:{function}")
    except (Exception, SystemExit, Substitute) as error:
        cause = error.__cause__ if isinstance(error, Substitute) else error
        raise CommandError(f"cannot load {name}: {type(cause).__name__}: {redacted(str(cause))}") from None
    return found
