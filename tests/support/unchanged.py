"""Runs one program with and without tracing, and compares all that the application can observe."""

import asyncio
import contextlib
import gc
import inspect
import io
import logging
import os
import re
import subprocess
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path

import spanloom

_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")
_LAUNCHER = str(Path(sys.executable).with_name("opentelemetry-instrument"))


def assert_unchanged(telemetry, program, *, requests=None, **settings):
    """Call `program` untraced and then traced, and return the traced run's result or exception.

    Compared are the result with the type of each part, the exception, warnings and where they point, log
    records, and output. `program` may be async, and should return its own checks of identity. `requests`
    is a list to which the program or its fake server appends what was sent.
    """
    spanloom.uninstrument()
    _, untraced = _observe(program, requests)
    telemetry.clear()
    telemetry.instrument(**settings)
    outcome, traced = _observe(program, requests)
    for aspect, expected in untraced.items():
        assert traced[aspect] == expected, f"{aspect}: traced {traced[aspect]!r}, untraced {expected!r}"
    assert telemetry.spans, "nothing was traced, so the comparison shows nothing"
    return outcome


def _observe(program, requests):
    already_sent = len(requests or ())
    output, logged, handler = io.StringIO(), [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: logged.append((record.name, _ADDRESS.sub("", record.getMessage())))
    gc.collect()
    with contextlib.ExitStack() as stack:
        logging.root.addHandler(handler)
        stack.callback(logging.root.removeHandler, handler)
        stack.enter_context(contextlib.redirect_stdout(output))
        stack.enter_context(contextlib.redirect_stderr(output))
        warned = stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always")
        try:
            outcome = asyncio.run(program()) if inspect.iscoroutinefunction(program) else program()
        except Exception as error:
            outcome = error
        gc.collect()  # Some warnings, such as "never awaited", come from finalizers.
    return outcome, {
        "outcome": _described(outcome),
        "warnings": [
            (each.category, _described(each.message), each.filename, each.lineno) for each in warned
        ],
        "logs": logged,
        "output": _ADDRESS.sub("", output.getvalue()),
        "requests": _described(list(requests or ())[already_sent:]),
    }


def _described(value):
    """`type`, unlike `isinstance` and `==`, is not fooled by a proxy."""
    kind = f"{type(value).__module__}.{type(value).__qualname__}"
    if isinstance(value, BaseException):
        return kind, _ADDRESS.sub("", str(value)), _described(value.__cause__ or value.__context__)
    if isinstance(value, Mapping):
        return kind, {key: _described(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return kind, [_described(item) for item in value]
    return kind, _ADDRESS.sub("", repr(value))


def assert_process_unchanged(directory, *arguments, timeout=120, **variables):
    """Run `python *arguments` in `directory`, plainly and under the launcher. Returns the traced run.

    Compared are the exit status, the output and the error output. Every exporter is off, unless `variables`
    for the environment turn one on.
    """
    exporters = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")}
    environment = os.environ | exporters | variables
    untraced, traced = (
        subprocess.run(
            [*launcher, sys.executable, *arguments],
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        for launcher in ([], [_LAUNCHER])
    )
    for aspect in ("stderr", "stdout", "returncode"):
        seen, expected = (_ADDRESS.sub("", str(getattr(run, aspect))) for run in (traced, untraced))
        assert seen == expected, f"{aspect}: traced {seen!r}, untraced {expected!r}"
    return traced
