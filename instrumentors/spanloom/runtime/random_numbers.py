"""Keeps telemetry from using up the application's random numbers.

The SDK draws from the `random` module. That changes the numbers that a seeded application gets, and repeats
span ids whenever the application seeds it again.
"""

from __future__ import annotations

import os
from functools import partial
from random import Random
from typing import Any

from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from spanloom.patching.patcher import Patcher

_random = Random()
# An exporter draws the pause before a retry for each export, and a counter draws which exemplar to keep.
_OTHER_USES = {
    "opentelemetry.exporter.otlp.common.http:random": _random,
    "opentelemetry.exporter.otlp.proto.grpc.exporter:random": _random,
    # Older releases draw it in each HTTP exporter.
    "opentelemetry.exporter.otlp.proto.http.trace_exporter:random": _random,
    "opentelemetry.exporter.otlp.proto.http.metric_exporter:random": _random,
    "opentelemetry.exporter.otlp.proto.http._log_exporter:random": _random,
    "opentelemetry.sdk.metrics._internal.exemplar.exemplar_reservoir:randrange": _random.randrange,
}


class OwnRandomIds(RandomIdGenerator):
    def generate_span_id(self) -> int:
        return _random.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return _random.getrandbits(128) or 1


def use_own_random_numbers(tracer: Any) -> None:
    """A generator that the application chose is left alone."""
    if type(getattr(tracer, "id_generator", None)) is RandomIdGenerator:
        tracer.id_generator = OwnRandomIds()


def install(patcher: Patcher) -> None:
    for target, own in _OTHER_USES.items():
        patcher.resolve(target, partial(patcher.replace, value=own), optional=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)
