"""Trace files with fixed ids and times, and the command run on them."""

import json
import re

from spanloom.cli import main
from spanloom.export.otlp_json import encode_attributes, to_line
from spanloom_conventions.model.naming import span_name
from spanloom_conventions.model.records import Record
from spanloom_conventions.write.writer import Writer

EPOCH = 1_800_000_000 * 10**9


def span_id(number):
    return f"{number:08x}" * 2


class TraceFile:
    def __init__(self, path, capsys, convention="genai"):
        self.path, self._capsys, self._writer = path, capsys, Writer(convention, "1.41")
        self.trace = "a"
        path.touch()

    def add(
        self, number, subject, parent=None, ms=(0, 100), error=None, link=None, attributes=None, **members
    ):
        """`subject` is a record or a span's name. A trace's id is its letter repeated."""
        is_record = isinstance(subject, Record)
        written = self._writer.write(subject) if is_record else {}
        span = {
            "traceId": (self.trace * 32)[:32],
            "spanId": span_id(number),
            "parentSpanId": span_id(parent) if parent else "",
            "name": span_name(subject) if is_record else subject,
            "startTimeUnixNano": str(EPOCH + ms[0] * 10**6),
            "endTimeUnixNano": str(EPOCH + ms[1] * 10**6),
            "attributes": encode_attributes(written | (attributes or {})),
            "status": {} if error is None else {"code": 2, "message": error},
            "links": [{"traceId": link[0] * 32, "spanId": span_id(link[1])}] if link else [],
        }
        resource = {"attributes": encode_attributes({"service.name": "shop"})}
        request = {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span | members]}]}]}
        with self.path.open("ab") as file:
            file.write(to_line(request))

    def run(self, command, *arguments, status=0):
        try:
            assert main([command, str(self.path), *map(str, arguments)]) == status
        except SystemExit as refusal:
            assert refusal.code == status
        out, self.complaints = self._capsys.readouterr()
        return out

    def show(self, *arguments, status=0):
        return self.run("show", *arguments, status=status)

    def listed(self, *arguments):
        """The letters of the traces that match."""
        if main(["show", str(self.path), "--list", "--all", *arguments]):
            assert self._capsys.readouterr().out.startswith("No match")
            return ""
        lines = self._capsys.readouterr().out.splitlines()
        return "".join(line[0] for line in lines if re.match("[0-9a-f]{8} ", line))

    def join_lines(self, count):
        """Put this many spans on each line, as a batching exporter does."""
        held = [json.loads(line)["resourceSpans"][0] for line in self.path.read_bytes().splitlines()]
        batches = (held[start : start + count] for start in range(0, len(held), count))
        self.path.write_bytes(b"".join(to_line({"resourceSpans": batch}) for batch in batches))
