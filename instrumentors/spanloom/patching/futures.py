"""Follows a future that a call hands back, and leaves its result and its failure to the application."""

from __future__ import annotations

import sys
from typing import Any

from spanloom.diagnostics import guarded
from spanloom.patching.calls import CallObserver, Pending

_MODULES = ("concurrent.futures", "asyncio")


def is_future(value: object) -> bool:
    return any(issubclass(type(value), getattr(sys.modules.get(name), "Future", ())) for name in _MODULES)


def follow_future(observer: CallObserver, future: Any) -> None:
    pending = Pending(observer)

    def tell(done: Any) -> None:
        guarded(_tell, pending, done)

    if future.done():
        tell(future)
    else:
        future.add_done_callback(tell)


def _tell(pending: Pending, future: Any) -> None:
    if (observer := pending.claim()) is None:
        return
    if future.cancelled():
        from concurrent.futures import CancelledError

        observer.raised(CancelledError())
    # Asking asyncio for the exception would silence its "never retrieved" log.
    elif (error := getattr(future, "_exception", None)) is not None:
        observer.raised(error)
    else:
        observer.returned(future.result())
