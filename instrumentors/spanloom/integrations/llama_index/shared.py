"""Small ways to look at LlamaIndex's objects and calls."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.core.context import current_operation
from spanloom.core.watch import Args, Kwargs, Watch

_PACKAGES = ("llama_index.", "workflows.")


def argument(args: Args, kwargs: Kwargs, position: int, *names: str) -> Any:
    if position < len(args):
        return args[position]
    return next((kwargs[name] for name in names if kwargs.get(name) is not None), None)


def setting(component: Any, kind: type | tuple[type, ...], *names: str) -> Any:
    """The first of these attributes that is of that type. No property is run, since it may do anything."""
    attributes = getattr(component, "__dict__", {})
    for name in names:
        value = attributes.get(name)
        if isinstance(value, kind) and value != "":
            return value
    return None


def is_a(value: Any, class_name: str) -> bool:
    """By name, because classes move between releases, and some exist only in a few."""
    return class_name in lineage(type(value))  # type: ignore[arg-type]


@lru_cache(maxsize=512)
def lineage(kind: type) -> frozenset[str]:
    """The names of LlamaIndex's own classes among this class and its bases."""
    return frozenset(base.__name__ for base in kind.__mro__ if base.__module__.startswith(_PACKAGES))


def is_reentry(component: Any) -> bool:
    """Whether this call is part of one that is being traced: through `super()`, or a sync or chat twin."""
    operation = current_operation()
    return operation is not None and operation.owner is component


def query_text(query: Any) -> str | None:
    text = getattr(query, "query_str", query)
    return text if isinstance(text, str) else None


def carrying(key: str, value: object) -> Watch:
    """A watch that only hands a value to what the call runs."""
    return Watch(Context({**get_current(), key: value}))


def carried(key: str) -> Any:
    return get_current().get(key)
