"""Times and lengths of time as people type them. A time is UTC unless it has an offset."""

from __future__ import annotations

import argparse
import re
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple

from spanloom.cli import CommandError, units

Moment = datetime | time  # a time of day gets its date from the traces

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_LENGTH = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) *([a-z]*)")
_EPOCH = datetime.fromtimestamp(0, UTC)
_DAY = timedelta(days=1)


def length(text: str) -> float:
    """In seconds, which are also the unit of a bare number."""
    found = _LENGTH.fullmatch(text.strip().lower())
    if found is None or (found[2] or "s") not in _SECONDS:
        raise argparse.ArgumentTypeError(f"{text!r:.40} is not a length of time, such as 800ms, 5s or 2m")
    return float(found[1]) * _SECONDS[found[2] or "s"]


def moment(text: str) -> Moment:
    word = re.sub(r" *(UTC)? *$", "", text.strip().upper(), count=1)
    try:
        if re.match("[0-9]{1,2}:", word):
            of_day = time.fromisoformat(word if word[1] != ":" else "0" + word)
            return of_day if of_day.tzinfo else of_day.replace(tzinfo=UTC)
        if re.match("[12][0-9]{3}-", word):
            given = datetime.fromisoformat(word)
            return given if given.tzinfo else given.replace(tzinfo=UTC)
        if word[-1:].isalpha():
            return max(datetime.now(UTC) - timedelta(seconds=length(word)), _EPOCH)
    except (ValueError, OverflowError, argparse.ArgumentTypeError):
        pass
    raise argparse.ArgumentTypeError(
        f"{text!r:.40} is not a time; write 14:05, 14:05+01:00, 2027-01-15 14:05, or an age such as 1h"
    )


class Period(NamedTuple):
    """In nanoseconds since the epoch. It includes its start, and not its end."""

    since: int | None
    until: int | None

    @classmethod
    def of(cls, since: Moment | None, until: Moment | None, latest: int) -> Period:
        """A time of day is its last occurrence in traces that end at `latest`."""
        end = datetime.fromtimestamp(latest / 1e9, UTC)
        if isinstance(since, time):
            since = _last_before(until if isinstance(until, datetime) else end, since)
        if isinstance(until, time):
            until = (
                _last_before(since + _DAY - timedelta.resolution, until) if since else _on_day_of(end, until)
            )
        if since and until and until <= since:
            raise CommandError("the period is empty; it must end after it starts")
        return cls(_nanoseconds(since), _nanoseconds(until))

    def holds(self, start: int) -> bool:
        return (self.since is None or start >= self.since) and (self.until is None or start < self.until)

    def __str__(self) -> str:
        ends = (("from", self.since), ("until", self.until))
        return " ".join(f"{word} {units.moment(end)}" for word, end in ends if end is not None)


def _nanoseconds(given: datetime | None) -> int | None:
    return None if given is None else round(given.timestamp() * 1e6) * 1000


def _on_day_of(day: datetime, of_day: time) -> datetime:
    return datetime.combine(day.astimezone(of_day.tzinfo).date(), of_day)


def _last_before(end: datetime, of_day: time) -> datetime:
    same_day = _on_day_of(end, of_day)
    return same_day if same_day <= end else same_day - _DAY
