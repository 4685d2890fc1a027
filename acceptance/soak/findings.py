"""What the soak measured, and what counts as a fault."""

from collections import Counter
from itertools import zip_longest
from statistics import mean, quantiles
from typing import NamedTuple

from tests.support import reference

SPANS_PER_TURN = len(reference.TREE)
# The SDK sends a batch every five seconds, so a span that ends later than this may meet the next phase.
BATCH_SECONDS = 15
MOST_GROWTH_MEGABYTES = 50
MOST_LATE_GROWTH_MEGABYTES = 5


class Turn(NamedTuple):
    conversation: str
    due: float
    done: float
    is_answered: bool


class Phase(NamedTuple):
    state: str
    start: float
    end: float
    turns: list
    cpu_seconds: float
    megabytes: list
    loads: list


class Arrivals:
    def __init__(self):
        self.by_id, self.by_conversation = Counter(), Counter()
        self.batches_with_address = self.batches_with_content = 0

    def add(self, body):
        self.batches_with_address += b"@example.com" in body
        self.batches_with_content += b"below plan" in body
        for span in reference.decode([body]):
            self.by_id[span.span_id] += 1
            self.by_conversation[span.attributes.get("gen_ai.conversation.id")] += 1

    def of(self, turns):
        return sum(self.by_conversation[turn.conversation] for turn in turns)

    @property
    def repeats(self):
        return self.by_id.total() - len(self.by_id)


def _row(phase, arrivals):
    milliseconds = quantiles(
        [1000 * (turn.done - turn.due) for turn in phase.turns], n=100, method="inclusive"
    )
    return {
        "Backend": phase.state,
        "Seconds": f"{phase.end - phase.start:.0f}",
        "Median ms": f"{milliseconds[49]:.0f}",
        "95th ms": f"{milliseconds[94]:.0f}",
        "CPU ms a turn": f"{1000 * phase.cpu_seconds / len(phase.turns):.0f}",
        "Peak MB": f"{max(phase.megabytes):.1f}",
        "Spans made": SPANS_PER_TURN * len(phase.turns),
        "Received": arrivals.of(phase.turns),
        "Machine load": f"{mean(phase.loads):.1f}",
    }


def report(phases, arrivals):
    rows = [_row(phase, arrivals) for phase in phases]
    table = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    turns = [turn for phase in phases for turn in phase.turns]
    return "\n".join(
        [
            *(f"| {' | '.join(map(str, cells))} |" for cells in table),
            f"\n{sum(turn.is_answered for turn in turns)} of {len(turns)} turns were answered.",
            f"{arrivals.of(turns)} of {SPANS_PER_TURN * len(turns)} spans arrived, {arrivals.repeats} twice.",
            f"Memory went from {phases[0].megabytes[0]:.1f} to {phases[-1].megabytes[-1]:.1f} MB.",
        ]
    )


def _turns_that_must_arrive(phases):
    for phase, following in zip_longest(phases, phases[1:]):
        if phase.state == "healthy":
            is_safe = following is None or following.state == "healthy"
            yield from (turn for turn in phase.turns if is_safe or turn.done < phase.end - BATCH_SECONDS)


def faults(phases, arrivals, log):
    """Latency is reported and not judged, since it depends on what else the machine does."""
    peaks = [max(phase.megabytes) for phase in phases]
    checks = {
        "A turn failed.": any(not turn.is_answered for phase in phases for turn in phase.turns),
        "A span arrived twice.": arrivals.repeats,
        "A turn did not arrive whole though the backend was healthy.": any(
            arrivals.of([turn]) != SPANS_PER_TURN for turn in _turns_that_must_arrive(phases)
        ),
        "No content arrived.": not arrivals.batches_with_content,
        "An email address arrived.": arrivals.batches_with_address,
        "Memory grew too far.": max(peaks) - peaks[0] > MOST_GROWTH_MEGABYTES,
        "Memory was still growing at the end.": peaks[-1] - peaks[-2] > MOST_LATE_GROWTH_MEGABYTES,
        "Spanloom logged a warning.": "spanloom" in log.lower(),
    }
    return [fault for fault, is_found in checks.items() if is_found]
