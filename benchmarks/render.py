"""Print a run's short table for the manual, and write its chart and its long tables."""

import argparse
import json
from pathlib import Path

from benchmarks import chart, tables
from benchmarks.environments import CHECKOUT
from benchmarks.results import Report

_OUTPUTS = {"--svg": "docs/images/performance.svg", "--tables": "benchmarks/RESULTS.md"}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.render", description=__doc__)
    parser.add_argument("results", type=Path, help="a file that --json wrote")
    for option, path in _OUTPUTS.items():
        parser.add_argument(
            option, type=Path, metavar="FILE", default=CHECKOUT / path, help=f"in place of {path}"
        )
    options = parser.parse_args(arguments)
    try:
        report = Report.from_json(json.loads(options.results.read_bytes()))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        parser.error(f"{options.results} is not the JSON of a benchmark run: {error!r}")
    if not tables.headline(report):
        parser.error(f"{options.results} has no headline workload")
    options.svg.write_text(chart.svg(report), encoding="utf-8")
    options.tables.write_text(f"# Benchmark results\n\n{tables.markdown(report)}", encoding="utf-8")
    print(tables.short(report), end="")


if __name__ == "__main__":
    main()
