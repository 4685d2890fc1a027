"""The instrumentation suites that are compared, and how each is switched on."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NamedTuple

SPANLOOM = "spanloom"
NO_SUITE = "plain"

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_HIDDEN = ("INPUTS", "OUTPUTS", "EMBEDDINGS_VECTORS", "EMBEDDINGS_TEXT", "RETRIEVAL_DOCUMENTS")
_ENTRY_POINT_LIBRARIES = {
    "google_generativeai": "google_genai",
    "qdrant_client": "qdrant",
    "boto3": "bedrock",
}


class Suite(NamedTuple):
    title: str
    module: str
    content_off: Mapping[str, str]
    content_on: Mapping[str, str]
    broken: tuple[str, ...] = ()
    """Instrumentors that raise on the pinned libraries. They stay off, or they would stop the launch."""


SUITES = {
    SPANLOOM: Suite("Spanloom", "spanloom", {}, {_CAPTURE: "SPAN_ONLY"}),
    "official": Suite("Official OTel", "opentelemetry", {}, {_CAPTURE: "SPAN_ONLY"}),
    "openinference": Suite(
        "OpenInference", "openinference", {f"OPENINFERENCE_HIDE_{part}": "true" for part in _HIDDEN}, {}
    ),
    "openllmetry": Suite("OpenLLMetry", "opentelemetry", {"TRACELOOP_TRACE_CONTENT": "false"}, {}, ("mcp",)),
}


class Variant(NamedTuple):
    """The settings of one row. Peers have one convention each, so only `content` reaches them."""

    content: bool = False
    convention: str = "genai"
    genai_version: str = "1.41"

    @property
    def label(self) -> str:
        changed = [value for value in self[1:] if value not in Variant()[1:]]
        return ", ".join(["on" if self.content else "off", *map(str, changed)])

    def as_seen_by(self, suite: str) -> Variant:
        return self if suite == SPANLOOM else Variant(self.content)

    def variables(self, suite: str) -> dict[str, str]:
        return {
            **(SUITES[suite].content_on if self.content else SUITES[suite].content_off),
            "OTEL_PYTHON_SPANLOOM_CONVENTION": self.convention,
            "OTEL_PYTHON_SPANLOOM_GENAI_VERSION": self.genai_version,
        }


@cache
def instrumentors(suite: str) -> dict[str, EntryPoint]:
    """The suite's entry points in this environment, by library."""
    found = {}
    for entry in entry_points(group="opentelemetry_instrumentor"):
        if entry.module.startswith(SUITES[suite].module) and entry.name not in SUITES[suite].broken:
            name = entry.name.removeprefix("spanloom_").replace("-", "_")
            found[_ENTRY_POINT_LIBRARIES.get(name, name)] = entry
    return found


def load(suite: str) -> list[Any]:
    return [entry.load() for entry in instrumentors(suite).values()]


def instrument(suite: str) -> None:
    """In code, on the global providers."""
    for kind in load(suite):
        kind().instrument(skip_dep_check=True)
