"""Imports each installed library with its instrumentor on, to see what really gets patched."""

from __future__ import annotations

import sys
import traceback
import warnings
from collections import defaultdict
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib import import_module

from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.trace import NoOpTracerProvider

from spanloom import diagnostics, launch
from spanloom.cli.doctor.findings import Findings
from spanloom.instrumentors import integrations
from spanloom.integration import Integration, Library

PATCHED, PARTIAL, SKIPPED, UNSUPPORTED, FAILED = (
    "patched",
    "partly patched",
    "skipped",
    "unsupported",
    "failed",
)


@dataclass
class Checked:
    name: str
    distribution: str
    version: str | None
    supported: str
    status: str
    reason: str | None = None


def check_libraries(findings: Findings) -> list[Checked]:
    checks = [(kind(), _by_version(kind.name, kind.library)) for kind in integrations() if kind.library]
    usable = [(instrumentor, checked) for instrumentor, checked in checks if checked.status == PATCHED]
    # Libraries print and warn when they are imported.
    with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
        _try_patching(usable)
    for _, checked in checks:
        if checked.status not in (PATCHED, SKIPPED):
            findings.problems.append(f"{checked.distribution} {checked.version}: {checked.reason}")
    return [checked for _, checked in checks]


def _by_version(name: str, library: Library) -> Checked:
    version = library.installed_version()
    status, reason = PATCHED, None
    if version is None:
        status, reason = SKIPPED, "not installed"
    elif launch.is_disabled(name):
        status, reason = SKIPPED, f"listed in {launch.DISABLED}"
    elif not library.supports(version):
        status, reason = UNSUPPORTED, f"not traced; the supported versions are {library.versions}"
    return Checked(name, library.distribution, version, library.versions, status, reason)


def _try_patching(usable: list[tuple[Integration, Checked]]) -> None:
    # Under `opentelemetry-instrument` they are on already.
    started = [
        instrumentor for instrumentor, _ in usable if not instrumentor.is_instrumented_by_opentelemetry
    ]
    errors: dict[str, list[BaseException]] = defaultdict(list)
    current = ""

    def blame(error: BaseException) -> None:
        errors[_integration_in(error) or current].append(error)

    diagnostics.listeners.append(blame)
    try:
        for instrumentor in started:
            current = instrumentor.name
            instrumentor.instrument(tracer_provider=NoOpTracerProvider(), meter_provider=NoOpMeterProvider())
        for instrumentor, checked in usable:
            current = instrumentor.name
            _import_all(instrumentor, checked)
        for instrumentor, checked in usable:
            if checked.status == PATCHED:
                _judge(instrumentor, checked, errors[instrumentor.name])
    finally:
        diagnostics.listeners.remove(blame)
        for instrumentor in reversed(started):
            instrumentor.uninstrument()


def _integration_in(error: BaseException) -> str | None:
    """One library imports another, so the one being imported is not always the one at fault."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return next((name.split(".")[2] for name in modules if name.startswith("spanloom.integrations.")), None)


def _import_all(instrumentor: Integration, checked: Checked) -> None:
    assert instrumentor.library is not None and instrumentor.patcher is not None
    try:
        import_module(instrumentor.library.module)
    except Exception as error:
        checked.status, checked.reason = FAILED, f"importing it raises {type(error).__name__}: {error!s:.200}"
        return
    tried: set[str] = set()
    while waiting := instrumentor.patcher.awaited - tried:
        tried |= waiting
        for module in sorted(waiting):
            try:
                import_module(module)
            except Exception:
                pass  # It is optional, and the application cannot import it either.


def _judge(instrumentor: Integration, checked: Checked, errors: list[BaseException]) -> None:
    assert instrumentor.patcher is not None
    if errors:
        checked.status = FAILED
        checked.reason = f"patching it raises {type(errors[0]).__name__}: {errors[0]!s:.200}"
    elif missing := instrumentor.patcher.missing:
        checked.status, checked.reason = PARTIAL, f"not found, so not traced: {', '.join(missing)}"
