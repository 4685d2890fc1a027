"""One process of the load benchmark: an asyncio service whose every request makes one chat call."""

from __future__ import annotations

import asyncio
import gc
import random
from collections.abc import Coroutine
from itertools import accumulate
from pkgutil import resolve_name
from time import perf_counter
from typing import Any

from benchmarks.case import Case
from benchmarks.launch import launch
from benchmarks.results import Served
from benchmarks.suites import Variant
from benchmarks.workloads import Workload

_CLIENTS = 64


class Service:
    def __init__(self, suite: str, case: Case, variant: Variant | None) -> None:
        self._telemetry = launch(suite, variant)
        self._loop = asyncio.new_event_loop()
        self._workload: Workload = resolve_name(case.builder)(**case.shape)

    def saturate(self, requests: int) -> Served:
        """Each client sends its next request as soon as it has an answer."""
        inputs = self._prepare(requests)

        async def client() -> list[float]:
            latencies = []
            while inputs:
                latencies.append(await self._answer(inputs.pop(), perf_counter()))
            return latencies

        async def load() -> list[float]:
            groups = await asyncio.gather(*(client() for _ in range(_CLIENTS)))
            return [latency for group in groups for latency in group]

        return self._serve(load())

    def offer(self, rate: float, seconds: float, seed: int) -> Served:
        """Open loop: requests fall due at random, and their latency counts from then."""
        inputs, chance = self._prepare(max(2, round(rate * seconds))), random.Random(seed)
        offsets = list(accumulate(chance.expovariate(rate) for _ in inputs))

        async def load() -> list[float]:
            start, tasks = perf_counter(), []
            for sent, offset in zip(inputs, offsets, strict=True):
                if (early := start + offset - perf_counter()) > 0:
                    await asyncio.sleep(early)
                tasks.append(asyncio.create_task(self._answer(sent, start + offset)))
            return await asyncio.gather(*tasks)

        return self._serve(load())

    async def _answer(self, sent: Any, due: float) -> float:
        await self._workload.call(sent)
        return perf_counter() - due

    def _prepare(self, requests: int) -> list[Any]:
        inputs = [self._workload.prepare() for _ in range(requests)]
        gc.collect()
        gc.freeze()  # A real service does not hold its future requests.
        return inputs

    def _serve(self, load: Coroutine[None, None, list[float]]) -> Served:
        self._telemetry.spans.count, start = 0, perf_counter()
        latencies = self._loop.run_until_complete(load)
        self._telemetry.flush()  # Work that was put off counts against throughput.
        return Served(latencies, perf_counter() - start, self._telemetry.spans.count)
