"""Measures every finished operation, sampled or not."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any
from weakref import ref

from opentelemetry import metrics
from opentelemetry.context import Context
from opentelemetry.metrics import _internal as global_metrics

from spanloom import diagnostics
from spanloom.config.settings import Settings
from spanloom.runtime.context import SPAN_KEY
from spanloom.runtime.failures import type_name
from spanloom.runtime.lazy_span import started
from spanloom.runtime.merging import is_duplicate
from spanloom.version import __version__
from spanloom_conventions.model.records import Agent, ModelCall, Record, Retrieval, Run, Tool
from spanloom_conventions.tables import instruments as table
from spanloom_conventions.tables.rows import Attributes
from spanloom_conventions.write.writer import Writer

if TYPE_CHECKING:
    from spanloom.privacy.policy.gate import Gate
    from spanloom.runtime.operation import Operation

OTHER = "_OTHER"
MAX_LABEL_VALUES = 200
_MAX_LABEL_LENGTH = 100

_Recorder = tuple[table.Instrument, Callable[..., None], Attributes]
_AgentLabels = tuple[str | None, str | None]  # name and version
_NO_AGENT = None, None
# Internal errors are counted once, by whichever was set up last.
_latest: list[ref[Metrics]] = []


class Metrics:
    def __init__(self, settings: Settings, provider: metrics.MeterProvider | None, gate: Gate) -> None:
        self._gate = gate
        self._provider = provider
        self._version = settings.genai_version
        self._agent_version = settings.agent_version
        self._configured_tools = settings.sections.get("tools", {})
        # OpenInference defines no metrics, so labels are GenAI's in every convention.
        self._writer = Writer("genai", settings.genai_version)
        self._label_values: dict[str, set[str]] = {}
        self._label_fields: dict[type, tuple[tuple[str, ...], Callable[[Record], Any]]] = {}
        self._instruments: dict[str, Callable[..., None]] = {}
        self._recorders = lru_cache(maxsize=1024)(self._build_recorders)
        _latest[:] = [ref(self)]

    def enabled(self) -> bool:
        # `get_meter_provider` reads the environment on each call until a provider is set.
        provider = self._provider or getattr(global_metrics, "_METER_PROVIDER", True)
        return provider is not None and type(provider) is not metrics.NoOpMeterProvider

    def measure(self, operation: Operation[Any], seconds: float) -> None:
        if is_duplicate(operation):
            return
        context = (
            Context({SPAN_KEY: started(operation.span)}) if operation.recording else operation.parent_context
        )
        agent = self._agent_of(operation) if isinstance(operation.record, ModelCall) else _NO_AGENT
        self.measure_record(operation.record, seconds, context, agent)

    def _agent_of(self, operation: Operation[Any]) -> _AgentLabels:
        """The nearest agent, or else the turn's workflow. The version is the turn's."""
        if operation.parent is None:
            return None, self._agent_version
        root = operation.root.record
        agent = operation.enclosing(Agent)
        name = agent.record.name if agent else root.name if isinstance(root, Run) else None
        return name, root.agent_version or self._agent_version

    def measure_record(
        self, record: Any, seconds: float, context: Context, agent: _AgentLabels = _NO_AGENT
    ) -> None:
        """`context` holds the span that an exemplar would point to."""
        kind: Any = type(record)
        fields, read_labels = self._label_fields.get(kind) or self._learn_label_fields(kind)
        if not fields:
            return
        labels = read_labels(record)
        if kind is Tool and not record.declared and record.name not in self._configured_tools:
            labels = tuple(
                OTHER if field == "name" else value for field, value in zip(fields, labels, strict=True)
            )
        for instrument, put, attributes in self._recorders(kind, labels, agent):
            amount = _amount(instrument, record, seconds)
            if amount or (amount is not None and instrument.buckets):
                put(amount, attributes, context)

    def count_truncation(self, record: Record) -> None:
        self._count(table.TRUNCATIONS, Record(operation=record.operation))

    def _count(self, instrument: table.Instrument, labels: Record) -> None:
        if self.enabled():
            self._put(instrument)(1, self._writer.write(labels))

    def _learn_label_fields(self, kind: type[Record]) -> tuple[tuple[str, ...], Callable[[Record], Any]]:
        found = {field for item in table.instruments_for(kind, self._version) for field in item.labels}
        fields = tuple(sorted(found))
        self._label_fields[kind] = fields, attrgetter(*fields or ("name",))
        return self._label_fields[kind]

    def _build_recorders(self, kind: Any, values: tuple[Any, ...], agent: _AgentLabels) -> list[_Recorder]:
        given = zip(self._label_fields[kind][0], values, strict=True)
        labels = {field: self._bounded(field, value) for field, value in given}
        name, version = self._bounded("agent_name", agent[0]), self._bounded("agent_version", agent[1])
        by_agent = self._writer.write(Agent(name=name, agent_version=version))
        return [
            (
                instrument,
                self._put(instrument),
                (by_agent if instrument.by_agent else {})
                | self._writer.write(kind(**{field: labels[field] for field in instrument.labels}))
                | dict(instrument.fixed),
            )
            for instrument in table.instruments_for(kind, self._version)
        ]

    def _bounded(self, field: str, value: Any) -> Any:
        """Caps the series that one label can open, whatever the application puts in it."""
        if not isinstance(value, str):
            return value
        value = self._gate.metric_label(field, value)
        seen = self._label_values.setdefault(field, set())
        if value not in seen:
            if len(seen) >= MAX_LABEL_VALUES or len(value) > _MAX_LABEL_LENGTH:
                return OTHER
            seen.add(value)
        return value

    def _put(self, instrument: table.Instrument) -> Callable[..., None]:
        name, unit, buckets = instrument.name, instrument.unit, instrument.buckets
        if name not in self._instruments:
            meter = metrics.get_meter("spanloom", __version__, self._provider)
            if buckets is None:
                self._instruments[name] = meter.create_counter(name, unit).add
            else:
                histogram = meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)
                self._instruments[name] = histogram.record
        return self._instruments[name]


def _amount(instrument: table.Instrument, record: Record, seconds: float) -> float | None:
    measures = instrument.measures
    if measures == table.DURATION:
        return seconds
    if measures == table.OCCURRENCE:
        return 1
    if measures == table.EMPTY_RESULT:
        return int(isinstance(record, Retrieval) and record.documents == [])
    amount: float | None = getattr(record, measures)
    return 0 if amount is None and instrument.zero_if_absent else amount


def _count_internal_error(error: BaseException) -> None:
    if _latest and (latest := _latest[0]()) is not None:
        latest._count(table.INTERNAL_ERRORS, Record(error_type=type_name(type(error))))


diagnostics.listeners.append(_count_internal_error)
