"""What a suite adds to a new process, against an environment with the same libraries and SDK but no suite."""

from __future__ import annotations

import math
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple

from benchmarks.case import START_UP
from benchmarks.environments import CHECKOUT, Environment
from benchmarks.results import IN_ALL, Cell, Estimate, Row, trimmed
from benchmarks.suites import NO_SUITE, SPANLOOM

_MAXRSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10
_SET_UP = (
    "from opentelemetry import trace; from opentelemetry.sdk.trace import TracerProvider; "
    "from benchmarks import suites; trace.set_tracer_provider(TracerProvider())"
)


class Figure(NamedTuple):
    title: str
    unit: str
    target: float | None = None


class Launch(NamedTuple):
    """Its figures are what the command prints or, if it prints nothing, its CPU and peak memory."""

    command: Callable[[Environment], list[str]]
    figures: tuple[Figure, Figure]
    variant: str = "off"


def _zero_code(environment: Environment) -> list[str]:
    launcher = environment.python.with_name("opentelemetry-instrument")
    return [str(launcher), str(environment.python), "-c", ""]


def _in_code(environment: Environment) -> list[str]:
    own_ways = {NO_SUITE: "", SPANLOOM: "import spanloom; spanloom.instrument()"}
    switch_on = own_ways.get(environment.suite, f"suites.instrument({environment.suite!r})")
    return [str(environment.python), "-c", f"{_SET_UP}\n{switch_on}"]


def _empty_script(command: Callable[[Environment], list[str]], how: str) -> Launch:
    title = f"Empty script, {how}"
    return Launch(command, (Figure(f"{title}: CPU", "ms", 0.03), Figure(f"{title}: memory", "MB")))


def _first_call(content: str) -> Launch:
    figures = (
        Figure("Instrumenting, importing and the first chat", "ms"),
        Figure("The first chat alone", "ms"),
    )
    return Launch(
        lambda at: [str(at.python), "-m", "benchmarks.first_call", at.suite, content], figures, content
    )


LAUNCHES = {
    "start": _empty_script(_zero_code, "zero-code launch"),
    "start-in-code": _empty_script(_in_code, "`instrument()`"),
    "first-call": _first_call("off"),
    "first-call-content": _first_call("on"),
}


def measure(name: str, environments: Mapping[str, Environment], rounds: int) -> list[Row]:
    launch = LAUNCHES[name]
    samples: dict[str, list[list[float]]] = {suite: [] for suite in environments}
    _run(launch, environments.get(SPANLOOM, environments[NO_SUITE]))  # Compiles the checkout's bytecode.
    for number in range(rounds):
        for suite, environment in environments.items():
            # Peers add seconds, which fewer runs measure well enough.
            if suite in (SPANLOOM, NO_SUITE) or number % 3 == 0:
                samples[suite].append(_run(launch, environment))
    rows = []
    for place, figure in enumerate(launch.figures):
        found = {suite: trimmed([run[place] for run in runs]) for suite, runs in samples.items()}
        base = found.pop(NO_SUITE)
        cells = {
            suite: Cell({IN_ALL: Estimate(each.value - base.value, math.hypot(each.noise, base.noise))})
            for suite, each in found.items()
        }
        targets = {IN_ALL: figure.target} if figure.target else {}
        rows.append(
            Row(name, figure.title, START_UP, launch.variant, cells, targets, None, figure.unit, base.value)
        )
    return rows


def _run(launch: Launch, environment: Environment) -> list[float]:
    command = launch.command(environment)
    # Peers complain on stderr about libraries that they would rather have in another version.
    stderr = None if environment.suite in (SPANLOOM, NO_SUITE) else subprocess.DEVNULL
    with subprocess.Popen(
        command, cwd=CHECKOUT, env=environment.variables(), stdout=subprocess.PIPE, stderr=stderr, text=True
    ) as process:
        printed = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: {subprocess.list2cmdline(command)}")
    whole = [(usage.ru_utime + usage.ru_stime) * 1000, usage.ru_maxrss / _MAXRSS_PER_MB]
    return [float(word) for word in printed.split()] or whole
