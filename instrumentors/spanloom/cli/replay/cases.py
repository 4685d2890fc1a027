"""Reads the file that `spanloom export` wrote. A case that is written by hand needs only its question."""

from __future__ import annotations

import gzip
import json
import os
import re
import sys
import zlib
from pathlib import Path
from typing import Any

import msgspec

from spanloom.cli import CommandError
from spanloom.cli.export.cases import Case
from spanloom.export.otlp_reader import STANDARD_INPUT


class _Message(msgspec.Struct):
    role: str
    content: str


class _ToolCall(msgspec.Struct):
    name: str
    arguments: Any = None
    result: Any = None
    status: str | None = "ok"
    error: str | None = None


class _Case(msgspec.Struct):
    """The keys that a replay reads."""

    question: str | None
    trace_id: str | None = None
    history: list[_Message] = []
    answer: str | None = None
    documents: list[dict[str, Any]] = []
    tool_calls: list[_ToolCall] = []
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cost_partial: bool = False
    unfaithful: dict[str, str] = {}


def checked(row: Any) -> Case:
    """The row with every key that a replay reads. Raises ValueError."""
    if isinstance(row, dict):
        if "resourceSpans" in row:
            raise ValueError("this is a trace file; make cases of it with `spanloom export`")
        row = {key: value for key, value in row.items() if value is not None or key == "question"}
    try:
        known: Case = msgspec.to_builtins(msgspec.convert(row, _Case, strict=False))
    except msgspec.ValidationError as error:  # It is no ValueError in older releases.
        raise ValueError(str(error)) from None
    pairs = zip(row.get("tool_calls", ()), known["tool_calls"], strict=True)
    return {**row, **known, "tool_calls": [given | read for given, read in pairs]}


def load_cases(path: str | os.PathLike[str]) -> list[Case]:
    """All the cases of a file. A bad line is an error, so that none goes untested unnoticed."""
    name = os.fspath(path)
    data = sys.stdin.buffer.read() if name == STANDARD_INPUT else Path(name).read_bytes()
    try:
        text = (gzip.decompress(data) if name.lower().endswith(".gz") else data).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise CommandError(f"{name} is not UTF-8 text") from None
    except (OSError, EOFError, zlib.error) as error:
        raise CommandError(f"{name} is not a whole gzip file: {error}") from None
    cases = []
    for number, line in enumerate(re.split("\r\n?|\n", text), 1):
        try:
            cases += [checked(json.loads(line))] if line.strip() else []
        except json.JSONDecodeError as error:
            problem = f"{error.msg} at column {error.colno}; each line must be one case in JSON"
            raise CommandError(f"line {number} of {name}: {problem}") from None
        except (ValueError, RecursionError) as error:
            raise CommandError(f"line {number} of {name}: {error}") from None
    if not cases:
        raise CommandError(f"{name} has no cases")
    return cases
