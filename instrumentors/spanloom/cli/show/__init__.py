"""`spanloom show`: finds turns in trace files, and draws them."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from spanloom.cli import NOTHING_FOUND, CommandError, files, say, units
from spanloom.cli.show.detail import draw_span
from spanloom.cli.show.diff import draw_diff
from spanloom.cli.show.listing import draw_row, draw_transcript_entry
from spanloom.cli.show.page import html_page
from spanloom.cli.show.tree import TreeView
from spanloom.cli.terminal import Terminal
from spanloom.cli.turns import conversation, query
from spanloom.cli.turns.query import Query, find_trace, id_prefix, only
from spanloom.cli.turns.table import Table
from spanloom.cli.turns.trace import Node, Trace
from spanloom.cli.turns.turn import Turn

_TREES, _ROWS = 10, 50  # how many turns are shown by default
_ORDERS: dict[str, tuple[str, Callable[[Turn], float]]] = {
    "time": ("latest", lambda turn: turn.start),
    "duration": ("slowest", lambda turn: turn.nanoseconds),
    "cost": ("dearest", lambda turn: turn.usage.cost_usd or 0),
    "tokens": ("largest", lambda turn: (turn.usage.input_tokens or 0) + (turn.usage.output_tokens or 0)),
}
_IN_STORE = "The content is in a store", "--content reads it"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    views = parser.add_argument_group("views (the start of an id is enough)")
    layout = views.add_mutually_exclusive_group()
    layout.add_argument("--list", action="store_true", help="one line for each turn")
    layout.add_argument("--tree", action="store_true", help="with --session: trees, and not a transcript")
    views.add_argument("--trace", metavar="ID", help="one trace in full")
    views.add_argument("--html", metavar="FILE", help="with --trace: write it as one self-contained page")
    views.add_argument("--span", metavar="ID", help="everything about one span")
    views.add_argument("--diff", nargs=2, metavar=("A", "B"), help="compare two traces")
    views.add_argument("--content", action="store_true", help="show content, also from the content store")
    views.add_argument("--sort", type=str.lower, choices=_ORDERS, help="the highest first, except for time")
    amount = views.add_mutually_exclusive_group()
    amount.add_argument(
        "--last", type=query.count, metavar="N", help=f"default: {_TREES}, or {_ROWS} in a list"
    )
    amount.add_argument("--all", action="store_true", help="every matching turn")
    query.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    asked = Query(arguments)
    is_named = arguments.trace is not None or arguments.span is not None
    is_browsing = any((asked.has_filters, arguments.list, arguments.all, arguments.last, arguments.sort))
    if is_named + bool(arguments.diff) + is_browsing > 1:
        raise CommandError("--trace, --span and --diff name their traces; they take no filter or other view")
    if arguments.html is not None and (arguments.trace is None or arguments.span is not None):
        raise CommandError("--html writes one whole trace; name it with --trace ID")
    return _show_named(asked, arguments) if is_named or arguments.diff else _show_matching(asked, arguments)


def _show_named(asked: Query, arguments: argparse.Namespace) -> int:
    given = [each for each in arguments.diff or [arguments.trace] if each is not None]
    prefixes = [id_prefix(each, "trace") for each in given]
    span_prefix = None if arguments.span is None else id_prefix(arguments.span, "span")

    def is_the_span(node: Node) -> bool:
        return span_prefix is not None and node.id.startswith(span_prefix)

    terminal = Terminal()
    with asked.table(tests=[is_the_span]) as table:
        table.scan(asked.paths)
        trace_ids = [find_trace(table, prefix) for prefix in prefixes]
        holding_span = [trace_id for trace_id, met in table.tests_met.items() if met]
        traces = [table.load(trace_id) for trace_id in trace_ids or holding_span[:_ROWS]]
        owners = {node: trace for trace in traces for node in (*trace.nodes, *trace.scores)}
        nodes = list(owners)
        if span_prefix is not None:
            found = {f"{node.id} in trace {node.span.trace_id}": node for node in filter(is_the_span, nodes)}
            nodes = [found[only(found, "span", span_prefix)]]
        if arguments.content:
            asked.stored.reveal(nodes)
        if arguments.html is not None:
            return _write_page(asked, traces[0], arguments.html)
        if span_prefix is not None:
            draw_span(terminal, owners[nodes[0]], nodes[0], table.lines)
        elif arguments.diff:
            draw_diff(terminal, *traces)
        else:
            TreeView(terminal, table.lines, complete=True).draw(traces[0])
    if _is_stored(nodes):
        terminal.footnotes([_IN_STORE])
    return 0


def _write_page(asked: Query, trace: Trace, path: str) -> int:
    files.refuse_to_overwrite(asked.paths, path)
    with files.output(path) as output:
        output.write(html_page(trace, asked.redacted).encode(errors="replace"))
    say(f"Wrote {path}.")
    if _is_stored(trace.nodes):
        say("It lacks the content, which is in a store. --content adds it.")
    return 0


def _is_stored(nodes: list[Node]) -> bool:
    return any(node.record.content_refs for node in nodes)


def _show_matching(asked: Query, arguments: argparse.Namespace) -> int:
    terminal = Terminal()
    is_transcript = bool(arguments.session) and not (arguments.list or arguments.tree)
    limit = arguments.last or (_ROWS if arguments.list or is_transcript else _TREES)
    adjective, measure = _ORDERS[arguments.sort or "time"]
    with asked.table() as table:
        table.scan(asked.paths)
        if not (matching := asked.select(table, with_notable=True)):
            terminal.lines(asked.why_nothing(table))
            return NOTHING_FOUND
        chosen = sorted(matching, key=measure)[0 if arguments.all else -limit :]
        if adjective != "latest":
            chosen.reverse()
        if arguments.list or is_transcript:
            has_questions = _draw_conversations(terminal, asked, table, chosen, arguments)
        else:
            view = TreeView(terminal, table.lines, stored=asked.stored if arguments.content else None)
            for number, turn in enumerate(chosen):
                if number:
                    terminal.print()
                view.draw(trace := table.load_turn(turn))
            has_questions = conversation.question(trace) is not None
    notes: list[tuple[str, ...]] = []
    if len(chosen) < len(matching):
        notes.append(
            (f"The {adjective} {len(chosen):,} of {len(matching):,}", "--last N or --all shows more")
        )
    if asked.left_out:
        notes.append((f"Left out {units.counted(asked.left_out, 'trace')} with no turn", "see --background"))
    if not arguments.content and any(turn.has_stored_content for turn in chosen):
        notes.append(_IN_STORE)
    elif is_transcript and not has_questions:
        notes.append(("The questions and answers were not captured", "see capture_content"))
    elif has_questions and asked.has_filters and not (arguments.content or arguments.list or is_transcript):
        notes.append(("--content adds what was said", "--trace ID opens one turn"))
    terminal.footnotes(notes)
    return 0


def _draw_conversations(
    terminal: Terminal, asked: Query, table: Table, turns: list[Turn], arguments: argparse.Namespace
) -> bool:
    """Returns whether any turn had a question to show."""
    has_questions = False
    session_width = max(len(turn.session or "") for turn in turns)
    for number, turn in enumerate(turns):
        trace = table.load_turn(turn)
        if arguments.list:
            for node in conversation.speaking_nodes(trace) if arguments.content else ():
                if conversation.question(trace) is None:
                    asked.stored.reveal([node])
            draw_row(terminal, turn, conversation.question(trace), session_width)
            continue
        if arguments.content:
            asked.stored.reveal(trace.nodes)
        if number:
            terminal.print()
        draw_transcript_entry(terminal, turn, trace)
        has_questions = has_questions or conversation.question(trace) is not None
    return has_questions
