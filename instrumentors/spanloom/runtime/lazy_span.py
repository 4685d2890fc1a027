"""A span that is started only when something needs it, which is usually when its operation is finished.

Starting a span is the largest cost that a caller would still wait for. It can be put off only if no sampler
or processor could tell: see `runtime.batching`.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

from opentelemetry.sdk.trace import Span as SdkSpan
from opentelemetry.trace import Span

from spanloom.runtime.context import FOLLOWED

_lock = threading.RLock()


class LazySpan:
    """Stands in for the SDK's span, and starts it on first use. `start` is then called with the arguments."""

    __slots__ = ("__dict__", "__weakref__", "_arguments", "_span", "_start")

    def __init__(self, start: Callable[..., Span], *arguments: Any) -> None:
        self._start, self._arguments = start, arguments
        self._span: Span | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return SdkSpan

    def is_recording(self) -> bool:
        return self._span is None or self._span.is_recording()

    def __getattr__(self, name: str) -> Any:
        return getattr(started(self), name)

    def __repr__(self) -> str:
        return repr(started(self))


# Asking whether it is another library's span must not start it.
setattr(LazySpan, FOLLOWED, None)


def started(span: Any) -> Any:
    """The real span, whether or not `span` is a lazy one."""
    if type(span) is not LazySpan:
        return span
    if span._span is None:
        with _lock:  # The thread that finishes a child starts the parent, which its own thread may do too.
            if span._span is None:
                real = span._start(*span._arguments)
                # A signal handler or a finalizer may have started it in the meantime, on this thread.
                span._span, span._arguments = span._span or real, ()
    return span._span


def is_unstarted(span: Any) -> bool:
    return type(span) is LazySpan and span._span is None


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)
