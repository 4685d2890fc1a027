"""`spanloom export`: writes the chosen turns as test cases, CSV or OTLP."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Callable, Iterator

from spanloom.cli import NOTHING_FOUND, CommandError, files, say, units
from spanloom.cli.export import formats
from spanloom.cli.export.cases import Case, case_of, searches_of
from spanloom.cli.terminal import visible
from spanloom.cli.turns import conversation, query
from spanloom.cli.turns.query import Query, find_trace, id_prefix
from spanloom.cli.turns.table import Line, Table
from spanloom.cli.turns.turn import Turn
from spanloom_conventions.model.records import Tool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="OUT", default="-", help="gzip if it ends in .gz; default: standard output")
    add(
        "--format",
        type=str.lower,
        choices=("jsonl", "csv", "otlp"),
        help="default: csv for OUT.csv, or else jsonl",
    )
    add("--trace", action="append", default=[], metavar="ID", help="this trace; can be repeated")
    add("--last", type=query.count, metavar="N", help="only the latest N turns")
    query.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    asked = Query(arguments)
    if arguments.trace and asked.has_filters:
        raise CommandError("--trace names its traces; it takes no filter")
    prefixes = [id_prefix(given, "trace") for given in arguments.trace]
    is_csv = arguments.output.lower().removesuffix(".gz").endswith(".csv")
    kind = arguments.format or ("csv" if is_csv else "jsonl")
    files.refuse_to_overwrite(asked.paths, arguments.output)
    unfaithful: Counter[str] = Counter()
    with asked.table() as table:
        table.scan(asked.paths)
        named = dict.fromkeys(find_trace(table, prefix) for prefix in prefixes)
        turns = table.rows(named) or asked.select(table)
        if not (turns := turns[-(arguments.last or 0) :]):
            say(" ".join(asked.why_nothing(table)))
            return NOTHING_FOUND
        trace_ids = _with_scores(table, turns)
        lines = list(dict.fromkeys(line for trace_id in trace_ids for line in table.lines[trace_id]))
        with (
            files.output(arguments.output) as output,
            files.progress(
                "Writing", len(lines if kind == "otlp" else turns), hidden=output.isatty()
            ) as advance,
        ):
            if kind == "otlp":
                pieces = formats.otlp_lines(_advancing(lines, advance), set(trace_ids), asked.redacted)
            else:
                cases = _cases(asked, table, turns, unfaithful, advance)
                pieces = formats.csv_rows(cases) if kind == "csv" else formats.json_lines(cases)
            for piece in pieces:
                output.write(_for_terminal(piece) if output.isatty() else piece)
    say(f"Exported {units.counted(len(turns), 'turn')}.")
    for what, count in unfaithful.most_common():
        say(f"Not faithful in {units.counted(count, 'case')}: {what}")
    if kind != "otlp" and not asked.stored.location and any(turn.has_stored_content for turn in turns):
        say("Content is missing because it is in a store. Name that with --store.")
    return 0


def _with_scores(table: Table, turns: list[Turn]) -> list[str]:
    chosen = dict.fromkeys(turn.trace_id for turn in turns)
    return [*chosen, *(score for score, judged in table.judged_by.items() if judged in chosen)]


def _advancing(lines: list[Line], advance: Callable[[int], None]) -> Iterator[Line]:
    for line in lines:
        yield line
        advance(1)


def _cases(
    asked: Query, table: Table, turns: list[Turn], unfaithful: Counter[str], advance: Callable[[int], None]
) -> Iterator[Case]:
    for turn in turns:
        trace = table.load_turn(turn)
        if asked.stored.location:
            needed = (
                *conversation.speaking_nodes(trace),
                *searches_of(trace),
                *trace.calls(Tool),
                *trace.scores,
            )
            asked.stored.reveal(needed)
        case = case_of(turn, trace, asked.gate)
        unfaithful.update(f"{key} {reason}" for key, reason in case["unfaithful"].items())
        yield case
        advance(1)


def _for_terminal(piece: bytes) -> bytes:
    lines = piece.decode("utf-8-sig").replace("\r\n", "\n").split("\n")
    return "\n".join(map(visible, lines)).encode()
