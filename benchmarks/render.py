"""Turn the JSON of a run into Markdown tables, on standard output, and an SVG chart."""

import argparse
import json
from pathlib import Path

from benchmarks import chart, tables
from benchmarks.results import Report


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.render", description=__doc__)
    parser.add_argument("results", type=Path, help="a file that --json wrote")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="also draw the headline workloads")
    options = parser.parse_args(arguments)
    try:
        report = Report.from_json(json.loads(options.results.read_bytes()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"{options.results} is not the JSON of a benchmark run: {error!r}")
    print(tables.markdown(report), end="")
    if options.svg:
        options.svg.write_text(chart.svg(report), encoding="utf-8")


if __name__ == "__main__":
    main()
