"""Application code with no tracing in it, run through the real libraries against scripted replies."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Workload(NamedTuple):
    """`prepare` makes the next call's input and queues its replies. Only `call` is timed, with the awaiting
    and reading of its result."""

    prepare: Callable[[], Any]
    call: Callable[[Any], Any]
    is_async: bool = False
    is_streamed: bool = False
