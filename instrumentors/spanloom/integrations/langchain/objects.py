"""Reads LangChain's objects without importing their classes or running their properties."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any
from uuid import UUID

from spanloom.extend import Framework, provider_named
from spanloom.formats.members import first_string, string

_MODEL_FIELDS = ("model_name", "model", "model_id", "deployment_name")
_NEUTRAL_PACKAGES = ("langchain_core", "langchain_classic", "langchain_community")
_LANGCHAIN = Framework("langchain", "langgraph", *_NEUTRAL_PACKAGES)
lineage, is_a, is_defined_by_langchain = _LANGCHAIN.lineage, _LANGCHAIN.is_a, _LANGCHAIN.defines


def fields_of(value: object) -> dict[str, Any]:
    return getattr(value, "__dict__", {})


def first_identifier(source: Mapping[str, Any], names: Iterable[str]) -> str | None:
    for name in names:
        if name in source and isinstance(value := source[name], (str, int, float, UUID)) and value != "":
            return str(value)
    return None


def model_name(model: object) -> str | None:
    return first_string(fields_of(model), _MODEL_FIELDS)


@lru_cache(maxsize=256)
def provider_of_class(kind: type) -> str | None:
    """A partner package is named after its provider."""
    for cls in kind.__mro__:
        package = cls.__module__.partition(".")[0]
        if package.startswith("langchain_") and package not in _NEUTRAL_PACKAGES:
            return provider_named(package.removeprefix("langchain_"))
    return None


def given_name(runnable: object, config: Any) -> str | None:
    """The name that the application chose. A class name says nothing about what ran."""
    run_name = config.get("run_name") if isinstance(config, dict) else None
    return string(run_name) or string(fields_of(runnable).get("name"))


def unbound(runnable: Any) -> Any:
    """What `bind`, `with_config` and `with_retry` were called on."""
    while is_a(runnable, "RunnableBindingBase"):
        runnable = runnable.bound
    return runnable
