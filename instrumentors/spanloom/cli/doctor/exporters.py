"""Where zero-code launch would send each signal. Nothing is sent to find out."""

from __future__ import annotations

import os
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from spanloom.cli.doctor.findings import Findings, without_credentials
from spanloom.export.file import configured_path

_OTLP_EXPORTERS = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}
_DEFAULT_ENDPOINTS = {"otlp_proto_grpc": "localhost:4317", "otlp_proto_http": "http://localhost:4318"}


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _otlp_option(signal: str, option: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{option}") or _variable(
        f"OTEL_EXPORTER_OTLP_{option}"
    )


def check_exporters(findings: Findings) -> list[dict[str, Any]]:
    if _variable("OTEL_SDK_DISABLED").lower() == "true":
        findings.problems.append("OTEL_SDK_DISABLED is true, so nothing is recorded.")
    _check_head_sampler(findings)
    found = [
        _check(signal, name, findings) for signal in ("traces", "metrics", "logs") for name in _names(signal)
    ]
    if found[0]["name"] == "none":
        findings.notes.append("Traces go nowhere, unless the application sets up an exporter itself.")
    return found


def _names(signal: str) -> list[str]:
    given = os.environ.get(f"OTEL_{signal.upper()}_EXPORTER")
    if given is None:
        is_file_only = _variable("OTEL_TRACES_EXPORTER") == "spanloom" and not _otlp_option(
            signal, "ENDPOINT"
        )
        return ["none" if is_file_only else "otlp"]
    return ["none"] if given.strip().lower() in ("", "none") else [name.strip() for name in given.split(",")]


def _check(signal: str, name: str, findings: Findings) -> dict[str, Any]:
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    source = "variable" if variable in os.environ else "default"
    report = {"signal": signal, "name": name, "source": source, "installed": True, "destination": None}
    if name == "none":
        return report
    if name == "otlp":
        protocol = _otlp_option(signal, "PROTOCOL") or "grpc"
        if protocol not in _OTLP_EXPORTERS:
            findings.problems.append(f"The OTLP protocol must be grpc or http/protobuf, not {protocol!r}.")
            return report | {"installed": False}
        name = _OTLP_EXPORTERS[protocol]
    installed = entry_points(group=f"opentelemetry_{signal}_exporter")
    if name not in installed.names:
        findings.problems.append(
            f"The {signal} exporter {name!r} is not installed, so opentelemetry-instrument traces nothing. "
            f"Install it, or set {variable} to one of {', '.join(sorted([*installed.names, 'none']))}."
        )
        return report | {"installed": False}
    if name in _DEFAULT_ENDPOINTS:
        endpoint = _otlp_option(signal, "ENDPOINT") or _DEFAULT_ENDPOINTS[name]
        report |= {"name": name, "destination": without_credentials(endpoint)}
    elif name == "spanloom":
        path = Path(configured_path()).absolute()
        report["destination"] = str(path)
        if not _can_write(path):
            findings.problems.append(f"The trace file {path} cannot be written.")
    return report


def _can_write(path: Path) -> bool:
    existing = next(place for place in (path, *path.parents) if os.path.exists(place))
    return existing.is_dir() != (existing == path) and os.access(existing, os.W_OK)


def _check_head_sampler(findings: Findings) -> None:
    sampler = _variable("OTEL_TRACES_SAMPLER").lower()
    if sampler == "always_off":
        findings.problems.append("OTEL_TRACES_SAMPLER is always_off, so no span is recorded.")
    elif sampler and not sampler.endswith("always_on"):
        findings.notes.append(
            f"OTEL_TRACES_SAMPLER is {sampler}, which drops traces before it is known whether they are "
            "incidents. [sampling] keep_share keeps those."
        )
