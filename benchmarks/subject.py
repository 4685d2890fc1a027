"""One measured process: a workload under one suite and variant, or untraced."""

from __future__ import annotations

import asyncio
import contextlib
import cProfile
import gc
import inspect
import io
import logging
import os
import pstats
import sys
import threading
from pkgutil import resolve_name
from time import process_time_ns
from typing import Any

from benchmarks import suites
from benchmarks.cases import Case
from benchmarks.pipeline import Pipeline
from benchmarks.results import Block, Census
from benchmarks.suites import Variant
from benchmarks.workloads import Workload


class _Complaints(logging.Handler):
    """Keeps the first warning, since a suite that is failing inside may look cheap."""

    first: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self.first = self.first or record.getMessage().strip().partition("\n")[0][:160]


class Subject:
    def __init__(self, suite: str, case: Case, variant: Variant | None) -> None:
        """With no variant, the SDK is set up alike and no instrumentor is switched on."""
        self._complaints = _Complaints(logging.WARNING)
        logging.getLogger().addHandler(self._complaints)
        if variant is not None:
            os.environ.update(variant.variables(suite))
        if case.pipeline == "zero-code":
            _launch(is_traced=variant is not None)
        self._pipeline = Pipeline(case.pipeline)
        if variant is not None and case.pipeline != "zero-code":
            suites.instrument(suite, case.libraries)
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        traced = {"is_traced": variant is not None} if case.calls_spanloom else {}
        self._workload: Workload = resolve_name(case.builder)(**case.shape, **traced)
        self._collecting = 0

    def take_census(self) -> Census:
        self.run(1)
        self._pipeline.census()
        self.run(1)
        kinds, size = self._pipeline.census()
        self._pipeline.begin_timing()
        return Census(dict(kinds), size, self._complaints.first)

    def settle(self) -> None:
        """Call once warm. From here on, collections are timed and every subject runs on the same core."""
        # A full collection over the libraries' own objects is rare, and so long that it would drown the rest.
        gc.freeze()
        gc.callbacks.append(self._time_collection)
        if hasattr(os, "sched_setaffinity"):
            core = max(os.sched_getaffinity(0))
            for thread in threading.enumerate():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.native_id or 0, {core})

    def run(self, calls: int, lead_in: int = 0) -> Block:
        """Inputs and replies are made first. The lead-in refills the CPU's caches and is not counted."""
        inputs = [self._workload.prepare() for _ in range(lead_in + calls)]
        self._time(inputs[:lead_in])
        return self._time(inputs[lead_in:])

    def profile(self, calls: int) -> str:
        inputs = [self._workload.prepare() for _ in range(calls)]
        with cProfile.Profile(process_time_ns, 1e-9) as profile:
            self._time(inputs)
        text = io.StringIO()
        stats = pstats.Stats(profile, stream=text)
        stats.sort_stats("tottime").print_stats(r"/(spanloom(_conventions)?|opentelemetry)/|re2|msgspec", 40)
        stats.sort_stats("cumtime").print_stats(r"/spanloom(_conventions)?/", 40)
        return text.getvalue()

    def memory(self) -> tuple[int, int]:
        """Resident bytes and live Python allocations."""
        gc.collect()
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"), sys.getallocatedblocks()

    def _time(self, inputs: list[Any]) -> Block:
        if self._workload.is_async:
            return self._loop.run_until_complete(self._time_async(inputs))
        call, is_streamed = self._workload.call, self._workload.is_streamed
        start = self._start()
        for each in inputs:
            result = call(each)
            if is_streamed:
                for _ in result:
                    pass
        return self._stop(start, len(inputs))

    async def _time_async(self, inputs: list[Any]) -> Block:
        call, is_streamed = self._workload.call, self._workload.is_streamed
        start = self._start()
        for each in inputs:
            result = call(each)
            if inspect.isawaitable(result):
                result = await result
            if is_streamed:
                async for _ in result:
                    pass
            await asyncio.sleep(0)  # Work that a call leaves on the loop is part of its cost.
        return self._stop(start, len(inputs))

    def _start(self) -> int:
        self._collecting = self._pipeline.exporter.count = 0
        return process_time_ns()

    def _stop(self, start: int, calls: int) -> Block:
        self._pipeline.flush()
        elapsed, calls = process_time_ns() - start, max(calls, 1)
        work, collecting = (elapsed - self._collecting) / 1000, self._collecting / 1000
        return Block(work / calls, collecting / calls, self._pipeline.exporter.count / calls)

    def _time_collection(self, phase: str, info: dict[str, int]) -> None:
        self._collecting += process_time_ns() * (1 if phase == "stop" else -1)


def _launch(is_traced: bool) -> None:
    """What `opentelemetry-instrument` runs inside the application's process."""
    from opentelemetry.instrumentation.auto_instrumentation import initialize

    if not is_traced:
        os.environ["OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"] = "*"
    initialize(swallow_exceptions=False)
