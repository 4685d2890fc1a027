"""Builds a table of turns in one pass over the files. A trace's spans are read again only if wanted."""

from __future__ import annotations

import gc
import os
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

from spanloom.cli import CommandError, files, say
from spanloom.cli.turns.splitting import split
from spanloom.cli.turns.trace import NO_USAGE, Node, SpanRef, Trace
from spanloom.cli.turns.turn import Score, Turn
from spanloom.export import otlp_reader
from spanloom_conventions.model.records import Evaluation

SpanTest = Callable[[Node], bool]

_MAX_COMPLAINTS = 20
# How much input a trace may wait for its root: enough for a batch from each of many workers.
HELD_BYTES = 12 * 2**20


class Line(NamedTuple):
    """Where a line of the input, or a part of it, can be read again."""

    file: IO[bytes]
    offset: int
    size: int

    def read(self) -> bytes:
        self.file.seek(self.offset)
        return self.file.read(self.size)


class _LoneScore(NamedTuple):
    """A score in a trace of its own. It names what it judges by a link, or by the model's response id."""

    own: SpanRef
    score: Score
    link: SpanRef | None
    response_id: str | None


class Table(ExitStack):
    """Use it in a `with` block, which keeps the files open."""

    def __init__(
        self,
        command: str,
        tests: Sequence[SpanTest] = (),
        dimensions: Sequence[str] = (),
        *,
        brief: bool = True,
    ) -> None:
        """With `brief`, the tests do not see prompts."""
        super().__init__()
        self._command, self._tests, self._dimensions = command, tests, dimensions
        self._brief = brief
        self._damaged_lines = 0
        # These are all by trace id.
        self.turns: dict[str, Turn] = {}
        self.lines: dict[str, list[Line]] = defaultdict(list)
        self.tests_met: dict[str, set[SpanTest]] = defaultdict(set)
        self.judged_by: dict[str, str] = {}  # for a score's own trace, the trace that it judges
        self._scores: dict[str, list[tuple[str, SpanRef]]] = defaultdict(list)  # with the judged span's id
        self._links: dict[str, list[tuple[str, SpanRef]]] = defaultdict(list)  # with the linked span's id
        self._unfinished: dict[str, tuple[int, list[Node]]] = {}  # with the bytes read when it began
        self._scattered: dict[str, None] = {}  # more spans came after its row was made

        self._lone_scores: dict[SpanRef, _LoneScore] = {}
        self._responses: dict[str, SpanRef] = {}  # by a model's response id
        self._split_lines: dict[Line, dict[str, Line]] = {}  # where each trace's spans were put aside
        self._last_read: tuple[str, dict[str, Any]] = "", {}  # a trace's id, and its spans by theirs
        self._bytes_read = 0
        # It has no name, and only its owner can open it.
        self._scratch: Any = self.enter_context(tempfile.SpooledTemporaryFile(HELD_BYTES))  # noqa: SIM115

    def scan(self, paths: Sequence[str]) -> None:
        # A scan makes millions of objects and leaves no cycles, so collecting would only slow it down.
        gc.disable()
        try:
            with files.progress("Reading", files.total_size(paths)) as advance:
                for path in paths:
                    self._scan_file(path, advance)
                self._finish(list(self._unfinished))
                for trace_id in self._scattered:
                    self._add_row(Trace(trace_id, self._nodes(trace_id)))
        finally:
            gc.enable()
        if self._damaged_lines > _MAX_COMPLAINTS:
            say(f"spanloom {self._command}: skipped {self._damaged_lines:,} damaged lines in all")
        if self._damaged_lines and not self.turns:
            raise CommandError("no span could be read; the input must be OTLP JSON")
        for score in self._lone_scores.values():
            self._join_score(score)

    def rows(self, trace_ids: Iterable[str]) -> list[Turn]:
        """The turns of these traces."""
        return [part for each in trace_ids for part in self.turns[each].parts or [self.turns[each]]]

    def met_by(self, turn: Turn) -> set[SpanTest]:
        return self.tests_met.get(turn.trace_id, set()) if turn.tests_met is None else turn.tests_met

    def load_turn(self, turn: Turn) -> Trace:
        return self.load(turn.trace_id, turn.span_ids)

    def load(self, trace_id: str, span_ids: frozenset[str] | None = None) -> Trace:
        """The whole trace or these spans of it, with the scores and links that other traces hold for it."""
        trace = Trace(trace_id, self._nodes(trace_id, span_ids))
        for root in trace.roots:
            root.is_of_one_turn = span_ids is not None
        for span_id, score in self._scores.get(trace_id, ()):
            if span_ids is not None and span_id not in span_ids:
                continue
            found = [node for node in self._nodes(score.trace_id) if node.id == score.span_id]
            trace.by_id.get(span_id, trace.main).scores += found[:1]
        for span_id, source in dict.fromkeys(self._links.get(trace_id, ())):
            trace.by_id.get(span_id, trace.main).linked_from.append(source)
        return trace

    def _scan_file(self, path: str, advance: Callable[[int], None]) -> None:
        file = None
        for entry in otlp_reader.read(path, otlp_reader.parse_typed):
            advance(len(entry.data))
            if entry.request is None:
                self._damaged_lines += 1
                if self._damaged_lines <= _MAX_COMPLAINTS:
                    say(f"spanloom {self._command}: skipped line {entry.line} of {path}: {entry.damage}")
                continue
            if entry.offset is None:
                line = self._put_aside(entry.data)  # Piped or compressed input cannot be read twice.
            else:
                file = file or self.enter_context(open(path, "rb"))  # noqa: SIM115
                line = Line(file, entry.offset, len(entry.data))
            self._add_line(line, [Node(*found, self._brief) for found in entry.request.spans()])

    def _put_aside(self, data: bytes) -> Line:
        offset = self._scratch.seek(0, os.SEEK_END)
        return Line(self._scratch, offset, self._scratch.write(data))

    def _add_line(self, line: Line, nodes: list[Node]) -> None:
        self._bytes_read += line.size
        ended = []
        for node in nodes:
            trace_id = node.span.trace_id
            if not (lines := self.lines[trace_id]) or lines[-1] is not line:
                lines.append(line)
            self._index(trace_id, node)
            if trace_id in self.turns:
                self._scattered[trace_id] = None
            else:
                self._unfinished.setdefault(trace_id, (self._bytes_read, []))[1].append(node)
                if not node.span.parent_span_id:
                    ended.append(trace_id)  # A root ends last, so its trace is probably whole.
        # A trace whose root is in another service's file never ends here.
        for trace_id, (began_at, _) in self._unfinished.items():
            if self._bytes_read - began_at < HELD_BYTES:
                break
            ended.append(trace_id)
        self._finish(dict.fromkeys(ended))

    def _index(self, trace_id: str, node: Node) -> None:
        for test in self._tests:
            if test(node):
                self.tests_met[trace_id].add(test)
        response_id = vars(node.record).get("response_id")
        if isinstance(node.record, Evaluation) and not node.span.parent_span_id:
            own = SpanRef(trace_id, node.id)
            self._lone_scores[own] = _LoneScore(
                own, Score.of(node), next(iter(node.links), None), response_id
            )
            return
        if response_id:
            self._responses.setdefault(response_id, SpanRef(trace_id, node.id))
        for link in node.links if node.span.links else ():
            self._links[link.trace_id].append((link.span_id, SpanRef(trace_id, node.id)))

    def _finish(self, trace_ids: Iterable[str]) -> None:
        for trace_id in trace_ids:
            self._add_row(Trace(trace_id, self._unfinished.pop(trace_id)[1]))

    def _add_row(self, trace: Trace) -> None:
        whole = self.turns[trace.id] = Turn.of(trace, self._dimensions)
        turns, above = split(trace)
        if turns:
            met_above = {test for test in self._tests if any(map(test, above))}
            whole.parts = [self._part(trace.id, nodes, met_above) for nodes in turns]
            whole.parts[-1].errors += sum(node.failed for node in above)
        for node in trace.nodes:
            node.parent = None  # Without cycles, the spans are freed at once.

    def _part(self, trace_id: str, nodes: list[Node], met_above: set[SpanTest]) -> Turn:
        for node in nodes:
            node.children, node.usage = [], NO_USAGE  # The whole trace has filled these in.
        part = Turn.of(Trace(trace_id, nodes), self._dimensions)
        part.span_ids = frozenset(node.id for node in nodes)
        part.tests_met = met_above | {test for test in self._tests if any(map(test, nodes))}
        return part

    def _join_score(self, lone: _LoneScore) -> None:
        judged = lone.link or self._responses.get(lone.response_id or "")
        if judged is None or judged in self._lone_scores or judged.trace_id not in self.turns:
            return
        own_id = lone.own.trace_id
        if judged.trace_id != own_id:
            self._scores[judged.trace_id].append((judged.span_id, lone.own))
            whole = self.turns[judged.trace_id]
            parts = [part for part in whole.parts if judged.span_id in (part.span_ids or ())]
            for turn in (whole, *parts):
                turn.scores += (lone.score,)
            if own_id in self.turns and self.turns[own_id].is_background:
                del self.turns[own_id]
                self.judged_by[own_id] = judged.trace_id
                met = self.tests_met.pop(own_id, set())
                for tests in (self.tests_met[judged.trace_id], *map(self.met_by, parts)):
                    tests.update(met)

    def _nodes(self, trace_id: str, span_ids: frozenset[str] | None = None) -> list[Node]:
        try:
            if self._last_read[0] != trace_id or span_ids is None:  # The turns of a trace come in a row.
                spans = [found for line in self.lines[trace_id] for found in self._spans_in(line, trace_id)]
                self._last_read = trace_id, {found[-1].span_id: found for found in spans}
            by_id = self._last_read[1]
            return [Node(*by_id[each]) for each in (by_id if span_ids is None else sorted(span_ids))]
        except (KeyError, ValueError):
            raise CommandError("the file was rewritten while it was being read") from None

    def _spans_in(self, line: Line, trace_id: str) -> Any:
        """A line holds many traces. It is split among them once, so they can be loaded in any order."""
        if line not in self._split_lines:
            by_trace = defaultdict(list)
            for found in otlp_reader.parse_typed(line.read()).spans():
                by_trace[found[-1].trace_id].append(found)
            self._split_lines[line] = {
                each: self._put_aside(pickle.dumps(spans)) for each, spans in by_trace.items()
            }
        return pickle.loads(self._split_lines[line][trace_id].read())
