"""The files and filters that `show`, `stats` and `export` share, and the turns that they choose."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

from spanloom.cli import CommandError, files, units
from spanloom.cli.turns import filters, periods
from spanloom.cli.turns.stored import StoredContent
from spanloom.cli.turns.table import SpanTest, Table
from spanloom.cli.turns.turn import Turn
from spanloom.config.settings import OPTIONS, resolve
from spanloom.export.file import configured_path
from spanloom.privacy.policy.gate import Gate
from spanloom.privacy.policy.policy import Treatment
from spanloom.privacy.redact.rules import Counts

_FILTERS = (
    "user", "tenant", "session", "since", "until", "grep", "error", "flagged", "outcome",
    "slower_than", "where",
)  # fmt: skip
_TRACEPARENT = re.compile("[0-9a-f]{2}-(?P<trace>[0-9a-f]{32})-(?P<span>[0-9a-f]{16})-[0-9a-f]{2}")
_MAX_CANDIDATES = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="plain or gzip; - is standard input; default: the exporter's"
    )
    add = parser.add_argument_group("filters (a turn must meet them all)").add_argument
    add("--user", type=_word, metavar="ID", help="the id that the application gave, or its hash")
    add("--tenant", type=_word, metavar="ID")
    add("--session", type=_word, metavar="ID", help="the conversation id")
    add(
        "--since",
        type=periods.moment,
        metavar="TIME",
        help="14:05 (UTC), 2027-01-15T14:05+01:00, or 1h ago as 1h",
    )
    add("--until", type=periods.moment, metavar="TIME")
    add("--grep", type=_word, metavar="TEXT", help="in captured or stored content, in any letter case")
    add("--error", action="store_true", default=None, help="with a failed span")
    add(
        "--flagged", action="store_true", default=None, help="with a flag, such as an answer that was cut off"
    )
    add("--outcome", type=_word, metavar="WORD", help="such as success, error, blocked or step_limit")
    add("--slower-than", type=periods.length, metavar="TIME", help="such as 5s or 800ms")
    add(
        "--where",
        action="append",
        metavar="TEST",
        help="KEY, KEY=VALUE (* is a wildcard), KEY!=VALUE, KEY>NUMBER",
    )
    add("--background", action="store_true", help="include traces that are not turns, such as start-up SQL")
    add = parser.add_argument_group("settings").add_argument
    add("--config", metavar="FILE", help="the application's config file")
    add("--store", metavar="URL", help="the content store; default: the configured one")
    add("--reason", metavar="TEXT", help="a note for the store's access log")


def _word(text: str) -> str:
    # An unset shell variable must not pass for a filter.
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text.strip()


def count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text.strip()) or int(text) < 1:
        raise argparse.ArgumentTypeError("it must be a whole number, and at least 1")
    return int(text)


class Query:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._settings = resolve(config=arguments.config)
        self.has_filters = any(getattr(arguments, name) is not None for name in _FILTERS)
        self.stored = StoredContent(arguments.store or self._settings.content_store, arguments.reason)
        self.period = periods.Period(None, None)
        self.left_out = 0  # background traces that meet the filters
        self._grep = arguments.grep and filters.mentions(arguments.grep)
        self._tests = [filters.where(condition) for condition in arguments.where or ()]
        if user := arguments.user:
            self._tests.append(filters.is_user(user, self.gate.pseudonym(user)))
        if tenant := arguments.tenant:
            self._tests.append(filters.has_word("tenant", tenant, self.gate.exported_id(tenant)))
        if session := arguments.session:
            self._tests.append(filters.has_field("conversation_id", session, self.gate.exported_id(session)))
        if arguments.outcome:
            self._tests.append(filters.has_word("outcome", arguments.outcome.replace(" ", "_")))

    @cached_property
    def gate(self) -> Gate:
        return Gate(policy=self._settings.sections.get("privacy"), hash_key=self._settings.hash_key)

    def redacted(self, value: Any) -> Any:
        """For what is written to a file. The spans may come from an older policy, or from another suite."""
        return self.gate.redactor(Treatment.REDACT).value(value, Counts())

    @cached_property
    def paths(self) -> list[str]:
        if not self._arguments.files and not os.path.exists(path := configured_path()):
            raise CommandError(
                f"there is no {path}; name a file, or run with --traces_exporter spanloom first"
            )
        return self._arguments.files or [path]

    def table(self, dimensions: Sequence[str] = (), tests: Iterable[SpanTest] = ()) -> Table:
        """An empty table that notes which turns meet the filters."""
        tests = [*self._tests, *filter(None, [self._grep]), *tests]
        return Table(self._arguments.command, tests, dimensions, brief=not self._grep)

    def select(self, table: Table, *, with_notable: bool = False) -> list[Turn]:
        """Oldest first. `with_notable` adds background traces that failed or hold a score."""
        turns = sorted(table.rows(table.turns), key=lambda turn: turn.start)
        if turns:
            self.period = periods.Period.of(self._arguments.since, self._arguments.until, turns[-1].start)
        chosen = [turn for turn in turns if self._meets(table, turn)]
        if self._grep:
            with files.progress("Searching", len(chosen)) as advance:
                chosen = [turn for turn in chosen if advance(1) or self._mentions(table, turn)]
        if self._arguments.background or all(turn.is_background for turn in turns):
            return chosen
        kept = [
            turn
            for turn in chosen
            if not turn.is_background or (with_notable and (turn.errors or turn.scores))
        ]
        self.left_out = len(chosen) - len(kept)
        return kept

    def _meets(self, table: Table, turn: Turn) -> bool:
        given = self._arguments
        return (
            self.period.holds(turn.start)
            and (not given.error or turn.errors > 0)
            and (not given.flagged or bool(turn.flags))
            and (given.slower_than is None or turn.nanoseconds > given.slower_than * 1e9)
            and table.met_by(turn).issuperset(self._tests)
        )

    def _mentions(self, table: Table, turn: Turn) -> bool:
        """The store is read last, and only up to the first match, because it logs each read."""
        if self._grep in table.met_by(turn):
            return True
        if turn.has_stored_content:
            trace = table.load_turn(turn)
            for node in (trace.main, *trace.nodes, *trace.scores):
                self.stored.reveal([node])
                if self._grep(node):
                    return True
        return False

    def why_nothing(self, table: Table) -> list[str]:
        """What to tell a user whose filters chose no turn."""
        if not table.turns:
            return ["No traces yet."]
        given, starts = self._arguments, [turn.start for turn in table.turns.values()]
        notes = [f"No match among {units.counted(len(starts), 'trace')}."]
        if given.since or given.until:
            notes.append(f"You asked {self.period}.")
            notes.append(f"The traces run {periods.Period(min(starts), max(starts))}.")
        if given.user:
            notes.append(
                f"--user needs the application's key, if that has its own {OPTIONS['hash_key'].variable}."
            )
        if given.grep:
            notes.append("--grep finds only content that was captured, as it is after redaction.")
        if self.left_out:
            notes.append(f"--background adds {units.counted(self.left_out, 'trace')} with no turn.")
        return notes


def id_prefix(given: str, noun: str) -> str:
    """An id as people paste it: in either case, after 0x, as a UUID, or inside a traceparent."""
    text = given.strip().lower()
    if whole := _TRACEPARENT.match(text):
        return whole[noun]
    text = text.removeprefix("0x").replace("-", "")
    if not re.fullmatch("[0-9a-f]{1,32}", text):
        raise CommandError(f"{given!r:.80} is not an id; ids are hexadecimal")
    return text


def find_trace(table: Table, prefix: str) -> str:
    """The id of a score leads to the trace that it judges."""
    return only(
        {table.judged_by.get(each, each) for each in table.lines if each.startswith(prefix)}, "trace", prefix
    )


def only(found: Collection[str], noun: str, prefix: str) -> str:
    if not found:
        raise CommandError(f"no {noun} id starts with {prefix}")
    if len(found) > 1:
        some = ", ".join(sorted(found)[:_MAX_CANDIDATES])
        raise CommandError(f"{len(found):,} {noun} ids start with {prefix}, among them {some}")
    return next(iter(found))
