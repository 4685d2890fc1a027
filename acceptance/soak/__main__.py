"""Runs reference turns against a traced server while its backend fails in each way. It needs Linux."""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from acceptance.soak.findings import Arrivals, Phase, Turn, faults, report
from examples.scripted_server import ANSWER, scripted_server
from tests.support.failing_backend import FailingBackend
from tests.support.reference import EXAMPLES
from tests.support.servers import environment_for, serving

# The backend's state, and its share of the time.
SCHEDULE = (
    ("healthy", 0.125),
    ("down", 0.125),
    ("healthy", 0.075),
    ("slow", 0.1),
    ("hung", 0.125),
    ("healthy", 0.075),
    ("refusing", 0.125),
    ("healthy", 0.125),
    ("healthy", 0.125),
)
WARM_UP_TURNS = 10
MOST_TURNS_AT_ONCE = 16
CHUNK_SECONDS = 0.01


def usage(process):
    """Its CPU seconds and resident megabytes."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return seconds, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def ask(service, conversation, due):
    """Latency counts from when the turn was due, so a stalled server cannot hide by slowing the load."""
    try:
        answer, _ = service.post(f"/{conversation}")
    except OSError:
        answer = None
    return Turn(conversation, due, time.monotonic(), answer == ANSWER)


def run_phase(number, state, seconds, rate, service, pool):
    start, (cpu_before, _) = time.monotonic(), usage(service.process)
    turns, megabytes, loads = [], [], []
    for index in range(max(2, round(seconds * rate))):
        due = start + index / rate
        turns.append(pool.submit(ask, service, f"{number}-{index}", due))
        time.sleep(max(0, due + 1 / rate - time.monotonic()))
        megabytes.append(usage(service.process)[1])
        loads.append(os.getloadavg()[0])
    return Phase(
        state, start, time.monotonic(), turns, usage(service.process)[0] - cpu_before, megabytes, loads
    )


def soak(minutes, rate, log):
    arrivals, phases = Arrivals(), []
    with scripted_server(CHUNK_SECONDS) as model, FailingBackend(arrivals.add) as backend:
        environment = environment_for(model.base_url, backend.url) | {
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
            "OTEL_PYTHON_SPANLOOM_CONVENTION": "both",
            "LANGSMITH_TRACING": "false",
            "PYTHONPATH": str(EXAMPLES),
        }
        with (
            serving("uvicorn", "service:app", environment, log, Path(__file__).parent) as service,
            ThreadPoolExecutor(MOST_TURNS_AT_ONCE) as pool,
        ):
            for index in range(WARM_UP_TURNS):
                service.post(f"/warm-{index}")
            for number, (state, share) in enumerate(SCHEDULE):
                print(f"{time.strftime('%X')} {state}", file=sys.stderr)
                backend.become(state)
                phases.append(run_phase(number, state, minutes * 60 * share, rate, service, pool))
    return [phase._replace(turns=[turn.result() for turn in phase.turns]) for phase in phases], arrivals


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rate", type=float, default=4, help="turns a second")
    options = parser.parse_args()
    log = Path(tempfile.mkdtemp(prefix="spanloom-soak-"), "server.log")
    phases, arrivals = soak(options.minutes, options.rate, log)
    print(report(phases, arrivals), f"The server's log is {log}", sep="\n")
    return "\n".join(faults(phases, arrivals, log.read_text())) or 0


if __name__ == "__main__":
    sys.exit(main())
