"""A model class that passes a call on to another model makes one call, and so one span."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from opentelemetry.context import Context

from spanloom.core import guests
from spanloom.core.context import current, current_operation, is_suppressed
from spanloom.core.operation import Operation
from spanloom.core.tracing import Tracing
from spanloom_conventions.records import Record

R = TypeVar("R", bound=Record)


class _Delegate(guests.Guest[R]):
    """The inner model's call: a guest of the outer model's span, and the host of the client beneath."""

    __slots__ = ()

    def context(self, extra: Mapping[str, object] = {}) -> Context:
        return Operation.context(self, extra)

    def _close(self, end_time: int) -> None:
        if self.guest is not None:
            self.guest.end(early=self.record.ended_early)
        vars(self.record).update(self.wire or ())
        self.owner = self.guest = None
        super()._close(end_time)


def start_model_call(tracing: Tracing, record: R, context: Context | None = None) -> Operation[R] | None:
    """A framework's model call. The first that runs directly inside another fills in that one's span."""
    context = current() if context is None else context
    host: Operation[Any] | None = current_operation(context)
    if host is not None and host.hosts and not is_suppressed(context) and guests.join(host, record, context):
        delegate = host.guest = _Delegate(host, record, context)
        delegate.hosts = True
        return delegate
    return tracing.start(record, context, hosts=True)
