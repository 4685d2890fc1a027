"""Latency and throughput of an asyncio service under load: untraced, under a peer and under Spanloom."""

from __future__ import annotations

import argparse
import random
import statistics
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import context, environments, tables
from benchmarks.cases import chat
from benchmarks.results import Served
from benchmarks.suites import SPANLOOM, SUITES, Variant
from benchmarks.workers import Worker

UNTRACED = "Untraced"

_WAIT_SECONDS = 0.02
_CASE = chat.but("load", "{}", {"is_async": True, "wait": _WAIT_SECONDS})
_SHARES = {"Moderate": 0.5, "Near saturation": 0.9}
_ROUNDS = 4
_WARM_UP_REQUESTS = 200


class Contender(NamedTuple):
    worker: Worker
    variant: Variant | None


Level = dict[str, list[Served]]
"""Each contender's stretches under one load."""


def measure(contenders: Mapping[str, Contender], seconds: float, rounds: int = _ROUNDS) -> dict[str, Level]:
    """The contenders take turns, and share about this many seconds."""
    stretch, order = seconds / (rounds * len(contenders) * (len(_SHARES) + 1)), random.Random(0)

    def tell(name: str, *arguments: object) -> Served:
        return contenders[name].worker.ask("tell", name, *arguments)

    def level(run: Callable[[str, int], Served]) -> Level:
        found: Level = {name: [] for name in contenders}
        for number in range(rounds):
            for name in order.sample(list(contenders), len(contenders)):
                found[name].append(run(name, number))
        return found

    def offer(rate: float) -> Level:
        return level(lambda name, number: tell(name, "offer", rate, stretch, number))

    requests = {}
    for name, (worker, variant) in contenders.items():
        worker.ask("fork", name, _CASE, variant, "benchmarks.service:Service")
        tell(name, "saturate", 2)
        requests[name] = max(2, round(stretch * _throughput([tell(name, "saturate", _WARM_UP_REQUESTS)])))
    saturated = level(lambda name, _: tell(name, "saturate", requests[name]))
    # Latencies compare only at one rate, so all get a share of what the slowest can serve.
    capacity = min(map(_throughput, saturated.values()))
    levels = {
        f"{title}, {share * capacity:,.0f} a second": offer(share * capacity)
        for title, share in _SHARES.items()
    }
    return levels | {"Saturated": saturated}


def markdown(levels: Mapping[str, Level]) -> str:
    lines = [
        ["Load", "Tracing", "p50, ms", "p99, ms", "p99 by round", "Requests a second", "Spans a request"]
    ]
    for title, level in levels.items():
        for name, stretches in level.items():
            latencies = [latency for stretch in stretches for latency in stretch.latencies]
            by_round = [_percentile(stretch.latencies, 99) for stretch in stretches]
            lines.append(
                [
                    title,
                    name,
                    *(f"{_percentile(latencies, rank):,.1f}" for rank in (50, 99)),
                    f"{min(by_round):,.0f} to {max(by_round):,.0f}",
                    f"{_throughput(stretches):,.0f}",
                    f"{sum(stretch.spans for stretch in stretches) / len(latencies):.2f}",
                ]
            )
    return tables.table(lines)


def _throughput(stretches: list[Served]) -> float:
    return sum(len(each.latencies) for each in stretches) / sum(each.seconds for each in stretches)


def _percentile(latencies: list[float], rank: int) -> float:
    return 1000 * statistics.quantiles(latencies, n=100, method="inclusive")[rank - 1]


def _tree(text: str) -> Path:
    if not (Path(text) / "instrumentors" / "spanloom").is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of Spanloom")
    return Path(text).resolve()


def _options(arguments: list[str]) -> Any:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description=__doc__)
    parser.add_argument(
        "trees", nargs="*", type=_tree, metavar="CHECKOUT", help="compare these, not this one"
    )
    parser.add_argument(
        "--peer", choices=[suite for suite in SUITES if suite != SPANLOOM], default="official"
    )
    parser.add_argument("--content", action="store_true", help="record the messages too")
    parser.add_argument("--seconds", type=float, default=75, help="of load in all")
    environments.add_option(parser)
    options = parser.parse_args(arguments)
    if not 1 <= options.seconds <= 3600:
        parser.error("--seconds must be from 1 to 3600")
    return options


def main(arguments: list[str]) -> None:
    options = _options(arguments)
    ours, variant = environments.build(SPANLOOM, options.environments), Variant(options.content)
    places = {SUITES[options.peer].title: environments.build(options.peer, options.environments)}
    places |= {f"Spanloom in {tree}": ours._replace(tree=tree) for tree in options.trees} or {
        "Spanloom": ours
    }
    with ExitStack() as stack:
        workers = {name: stack.enter_context(closing(Worker(place))) for name, place in places.items()}
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda worker: worker.ask("load", [_CASE.module]), workers.values()))
        contenders = {UNTRACED: Contender([*workers.values()][-1], None)}
        contenders |= {name: Contender(worker, variant) for name, worker in workers.items()}
        print(tables.measured_on(context.describe({}, ["python", "-m", "benchmarks.load", *arguments])))
        print(
            f"Content is {variant.label}. Latency includes a model wait of {_WAIT_SECONDS * 1000:.0f} ms.\n"
        )
        print(markdown(measure(contenders, options.seconds)))


if __name__ == "__main__":
    main(sys.argv[1:])
