"""Draws the ids of our spans from random numbers of our own.

The SDK draws from the `random` module. That changes the numbers that a seeded application gets, and repeats
the ids whenever the application seeds it again.
"""

from __future__ import annotations

import os
from random import Random
from typing import Any

from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

_random = Random()


class OwnRandomIds(RandomIdGenerator):
    def generate_span_id(self) -> int:
        return _random.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return _random.getrandbits(128) or 1


def use_own_random_numbers(tracer: Any) -> None:
    """A generator that the application chose is left alone."""
    if type(getattr(tracer, "id_generator", None)) is RandomIdGenerator:
        tracer.id_generator = OwnRandomIds()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)
