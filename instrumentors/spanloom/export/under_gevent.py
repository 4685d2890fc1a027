"""Makes gevent work although the SDK was set up before the application called `monkey.patch_all()`."""

from __future__ import annotations

import sys
import threading
import time
from functools import partial, reduce
from types import ModuleType
from typing import Any

from spanloom import finishing
from spanloom.diagnostics import guarded
from spanloom.patching.calls import Args, Kwargs
from spanloom.patching.patcher import Patcher

# What the exporters import, and the application may use too.
_HTTP_PACKAGES = ("urllib3", "requests")
_FLUSH_SECONDS, _POLL_SECONDS = 30, 0.005
_SDK_THREADS = "Otel"  # how their names begin


def install(patcher: Patcher) -> None:
    patcher.on_import("gevent.events", partial(_follow_patching, patcher))


def _follow_patching(patcher: Patcher, events: ModuleType) -> None:
    def patched(event: Any) -> None:
        if isinstance(event, events.GeventDidPatchModuleEvent):
            guarded(_rebind, event.target)
            if event.module_name == "threading":
                guarded(_adapt_to_greenlets, patcher)
                guarded(_keep_native_threads_working, patcher)

    events.subscribers.append(patched)
    patcher.on_undo(partial(events.subscribers.remove, patched))
    if (monkey := sys.modules.get("gevent.monkey")) is not None and "threading" in getattr(
        monkey, "saved", ()
    ):
        _adapt_to_greenlets(patcher)


def _adapt_to_greenlets(patcher: Patcher) -> None:
    # The finishing thread would be a greenlet, which saves the caller nothing and blocks `gevent.wait`.
    finishing.switch_off()
    _keep_fork_hooks_from_yielding(patcher)


def _rebind(patched: ModuleType) -> None:
    """Give early importers gevent's objects. The original `SSLContext` would now recurse without end."""
    originals = sys.modules["gevent.monkey"].saved.get(patched.__name__, {})
    for module in [module for name, module in list(sys.modules.items()) if name.startswith(_HTTP_PACKAGES)]:
        for name, original in originals.items():
            if callable(original) and getattr(module, "__dict__", {}).get(name) is original:
                setattr(module, name, getattr(patched, name))


def _keep_native_threads_working(patcher: Patcher) -> None:
    """The SDK's threads that are running already stay real threads."""
    patcher.wrap("opentelemetry.sdk._shared_internal:BatchProcessor.force_flush", _flush_on_its_own_thread)
    running: dict[int | None, Any] = vars(threading)["_active"]
    for thread in list(running.values()):
        if thread.name.startswith((_SDK_THREADS, "spanloom")):
            # A thread that ends takes itself off this list by its id, which gevent has just changed.
            thread._delete = partial(running.pop, thread.ident, None)


def _flush_on_its_own_thread(wrapped: Any, batcher: Any, args: Args, kwargs: Kwargs) -> Any:
    """A gevent socket works only in the thread that opened it, and the exporter keeps its connection."""
    if "_delete" not in vars(batcher._worker_thread) or batcher._shutdown:
        return wrapped(*args, **kwargs)
    deadline = time.monotonic() + _FLUSH_SECONDS
    usual = vars(batcher).setdefault("_spanloom_usual_delay", batcher._schedule_delay)
    batcher._schedule_delay = _POLL_SECONDS
    batcher._worker_awaken.set()
    try:
        while (is_busy := batcher._queue or batcher._export_lock.locked()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    finally:
        batcher._schedule_delay = usual
    return not is_busy


def _keep_fork_hooks_from_yielding(patcher: Patcher) -> None:
    """After a fork, the SDK starts threads and waits for them. Under gevent that runs the other
    greenlets, also in the child of a `subprocess` call, which should only ever run `exec`.
    """
    patcher.wrap("threading:Thread.start", _start_later)
    patcher.before("threading:Thread.join", _finish_starting)
    patcher.wrap("opentelemetry.sdk.resources:get_aggregated_resources", _detect_in_this_greenlet)


def _start_later(wrapped: Any, thread: Any, args: Args, kwargs: Kwargs) -> None:
    if thread.name.startswith(_SDK_THREADS):
        thread._spanloom_start = sys.modules["gevent"].spawn(wrapped)
    else:
        wrapped(*args, **kwargs)


def _finish_starting(thread: Any, args: Args, kwargs: Kwargs) -> None:
    if (starting := vars(thread).pop("_spanloom_start", None)) is not None:
        starting.join()


def _detect_in_this_greenlet(wrapped: Any, module: Any, args: Args, kwargs: Kwargs) -> Any:
    """Only after a fork does the SDK ask for nothing but the detectors that depend on the process."""
    if len(args) != 2 or not all(getattr(each, "is_process_dependent", bool)() for each in args[0]):
        return wrapped(*args, **kwargs)
    found = filter(None, (guarded(detector.detect) for detector in args[0]))
    return reduce(lambda merged, resource: merged.merge(resource), found, args[1])
