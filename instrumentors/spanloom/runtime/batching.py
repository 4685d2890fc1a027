"""Tells when work on a span may be left for later, because nothing in its provider could notice."""

from __future__ import annotations

from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from spanloom import finishing
from spanloom.runtime.context import SPAN_KEY
from spanloom.runtime.lazy_span import LazySpan
from spanloom.runtime.random_numbers import OwnRandomIds

_SAMPLERS: tuple[sampling.Sampler, ...] = (sampling.ALWAYS_ON, sampling.DEFAULT_ON)
_SAMPLING_ALL = [each.get_description() for each in _SAMPLERS]


class Batching:
    def __init__(self, tracer: Any = None) -> None:
        self._composite = getattr(tracer, "span_processor", None)
        self._processors: object = ()
        self._all_batch = False
        self._is_foreseeable = (
            self._composite is not None
            and tracer.sampler.get_description() in _SAMPLING_ALL
            and type(tracer.id_generator) is OwnRandomIds
        )

    def may_finish_later(self) -> bool:
        # The SDK replaces this tuple whenever a processor is added.
        processors = getattr(self._composite, "_span_processors", ())
        if processors is not self._processors:
            self._all_batch, self._processors = (
                bool(processors) and all(map(_only_batches, processors)),
                processors,
            )
        return self._all_batch and finishing.is_installed

    def may_start_later(self, context: Context) -> bool:
        """Whether a span in this context is sure to be sampled, and no tail sampler counts its start."""
        if not (self._is_foreseeable and self.may_finish_later()) or "on_start" in vars(self._composite):
            return False
        if finishing.would_stall_a_loop():
            return False
        parent: Any = context.get(SPAN_KEY)
        if parent is None or type(parent) is LazySpan:
            return True
        ids = parent.get_span_context()
        return bool(ids.trace_flags.sampled or not ids.is_valid)


def _only_batches(processor: Any) -> bool:
    """A subclass with callbacks of its own may expect the application's thread and context."""
    kind = type(processor)
    return kind.on_end is BatchSpanProcessor.on_end and kind.on_start is BatchSpanProcessor.on_start
