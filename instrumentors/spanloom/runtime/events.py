"""GenAI's log events: the details of a model call, and the result of an evaluation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from spanloom.config.otel_providers import TAKES_ANY_VALUE
from spanloom.config.settings import Settings
from spanloom.patching.imports import logs_package
from spanloom.version import __version__
from spanloom_conventions.model.values import dumps
from spanloom_conventions.tables import genai
from spanloom_conventions.write.writer import Writer

if TYPE_CHECKING:
    from opentelemetry._logs import LoggerProvider
    from opentelemetry.context import Context

    from spanloom.runtime.operation import Operation


def _unmixed(value: Any) -> Any:
    """A copy in which each list of mixed types, such as [1, 2.5], is JSON text."""
    if isinstance(value, dict):
        return {key: _unmixed(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = [_unmixed(item) for item in value]
    return items if len({type(item) for item in items if item is not None}) < 2 else dumps(value)


class Events:
    def __init__(self, settings: Settings, provider: LoggerProvider | None) -> None:
        self._provider = provider
        self._loggers: dict[str, Any] = {}
        self._writer = Writer("genai", settings.genai_version, nested=True)
        self.wants_details = settings.capture_content in ("EVENT_ONLY", "SPAN_AND_EVENT")

    def _logger(self, scope: str) -> Any:
        if scope not in self._loggers:
            self._loggers[scope] = logs_package().get_logger(scope, __version__, self._provider)
        return self._loggers[scope]

    def details(self, operation: Operation[Any], time: int) -> None:
        self._emit(genai.DETAILS_EVENT, "DEBUG", operation, operation.context(), time)

    def evaluation(self, operation: Operation[Any], judged: Context) -> None:
        self._emit(genai.EVALUATION_EVENT, "INFO", operation, judged, operation.started)

    def _emit(self, name: str, severity: str, operation: Operation[Any], context: Context, time: int) -> None:
        """The operation's record must have passed the gate."""
        logs = logs_package()
        attributes = self._writer.write(operation.record) | self._writer.write(operation.scope.shared)
        self._logger(operation.runtime.name).emit(
            logs.LogRecord(
                timestamp=time,
                context=context,
                severity_number=logs.SeverityNumber[severity],
                attributes=attributes if TAKES_ANY_VALUE else _unmixed(attributes),
                event_name=name,
            )
        )
