"""Hands state from a call that has no span to the calls that it makes."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from opentelemetry.context import Context

from spanloom.patching.calls import CallObserver
from spanloom.patching.context import current
from spanloom.runtime.context import SUPPRESSION_KEYS
from spanloom.runtime.operation import current_context, current_operation


class Marker(CallObserver):
    """Return one from a `Listener`. Whatever the call runs then finds it with `current`, in any task."""

    _key: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls._key = f"{cls.__module__}.{cls.__qualname__}"

    def __init__(self, context: Context | None = None) -> None:
        context = current_context() if context is None else context
        self.parent = current_operation(context)  # the operation that made the call
        self.context = Context({**context, self._key: self})

    @classmethod
    def current(cls) -> Self | None:
        """The nearest marker of exactly this class."""
        marker: Self | None = current().get(cls._key)
        return marker

    @classmethod
    def without(cls, context: Context) -> Context:
        return Context({**context, cls._key: None})

    def returned(self, result: Any) -> None:
        self.context = None  # It holds this object, which would otherwise wait for the collector.


def suppressing() -> CallObserver:
    """Return this from a `Listener`, and nothing that the call runs is traced."""
    return CallObserver(Context({**current(), SUPPRESSION_KEYS[1]: True}))
