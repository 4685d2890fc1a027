"""Measure the CPU that Spanloom and its peers add to each call, side by side."""

from __future__ import annotations

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks import checks, context, environments, interleave, start_up, tables
from benchmarks.case import BYSTANDERS, HEADLINE, HELD_OUT, START_UP, Case
from benchmarks.cases import CASES, MIXED
from benchmarks.interleave import Effort
from benchmarks.results import Report
from benchmarks.suites import NO_SUITE, SPANLOOM, SUITES
from benchmarks.workers import Worker, WorkerError

_GROUP_OF = {
    **{name: case.group for name, case in CASES.items()},
    **dict.fromkeys(start_up.LAUNCHES, START_UP),
    MIXED.name: MIXED.name,
}
_DEFAULT_GROUPS = (HEADLINE, HELD_OUT, BYSTANDERS)
_DEFAULT_EFFORT = Effort(sittings=2, seconds=12)
_OTHER_EFFORT = Effort(sittings=2, seconds=5)
_LAUNCH_ROUNDS = 6
_MIXED_CALLS = 100_000


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--all", action="store_true", help="every case, not only the default groups")
    what.add_argument("--only", nargs="+", action="extend", metavar="NAME", help="cases, groups or patterns")
    what.add_argument("--profile", choices=CASES, metavar="NAME", help="profile one case, for Spanloom alone")
    what.add_argument("--list", action="store_true", help="name every case and its group")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results, hardware and versions")
    parser.add_argument("--effort", type=float, default=1, help="scales the rounds: 4 halves the noise")
    environments.add_option(parser)
    return parser


def _chosen(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[str]:
    names = []
    for pattern in options.only or (["*"] if options.all else [*_DEFAULT_GROUPS, "start"]):
        found = [name for name, group in _GROUP_OF.items() if pattern == group or fnmatchcase(name, pattern)]
        if not found:
            parser.error(f"no case or group is called {pattern!r}; --list names them")
        names += found
    return list(dict.fromkeys(names))


def _effort(case: Case, scale: float) -> Effort:
    usual = _DEFAULT_EFFORT if case.group in _DEFAULT_GROUPS else _OTHER_EFFORT
    return Effort(max(1, round(usual.sittings * scale)), usual.seconds * scale)


def _profile(case: Case, worker: Worker, scale: float) -> None:
    for variant in case.variants:
        worker.ask("fork", variant, case, variant)
        worker.ask("tell", variant, "take_census")
        call = worker.ask("tell", variant, "run", 3).caller.work
        calls, block = max(1, min(5000, round(scale * 500_000 / call))), interleave.block_size(call)
        print(f"# {case.title}, content {variant.label}, {max(1, calls // block) * block} calls")
        print(worker.ask("tell", variant, "profile", calls, block))


def _load(names: list[str], workers: dict[str, Worker]) -> None:
    modules = [CASES[name].module for name in names if name in CASES]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda worker: worker.ask("load", modules), workers.values()))


def _measure(name: str, options: argparse.Namespace, workers: dict[str, Worker], report: Report) -> None:
    if name in CASES:
        report.rows += interleave.measure(CASES[name], workers, _effort(CASES[name], options.effort))
    elif name in start_up.LAUNCHES:
        places = {suite: environments.build(suite, options.environments) for suite in (NO_SUITE, *workers)}
        report.rows += start_up.measure(name, places, max(2, round(_LAUNCH_ROUNDS * options.effort)))
    elif SPANLOOM in workers:
        report.checks += checks.memory(workers[SPANLOOM], round(_MIXED_CALLS * options.effort))


def _with_checks(report: Report) -> Report:
    return replace(report, checks=[*checks.derived(report.rows), *report.checks])


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.list:
        print("\n".join(f"{group:14}{name}" for name, group in _GROUP_OF.items()))
        return 0
    if not 0 < options.effort <= 1000:
        parser.error("--effort must be above 0 and at most 1000")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no directory {options.json.parent}")
    names = _chosen(parser, options)
    suites = [SPANLOOM] if options.profile else [suite for suite in SUITES if suite in options.suites]

    with ExitStack() as stack:
        places = [environments.build(suite, options.environments) for suite in suites]
        workers = {place.suite: stack.enter_context(closing(Worker(place))) for place in places}
        report = Report(context.describe(workers, ["python3", "dev.py", "bench", *arguments]))
        if options.profile:
            _profile(CASES[options.profile], workers[SPANLOOM], options.effort)
            return 0
        _load(names, workers)
        failures = 0
        for number, name in enumerate(names, 1):
            start = time.monotonic()
            try:
                _measure(name, options, workers, report)
            except WorkerError as error:
                failures += 1
                print(f"{name} could not be measured:\n{error}", file=sys.stderr)
            print(f"{number}/{len(names)} {name}, {time.monotonic() - start:.0f} s", file=sys.stderr)
            if options.json:  # After every case, so that an interrupted run keeps what it found.
                options.json.write_text(json.dumps(asdict(_with_checks(report)), indent=1) + "\n")

    print(tables.markdown(_with_checks(report)), end="")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
