"""OpenTelemetry tracing for agentic RAG applications."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spanloom.version import __version__ as __version__

if TYPE_CHECKING:
    from spanloom.api.guardrails import guardrail as guardrail
    from spanloom.api.hand_written.registries import instrument_tools as instrument_tools
    from spanloom.api.handles import current_guardrail as current_guardrail
    from spanloom.api.handles import current_retrieval as current_retrieval
    from spanloom.api.handles import current_tool as current_tool
    from spanloom.api.handles import current_turn as current_turn
    from spanloom.api.operations import attempt as attempt
    from spanloom.api.operations import prompt as prompt
    from spanloom.api.operations import rerank as rerank
    from spanloom.api.operations import retrieval as retrieval
    from spanloom.api.operations import step as step
    from spanloom.api.operations import tool as tool
    from spanloom.api.operations import turn as turn
    from spanloom.api.references import current_ref as current_ref
    from spanloom.api.scores import score as score
    from spanloom.export.file import FileSpanExporter as FileSpanExporter
    from spanloom.export.tail import TailSampler as TailSampler
    from spanloom.export.translating import TranslatingSpanExporter as TranslatingSpanExporter
    from spanloom.instrumentors import *  # noqa: F403
    from spanloom.instrumentors import instrument as instrument
    from spanloom.instrumentors import uninstrument as uninstrument
    from spanloom.privacy.policy.policy import limit_capture as limit_capture

# Names load on first use, because every process under zero-code launch imports this package.
_EXPORTS = {
    "spanloom.instrumentors": "instrument uninstrument",
    "spanloom.api.operations": "attempt prompt rerank retrieval step tool turn",
    "spanloom.api.guardrails": "guardrail",
    "spanloom.api.handles": "current_guardrail current_retrieval current_tool current_turn",
    "spanloom.api.references": "current_ref",
    "spanloom.api.scores": "score",
    "spanloom.api.hand_written.registries": "instrument_tools",
    "spanloom.export.file": "FileSpanExporter",
    "spanloom.export.tail": "TailSampler",
    "spanloom.privacy.policy.policy": "limit_capture",
    "spanloom.export.translating": "TranslatingSpanExporter",
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names.split()}


def _public_names() -> list[str]:
    instrumentors = vars(import_module("spanloom.instrumentors"))
    return [*_HOME, *(name for name in instrumentors if name.endswith("Instrumentor"))]


def __dir__() -> list[str]:
    return [*_public_names(), "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return _public_names()
        home = "spanloom.instrumentors" if name.endswith("Instrumentor") else _HOME.get(name)
        if home is None or not hasattr(module := import_module(home), name):
            raise AttributeError(f"module 'spanloom' has no attribute {name!r}")
        value = globals()[name] = getattr(module, name)
        return value
