"""One pass notes where each trace is. Only the traces that are drawn are then read again and held."""

from __future__ import annotations

import gc
import sys
import tempfile
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, NamedTuple

from spanloom.cli import CommandError
from spanloom.cli.show.filters import Test
from spanloom.cli.show.model import Node, Reference, Trace
from spanloom.diagnostics import printable
from spanloom.export import otlp_reader
from spanloom.export import otlp_schema as otlp
from spanloom.export.score_keys import RESPONSE_ID_KEYS, SCORE_KEYS
from spanloom_conventions.model.records import Evaluation

_MAX_COMPLAINTS = 20
# Of JSON text. It holds a batch from each of many workers, whose traces alternate in time.
_CACHE_BYTES = 12 * 2**20


class _Place(NamedTuple):
    file: IO[bytes]
    offset: int
    size: int


@dataclass(slots=True)
class _Listing:
    start: int
    places: list[_Place]
    tests_met: int = 0  # a bit for each
    is_only_a_score: bool = True


class _Score(NamedTuple):
    own: Reference
    link: Reference | None
    response_id: str | None


class Catalog:
    def __init__(self, files: ExitStack, tests: Sequence[Test], span_prefix: str | None = None) -> None:
        self._files, self._tests, self._span_prefix = files, tests, span_prefix
        self._listings: dict[str, _Listing] = {}
        self._scores: list[_Score] = []
        self._responses: dict[str, str] = {}  # a reply's id: its trace and span ids, joined to save memory
        self._links_to: dict[str, list[tuple[str, Reference]]] = defaultdict(list)
        self._scores_of: dict[str, list[tuple[str, Reference]]] = defaultdict(list)
        self._drawn_in: dict[str, str] = {}  # a score's own trace: the judged one
        self._cache: OrderedDict[_Place, dict[str, list[Any]]] = OrderedDict()
        self._cached_bytes = 0
        self.spans_found: set[Reference] = set()
        self.damaged = 0

    def scan(self, paths: Sequence[str]) -> None:
        # A scan makes millions of objects and no cycles, so collecting would only slow it down.
        gc.disable()
        try:
            for path in paths:
                self._scan(path)
        finally:
            gc.enable()
        if self.damaged > _MAX_COMPLAINTS:
            print(f"spanloom show: skipped {self.damaged:,} damaged lines in all", file=sys.stderr)
        for score in self._scores:
            self._file_under_judged(score)

    def __contains__(self, trace_id: object) -> bool:
        return trace_id in self._listings

    def __len__(self) -> int:
        return len(self._listings) - len(self._drawn_in)

    def matching(self) -> list[str]:
        """Oldest first."""
        every_test = 2 ** len(self._tests) - 1
        found = [
            trace_id
            for trace_id, listing in self._listings.items()
            if listing.tests_met == every_test and trace_id not in self._drawn_in
        ]
        return sorted(found, key=lambda trace_id: self._listings[trace_id].start)

    def starting_with(self, prefix: str) -> set[str]:
        return {self._drawn_in.get(found, found) for found in self._listings if found.startswith(prefix)}

    def load(self, trace_id: str) -> Trace:
        trace = Trace(trace_id, self._nodes(trace_id))
        for span_id, score in dict.fromkeys(self._scores_of.get(trace_id, ())):
            found = [node for node in self._nodes(score.trace_id) if node.id == score.span_id]
            trace.by_id.get(span_id, trace.turn).scores += found[:1]
        for span_id, source in dict.fromkeys(self._links_to.get(trace_id, ())):
            trace.by_id.get(span_id, trace.turn).linked_from.append(source)
        return trace

    def _nodes(self, trace_id: str) -> list[Node]:
        places = self._listings[trace_id].places
        try:
            return [Node(*found) for place in places for found in self._spans_at(place)[trace_id]]
        except (KeyError, ValueError):
            raise CommandError("the file was rewritten while it was being read") from None

    def _spans_at(self, place: _Place) -> dict[str, list[Any]]:
        if place not in self._cache:
            self._cached_bytes += place.size
            while self._cache and self._cached_bytes > _CACHE_BYTES:
                self._cached_bytes -= self._cache.popitem(last=False)[0].size
            self._cache[place] = _read_again(place)
        self._cache.move_to_end(place)
        return self._cache[place]

    @cached_property
    def _spool(self) -> IO[bytes]:
        """For input that cannot be read twice. It has no name, and only its owner can open it."""
        return self._files.enter_context(tempfile.TemporaryFile())

    def _scan(self, path: str) -> None:
        file = None
        for entry in otlp_reader.read(path, otlp_reader.parse_typed):
            if entry.request is None:
                self.damaged += 1
                if self.damaged <= _MAX_COMPLAINTS:
                    complaint = f"spanloom show: skipped line {entry.line} of {path}: {entry.damage}"
                    print(printable(complaint), file=sys.stderr)
                continue
            if entry.offset is None:
                place = _Place(self._spool, self._spool.tell(), len(entry.data))
                self._spool.write(entry.data)
            else:
                file = file or self._files.enter_context(open(path, "rb"))  # noqa: SIM115
                place = _Place(file, entry.offset, len(entry.data))
            for resource, scope, span in entry.request.spans():
                self._note(place, Node(resource, scope, span))

    def _note(self, place: _Place, node: Node) -> None:
        span = node.span
        listing = self._listings.get(span.trace_id)
        if listing is None:
            listing = self._listings[span.trace_id] = _Listing(node.start, [place])
        elif listing.places[-1] is not place:
            listing.places.append(place)
        listing.start = min(listing.start, node.start or listing.start)
        for number, test in enumerate(self._tests):
            if not listing.tests_met >> number & 1 and test(node):
                listing.tests_met |= 1 << number

        own = Reference(span.trace_id, node.id)
        if self._span_prefix and node.id.startswith(self._span_prefix):
            self.spans_found.add(own)
        if _is_score(node):
            self._scores.append(_Score(own, next(iter(node.links), None), _response_id(span)))
            return
        listing.is_only_a_score = False
        if (response_id := _response_id(span)) is not None:
            self._responses.setdefault(response_id, span.trace_id + node.id)
        for link in node.links:
            self._links_to[link.trace_id].append((link.span_id, own))

    def _file_under_judged(self, score: _Score) -> None:
        judged = score.link
        if judged is None and (ids := self._responses.get(score.response_id or "")):
            judged = Reference(ids[:32], ids[32:])
        if judged is None or judged.trace_id not in self or self._listings[judged.trace_id].is_only_a_score:
            return
        self._scores_of[judged.trace_id].append((judged.span_id, score.own))
        own = self._listings[score.own.trace_id]
        if own.is_only_a_score:
            self._drawn_in[score.own.trace_id] = judged.trace_id
            self._listings[judged.trace_id].tests_met |= own.tests_met


def _is_score(node: Node) -> bool:
    if node.span.parent_span_id or not any(
        pair.get("key") in SCORE_KEYS for pair in node.span.attributes or ()
    ):
        return False
    return isinstance(node.record, Evaluation)


def _response_id(span: otlp.Span) -> str | None:
    for pair in span.attributes or ():
        if pair.get("key") in RESPONSE_ID_KEYS:
            found: str | None = (pair.get("value") or {}).get("stringValue")
            return found or None
    return None


def _read_again(place: _Place) -> dict[str, list[Any]]:
    """By trace."""
    place.file.seek(place.offset)
    spans: dict[str, list[Any]] = {}
    for found in otlp_reader.parse_typed(place.file.read(place.size)).spans():
        spans.setdefault(found[-1].trace_id, []).append(found)
    return spans
