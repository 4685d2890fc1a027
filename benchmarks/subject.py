"""One measured process: a workload under one suite and variant, or untraced."""

from __future__ import annotations

import asyncio
import contextlib
import cProfile
import gc
import inspect
import io
import os
import pstats
import sys
import threading
from importlib import import_module
from pkgutil import resolve_name
from time import thread_time_ns
from typing import Any

from benchmarks.case import Case
from benchmarks.clocks import Clocks, Reading
from benchmarks.launch import launch
from benchmarks.results import Block, Census, Time
from benchmarks.suites import Variant
from benchmarks.workloads import Workload


class Subject:
    def __init__(self, suite: str, case: Case, variant: Variant | None) -> None:
        import_module(case.module)
        self._telemetry, self._clocks = launch(suite, variant), Clocks()
        self._telemetry.complaints.first = None
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        traced = {"is_traced": variant is not None} if case.calls_spanloom else {}
        self._workload: Workload = resolve_name(case.builder)(**case.shape, **traced)

    def take_census(self) -> Census:
        self.run(1)
        self._telemetry.begin_census()
        self.run(1)
        return self._telemetry.end_census()

    def settle(self) -> None:
        """Call once warm. From here on, collections are timed and every subject runs on the same core."""
        # A full collection over the libraries' own objects is rare, and so long that it would drown the rest.
        gc.freeze()
        self._clocks.time_collections()
        if hasattr(os, "sched_setaffinity"):
            core = max(os.sched_getaffinity(0))
            for thread in threading.enumerate():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.native_id or 0, {core})

    def run(self, calls: int, lead_in: int = 0) -> Block:
        """Inputs and replies are made first. The lead-in refills the CPU's caches and is not counted."""
        inputs = [self._workload.prepare() for _ in range(lead_in + calls)]
        if lead_in:
            self._time(inputs[:lead_in])
        return self._time(inputs[lead_in:])

    def profile(self, calls: int, block: int) -> str:
        """The calling thread, then the flush that ends each block. Work on other threads is not seen."""
        parts = {name: cProfile.Profile(thread_time_ns, 1e-9) for name in ("calling thread", "closing flush")}
        for _ in range(max(1, calls // block)):
            inputs = [self._workload.prepare() for _ in range(block)]
            parts["calling thread"].runcall(self._call, inputs)
            parts["closing flush"].runcall(self._telemetry.flush)
        text = io.StringIO()
        for name, profile in parts.items():
            print(f"## The {name}", file=text)
            stats = pstats.Stats(profile, stream=text)
            stats.sort_stats("tottime").print_stats(r"/(spanloom\w*|opentelemetry)/|re2|msgspec", 30)
            stats.sort_stats("cumtime").print_stats(r"/spanloom\w*/", 30)
        return text.getvalue()

    def memory(self) -> tuple[int, int]:
        """Resident bytes and live Python allocations."""
        gc.collect()
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"), sys.getallocatedblocks()

    def _time(self, inputs: list[Any]) -> Block:
        clocks, calls = self._clocks, len(inputs)
        self._telemetry.spans.count = 0
        start, callers_start = clocks.in_all(), clocks.caller()
        self._call(inputs)
        caller = _between(callers_start, clocks.caller(), calls)
        # This stands for what the telemetry's threads would do later, so the caller does not wait for it.
        self._telemetry.flush()
        return Block(caller, _between(start, clocks.in_all(), calls), self._telemetry.spans.count / calls)

    def _call(self, inputs: list[Any]) -> None:
        if self._workload.is_async:
            self._loop.run_until_complete(self._call_async(inputs))
            return
        call, is_streamed = self._workload.call, self._workload.is_streamed
        for each in inputs:
            result = call(each)
            if is_streamed:
                for _ in result:
                    pass

    async def _call_async(self, inputs: list[Any]) -> None:
        call, is_streamed = self._workload.call, self._workload.is_streamed
        for each in inputs:
            result = call(each)
            if inspect.isawaitable(result):
                result = await result
            if is_streamed:
                async for _ in result:
                    pass
            await asyncio.sleep(0)  # Work that a call leaves on the loop is part of its cost.


def _between(start: Reading, end: Reading, calls: int) -> Time:
    total, collecting = ((after - before) / 1000 / calls for before, after in zip(start, end, strict=True))
    return Time(total - collecting, collecting)
