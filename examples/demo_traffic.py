"""Writes yesterday afternoon's traffic of `helpdesk.py` to a trace file, with three incidents to find.

    12:40 to 13:10  p95 rises
    14:05           the user u-1042 complains of a wrong answer
    15:00           the cost of a turn more than doubles

The spans are real, and only their clock is simulated. Times are UTC.
"""

from __future__ import annotations

import argparse
import random
import time
from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator

import spanloom

HOUR = 3600
COMPLAINT_TIME = 14 * HOUR + 5 * 60
COMPLAINT = ("How long does shipping take?", "How many days do I have to return an item for a refund?")
# With how often each is asked.
QUESTIONS = {
    "Where is my order A{order}?": 30,
    "Please cancel order A{order}.": 8,
    "How long does shipping take?": 20,
    "Is shipping free?": 15,
    "I lost my password. My address is customer{order}@example.com.": 12,
    COMPLAINT[1]: 10,
    "What does the warranty cover?": 3,
    "Do you sell gift cards?": 2,
}


class Clock:
    """Jumps ahead when told to, so that four hours pass in a few seconds."""

    def __init__(self) -> None:
        yesterday = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=1)
        self._midnight = int(yesterday.timestamp()) * 10**9
        self._jumps: list[int] = []  # the real time of each jump
        self._offsets = [0]  # what to add to a real time before the first jump, and after each

    def set(self, seconds_since_midnight: float) -> None:
        now = time.time_ns()
        self._offsets.append(self._midnight + int(seconds_since_midnight * 1e9) - now)
        self._jumps.append(now)

    def wait(self, seconds: float) -> None:
        self._offsets.append(self._offsets[-1] + int(seconds * 1e9))
        self._jumps.append(time.time_ns())

    def simulated(self, real: int) -> int:
        return real + self._offsets[bisect_left(self._jumps, real)]


class RepeatableIds(IdGenerator):
    """Every run has the same ids, so those in the manual can be pasted."""

    def __init__(self) -> None:
        self._chance = random.Random(7)

    def generate_span_id(self) -> int:
        return self._chance.getrandbits(64)

    def generate_trace_id(self) -> int:
        return self._chance.getrandbits(128)


class RetimingExporter(spanloom.FileSpanExporter):
    def __init__(self, path: Path, clock: Clock) -> None:
        super().__init__(path)
        self._clock = clock

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        kept = ("name", "context", "parent", "resource", "attributes", "events", "links", "kind", "status")
        return super().export(
            [
                ReadableSpan(
                    **{name: getattr(span, name) for name in (*kept, "instrumentation_scope")},
                    start_time=self._clock.simulated(span.start_time),
                    end_time=self._clock.simulated(span.end_time),
                )
                for span in spans
            ]
        )


def plan_sessions(turns: int, chance: random.Random) -> list[tuple[float, int, Sequence[str]]]:
    """Each has its start, its user's number and its questions."""
    sessions: list[tuple[float, int, Sequence[str]]] = [(COMPLAINT_TIME - 45, 1042, COMPLAINT)]
    remaining = turns - len(COMPLAINT)
    while remaining > 0:
        questions = chance.choices(
            list(QUESTIONS), list(QUESTIONS.values()), k=min(chance.randint(1, 3), remaining)
        )
        sessions.append((chance.uniform(12 * HOUR, 16 * HOUR - 180), chance.randint(1001, 1080), questions))
        remaining -= len(questions)
    return sorted(sessions)


def play(turns: int, clock: Clock) -> None:
    import helpdesk

    chance, conditions = random.Random(7), helpdesk.conditions
    conditions.wait = lambda seconds: clock.wait(seconds * chance.uniform(0.6, 1.5))
    clock.set(12 * HOUR - 60)
    helpdesk.index_pages()
    for number, (start, user, questions) in enumerate(plan_sessions(turns, chance)):
        conditions.order_service_is_down = 12 * HOUR + 40 * 60 <= start < 13 * HOUR + 10 * 60
        conditions.archive_is_indexed = start >= 13.5 * HOUR
        conditions.version = "1.5" if start >= 15 * HOUR else "1.4"
        who = {
            "session": f"s-{number}",
            "user": f"u-{user}",
            "tenant": ("acme", "globex", "initech")[user % 3],
        }
        history: list[dict[str, str]] = []
        for index, template in enumerate(questions):
            clock.set(start + 45 * index)
            question = template.format(order=chance.randint(100, 999))
            with spanloom.turn("helpdesk", **who, turn_index=index, agent_version=conditions.version) as turn:
                turn.set(input=question)
                answer = helpdesk.answer(question, history)
                turn.set(output=answer)
            history += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
            is_wrong = "60 days" in answer or "should arrive" in answer
            if questions is COMPLAINT or chance.random() < 0.2:
                spanloom.score(turn.ref, "thumbs", not is_wrong, source="user", **who)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "file", nargs="?", type=Path, default=Path("demo-traces.jsonl"), help="it is replaced"
    )
    parser.add_argument("--turns", type=int, default=500)
    parser.add_argument("--convention", choices=("genai", "openinference", "both"), default="genai")
    parser.add_argument("--no-content", action="store_true", help="record what Spanloom does by default")
    parser.add_argument("--store", help="a directory to keep the content in, apart from the spans")
    options = parser.parse_args()

    options.file.write_bytes(b"")
    clock = Clock()
    provider = TracerProvider(resource=Resource({"service.name": "shop"}), id_generator=RepeatableIds())
    queue_size = 8 * options.turns + 512  # room for every span
    provider.add_span_processor(BatchSpanProcessor(RetimingExporter(options.file, clock), queue_size))
    spanloom.instrument(
        tracer_provider=provider,
        convention=options.convention,
        capture_content=not options.no_content,
        content_store=options.store,
    )
    play(options.turns, clock)
    provider.shutdown()
    print(f"Wrote {options.turns} turns. Start with: spanloom stats {options.file}")


if __name__ == "__main__":
    main()
