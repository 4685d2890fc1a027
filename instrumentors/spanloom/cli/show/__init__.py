"""`spanloom show`: draws the traces in OTLP JSON files."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable, Collection
from contextlib import ExitStack
from itertools import islice

from spanloom.cli import CommandError
from spanloom.cli.show import units
from spanloom.cli.show.catalog import Catalog
from spanloom.cli.show.detail import draw_span
from spanloom.cli.show.diff import draw_diff
from spanloom.cli.show.filters import tests_for
from spanloom.cli.show.flags import flags
from spanloom.cli.show.model import Trace
from spanloom.cli.show.tree import TreeView, draw_list
from spanloom.cli.terminal import Fact, Terminal
from spanloom.export.file import configured_path

_DEFAULT_LAST = 10
_DEFAULT_LAST_LISTED = 50
_MAX_CANDIDATES = 5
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
    trace_prefixes = [_prefix(given, 1) for given in arguments.diff or filter(_is_given, [arguments.trace])]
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
        load = _loader(catalog, arguments)
        named = [_only(catalog.starting_with(prefix), "trace", prefix) for prefix in trace_prefixes]
        if span_prefix is not None:
            spans = {span.span_id + span.trace_id: span for span in catalog.spans_found}
            found = [key for key, span in spans.items() if not named or span.trace_id in named]
            span = spans[_only(found, "span", span_prefix, lambda key: f"{key[:16]} in trace {key[16:24]}")]
            trace = load(span.trace_id)
            draw_span(terminal, trace, trace.by_id[span.span_id], catalog)
        elif arguments.diff:
            draw_diff(terminal, *map(load, named))
        elif named:
            TreeView(terminal, catalog, complete=True, with_content=True).draw(load(named[0]))
        else:
            return _draw_matching(terminal, catalog, load, arguments)
    return 0


def _is_given(value: object) -> bool:
    return value is not None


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


def _only(found: Collection[str], noun: str, prefix: str, describe: Callable[[str], str] = str) -> str:
    if not found:
        raise CommandError(f"no {noun} id starts with {prefix}")
    if len(found) > 1:
        some = ", ".join(map(describe, sorted(found)[:_MAX_CANDIDATES]))
        raise CommandError(f"{len(found):,} {noun} ids start with {prefix}, among them {some}")
    return next(iter(found))


def _loader(catalog: Catalog, arguments: argparse.Namespace) -> Callable[[str], Trace]:
    return catalog.load


def _draw_matching(
    terminal: Terminal, catalog: Catalog, load: Callable[[str], Trace], arguments: argparse.Namespace
) -> int:
    last = arguments.last or (_DEFAULT_LAST_LISTED if arguments.list else _DEFAULT_LAST)
    matching = catalog.matching()
    latest = (found for found in reversed(matching) if not arguments.flagged or flags(load(found)))
    chosen = list(islice(latest, None if arguments.all else last))[::-1]
    if not chosen:
        terminal.print(f"No match among {units.counted(len(catalog), 'trace')}.")
        return _NOTHING_FOUND
    if arguments.list:
        draw_list(terminal, map(load, chosen))
    else:
        view = TreeView(terminal, catalog, complete=False, with_content=arguments.content)
        for number, trace_id in enumerate(chosen):
            if number:
                terminal.print()
            view.draw(load(trace_id))
    if next(latest, None) is not None:
        total = "" if arguments.flagged else f" of {len(matching):,}"
        terminal.print()
        terminal.paragraph([Fact(f"The latest {len(chosen):,}{total}"), Fact("--last N or --all shows more")])
    return 0
