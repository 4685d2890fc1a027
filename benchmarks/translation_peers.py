"""Runs the three peer suites, and checks that every span they emit survives a translation and back.

python -m benchmarks.translation_peers
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import environments
from spanloom.export.otlp_json import decode_attributes
from spanloom.export.otlp_reader import read_requests, spans_of
from spanloom_conventions import read, translate
from spanloom_conventions.translation.round_trip import is_equal, leftovers_of

PEERS = ("official", "openinference", "openllmetry")
# Its instrumentor fails on import with the pinned release of `mcp`.
BROKEN = {("openllmetry", "mcp")}
CASES = (
    *("chat", "chat-long", "stream-tool-calls", "responses", "image-small", "embeddings"),
    *(
        "anthropic",
        "anthropic-long",
        "google",
        "rerank",
        "langchain",
        "langgraph",
        "llama-index",
        "agents",
        "mcp",
    ),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    directory = os.environ.get("SPANLOOM_BENCH_ENVIRONMENTS", environments.DEFAULT_DIRECTORY)
    parser.add_argument("--environments", type=Path, default=directory)
    parser.add_argument("--reuse", action="store_true", help="take the spans of an earlier run, if any")


def emitted(suite: str, arguments: argparse.Namespace) -> Iterator[tuple[str, Path]]:
    """Each case, and the trace file that the suite made for it."""
    environment = environments.build(suite, arguments.environments)
    directory = arguments.environments.resolve() / "spans"
    directory.mkdir(exist_ok=True)
    for case in (case for case in CASES if (suite, case) not in BROKEN):
        path = directory / f"{suite}-{case}.jsonl"
        if not (arguments.reuse and path.exists()):
            command = [str(environment.python), "-m", "benchmarks.translation_emit", suite, case, str(path)]
            subprocess.run(command, env=environment.variables(), check=True)
        yield case, path


def attributes_in(path: Path) -> list[dict[str, Any]]:
    requests = [entry.request or {} for entry in read_requests(str(path))]
    return [decode_attributes(span.get("attributes")) for request in requests for span in spans_of(request)]


def directions(source: dict[str, Any]) -> tuple[str, str]:
    """A span's own convention, and the other. A library's native spans are GenAI under any suite."""
    return ("openinference", "genai") if "openinference.span.kind" in source else ("genai", "openinference")


def faults(source: dict[str, Any]) -> Iterator[str]:
    home, other = directions(source)
    for to in (other, "both"):
        there = translate(source, to)
        back = translate(there, home)
        yield from (f"{key} is lost via {to}" for key in source if not is_equal(back.get(key), source[key]))
        direct = translate(source, home)
        if back.keys() != direct.keys() or not all(is_equal(back[key], direct[key]) for key in direct):
            yield f"going via {to} leaves traces"
        if translate(there, to) != there:
            yield f"translating to {to} twice differs"
        if type(read(there)) is not type(read(source)):
            yield f"the kind changes in {to}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    arguments = parser.parse_args()
    failed = False
    for suite in PEERS:
        counts: Counter[str] = Counter()
        for case, path in emitted(suite, arguments):
            for source in attributes_in(path):
                there = translate(source, directions(source)[1])
                counts.update(spans=1, known=read(source) is not None, keys=len(source))
                counts.update(unmapped=len(list(leftovers_of(there))))
                for fault in faults(source):
                    print(f"FAULT {suite}, {case}: {fault}")
                    failed = True
        failed = failed or not counts["known"]
        print(
            "{}: {spans} spans, {known} translated; {keys} keys, {unmapped} unmapped".format(suite, **counts)
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
