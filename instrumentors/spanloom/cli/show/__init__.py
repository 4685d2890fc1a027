"""`spanloom show`: draws the traces in OTLP JSON files."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Collection
from contextlib import ExitStack
from itertools import islice

from spanloom.cli import CommandError
from spanloom.cli.show import units
from spanloom.cli.show.catalog import Catalog
from spanloom.cli.show.detail import draw_span
from spanloom.cli.show.diff import draw_diff
from spanloom.cli.show.filters import tests_for
from spanloom.cli.show.flags import flags
from spanloom.cli.show.model import Reference
from spanloom.cli.show.stored import StoredContent
from spanloom.cli.show.tree import TreeView, draw_list
from spanloom.cli.terminal import Fact, Terminal
from spanloom.export.file import configured_path

_DEFAULT_LAST = 10
_DEFAULT_LAST_LISTED = 50
_MAX_CANDIDATES = 3
_TRACEPARENT = re.compile("[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}")
_NOTHING_FOUND = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="plain or gzip; - is standard input; default: the exporter's"
    )
    view = parser.add_argument_group("views (the start of an id is enough)")
    view.add_argument("--list", action="store_true", help="one line for each trace")
    view.add_argument("--trace", metavar="ID", help="one trace in full")
    view.add_argument("--span", metavar="ID", help="everything about one span")
    view.add_argument("--diff", nargs=2, metavar=("A", "B"), help="compare two traces")
    view.add_argument("--content", action="store_true", help="show content, also from the content store")
    view.add_argument("--store", metavar="URL", help="the content store; default: the configured one")
    view.add_argument("--reason", metavar="TEXT", help="a note for the store's access log")
    choice = parser.add_argument_group("filters (a trace must meet them all)")
    choice.add_argument("--session", metavar="ID", help="with this conversation id")
    choice.add_argument("--error", action="store_true", help="with a failed span")
    choice.add_argument("--outcome", metavar="WORD", help="such as success, error, blocked or step_limit")
    choice.add_argument(
        "--flagged", action="store_true", help="with a repeat, empty retrieval or unapproved write"
    )
    choice.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="TEST",
        help="with an attribute: KEY, KEY=VALUE (* is a wildcard), KEY!=VALUE, KEY>NUMBER, KEY<=NUMBER",
    )
    amount = choice.add_mutually_exclusive_group()
    amount.add_argument("--last", type=int, metavar="N", help=f"the latest N; default: {_DEFAULT_LAST}")
    amount.add_argument("--all", action="store_true", help="every matching trace")


def run(arguments: argparse.Namespace) -> int:
    tests = tests_for(arguments)
    _check_combination(arguments, is_filtered=bool(tests) or arguments.flagged)
    trace_prefixes = [_prefix(given, 1) for given in arguments.diff or [arguments.trace] if given is not None]
    span_prefix = None if arguments.span is None else _prefix(arguments.span, 2)
    terminal = Terminal()
    with ExitStack() as files:
        catalog = Catalog(files, tests, span_prefix)
        catalog.scan(arguments.files or [_default_file()])
        if not catalog:
            if catalog.damaged:
                raise CommandError("no span could be read; the input must be OTLP JSON")
            terminal.print("No traces yet.")
            return _NOTHING_FOUND
        stored = StoredContent(arguments.store, arguments.reason) if arguments.content else None
        named = [_only(catalog.starting_with(prefix), "trace", prefix) for prefix in trace_prefixes]
        if span_prefix is None and not named:
            return _draw_matching(terminal, catalog, stored, arguments)
        span = None if span_prefix is None else _find_span(catalog, span_prefix, named)
        traces = [catalog.load(trace_id) for trace_id in ([span.trace_id] if span else named)]
        nodes = [traces[0].by_id[span.span_id]] if span else [n for trace in traces for n in trace.nodes]
        if stored is not None:
            stored.reveal(nodes)
        if span is not None:
            draw_span(terminal, traces[0], nodes[0], catalog)
        elif arguments.diff:
            draw_diff(terminal, *traces)
        else:
            TreeView(terminal, catalog, stored, complete=True).draw(traces[0])
        if any(node.record.content_refs for node in nodes):
            _hint(terminal, "The content is in a store", "--content reads it")
    return 0


def _hint(terminal: Terminal, *words: str) -> None:
    terminal.print()
    terminal.paragraph(map(Fact, words))


def _find_span(catalog: Catalog, prefix: str, trace_ids: list[str]) -> Reference:
    spans = {
        f"{span.span_id} in trace {span.trace_id}": span
        for span in catalog.spans_found
        if not trace_ids or span.trace_id in trace_ids
    }
    return spans[_only(spans, "span", prefix)]


def _check_combination(arguments: argparse.Namespace, is_filtered: bool) -> None:
    is_named = arguments.trace is not None or arguments.span is not None
    is_browsing = is_filtered or arguments.list or arguments.all or arguments.last is not None
    if is_named + bool(arguments.diff) + is_browsing > 1:
        raise CommandError("--trace, --span and --diff name their traces; they take no filter or other view")
    if arguments.last is not None and arguments.last < 1:
        raise CommandError("--last must be at least 1")


def _default_file() -> str:
    path = configured_path()
    if not os.path.exists(path):
        raise CommandError(f"there is no {path}; name a file, or run with --traces_exporter spanloom first")
    return path


def _prefix(given: str, traceparent_group: int) -> str:
    """An id as people paste it: in either case, after 0x, as a UUID, or inside a traceparent."""
    text = given.strip().lower()
    if whole := _TRACEPARENT.match(text):
        return whole[traceparent_group]
    text = text.removeprefix("0x").replace("-", "")
    if not re.fullmatch("[0-9a-f]{1,32}", text):
        raise CommandError(f"{given!r:.80} is not an id; ids are hexadecimal")
    return text


def _only(found: Collection[str], noun: str, prefix: str) -> str:
    if not found:
        raise CommandError(f"no {noun} id starts with {prefix}")
    if len(found) > 1:
        some = ", ".join(sorted(found)[:_MAX_CANDIDATES])
        raise CommandError(f"{len(found):,} {noun} ids start with {prefix}, among them {some}")
    return next(iter(found))


def _draw_matching(
    terminal: Terminal, catalog: Catalog, stored: StoredContent | None, arguments: argparse.Namespace
) -> int:
    last = arguments.last or (_DEFAULT_LAST_LISTED if arguments.list else _DEFAULT_LAST)
    matching = catalog.matching()
    latest = (found for found in reversed(matching) if not arguments.flagged or flags(catalog.load(found)))
    chosen = list(islice(latest, None if arguments.all else last))[::-1]
    if not chosen:
        terminal.print(f"No match among {units.counted(len(catalog), 'trace')}.")
        return _NOTHING_FOUND
    if arguments.list:
        draw_list(terminal, map(catalog.load, chosen))
    else:
        view = TreeView(terminal, catalog, stored, complete=False)
        for number, trace_id in enumerate(chosen):
            if number:
                terminal.print()
            view.draw(catalog.load(trace_id))
    if next(latest, None) is not None:
        total = "" if arguments.flagged else f" of {len(matching):,}"
        _hint(terminal, f"The latest {len(chosen):,}{total}", "--last N or --all shows more")
    return 0
