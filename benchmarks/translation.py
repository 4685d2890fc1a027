"""Translation's speed against OpenInference's own converter, and the memory of `spanloom convert`.

python -m benchmarks.translation [--megabytes 1024]
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import process_time_ns
from typing import Any

from openinference.instrumentation._genai_conversion import get_genai_attributes, is_openinference_attribute

from benchmarks import translation_peers as peers
from spanloom_conventions import translate
from spanloom_conventions.tables import genai

# The largest file may need this much more memory than one a sixteenth of its size.
FLAT = 1.1
_ROUNDS = 31
_ROUND_NANOSECONDS = 5_000_000
# The process reports its own peak: `ru_maxrss` would start from that of the benchmark, which spawned it.
_MEASURED = """
import re, time
from spanloom.cli import main
assert main() == 0
print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1], time.process_time())
"""

Spans = list[dict[str, Any]]


def _microseconds(convert: Callable[[Any], Any], spans: Spans) -> float:
    start, passes = process_time_ns(), 0
    while (elapsed := process_time_ns() - start) < _ROUND_NANOSECONDS:
        for span in spans:
            convert(span)
        passes += 1
    return elapsed / passes / len(spans) / 1000


def openinference_converter(span: dict[str, Any]) -> dict[str, Any]:
    """The same job as `translate`, in the steps that `OPENINFERENCE_GENAI_SEMCONV_ONLY` takes."""
    merged = get_genai_attributes(span) | span
    for key in [key for key in merged if is_openinference_attribute(key)]:
        del merged[key]
    return merged


def compare(title: str, spans: Spans) -> None:
    """The converters take turns, so that a change in the machine's load reaches them all."""
    converters = (translate, openinference_converter, get_genai_attributes)
    rounds = [[_microseconds(convert, spans) for convert in converters] for _ in range(_ROUNDS)]
    ours, whole, bare = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {title} | {len(spans)} | {ours:,.0f} | {whole:,.0f} | {whole / ours:.1f} | {bare / ours:.1f} |")


def _is_converted_by_both(span: dict[str, Any]) -> bool:
    return genai.OPERATION not in span and genai.OPERATION in get_genai_attributes(span)


def peak_memory(sample: bytes, megabytes: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "traces.jsonl")
        with path.open("wb") as file:
            while file.tell() < megabytes * 2**20:
                file.write(sample)
        arguments = ["convert", str(path), "--to", "genai", "-o", os.devnull]
        result = subprocess.run(
            [sys.executable, "-c", _MEASURED, *arguments], capture_output=True, check=True
        )
    kilobytes, seconds = map(float, result.stdout.split())
    print(f"| {megabytes:,} | {kilobytes / 1024:.0f} | {seconds:.0f} |")
    return kilobytes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    peers.add_arguments(parser)
    parser.add_argument(
        "--megabytes", type=int, default=1024, help="size of the file to convert; 0 skips that"
    )
    arguments = parser.parse_args()
    files = dict(peers.emitted("openinference", arguments))
    by_case = {case: spans for case, path in files.items() if (spans := peers.attributes_in(path))}

    print("| Workload | Spans | Spanloom, µs | OpenInference, µs | Ratio | Against its derivation alone |")
    print("|---|--:|--:|--:|--:|--:|")
    for case, spans in by_case.items():
        compare(case, spans)
    every = [span for spans in by_case.values() for span in spans]
    # OpenInference's converter derives no operation for chains and rerankers, so there is little to race.
    compare("those that both convert", list(filter(_is_converted_by_both, every)))
    compare("all", every)
    if arguments.megabytes:
        print("\n| File, MB | Peak memory, MB | CPU, s |\n|--:|--:|--:|")
        sample = b"".join(path.read_bytes() for path in files.values())
        small, large = (
            peak_memory(sample, size) for size in (arguments.megabytes // 16 or 1, arguments.megabytes)
        )
        return int(large > small * FLAT)
    return 0


if __name__ == "__main__":
    sys.exit(main())
