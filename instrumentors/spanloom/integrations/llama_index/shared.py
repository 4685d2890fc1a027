"""Small ways to look at LlamaIndex's objects and calls."""

from __future__ import annotations

from typing import Any

from opentelemetry.context import Context

from spanloom.patching.calls import CallObserver
from spanloom.patching.context import current
from spanloom.patching.inspection import Framework
from spanloom.runtime.operation import current_operation

_LLAMA_INDEX = Framework("llama_index", "workflows")
lineage, is_a = _LLAMA_INDEX.lineage, _LLAMA_INDEX.is_a


def setting(component: Any, kind: type | tuple[type, ...], *names: str) -> Any:
    """The first of these attributes that is of that type. No property is run, since it may do anything."""
    attributes = getattr(component, "__dict__", {})
    for name in names:
        value = attributes.get(name)
        if isinstance(value, kind) and value != "":
            return value
    return None


def is_reentry(component: Any) -> bool:
    """Whether this call is part of one that is being traced: through `super()`, or a sync or chat twin."""
    operation = current_operation()
    return operation is not None and operation.call is component


def query_text(query: Any) -> str | None:
    text = getattr(query, "query_str", query)
    return text if isinstance(text, str) else None


def carrying(key: str, value: object) -> CallObserver:
    """A watch that only hands a value to what the call runs."""
    return CallObserver(Context({**current(), key: value}))


def carried(key: str) -> Any:
    return current().get(key)
