"""Reads LangChain's objects without importing their classes or running their properties."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any
from uuid import UUID

from spanloom.core.watch import Args, Kwargs
from spanloom.core.wire import string

_MODEL_FIELDS = ("model_name", "model", "model_id", "deployment_name")
_CONVERSATION_KEYS = ("thread_id", "session_id", "conversation_id")
_NEUTRAL_PACKAGES = ("langchain_core", "langchain_classic", "langchain_community")
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "aws": "aws.bedrock",
    "bedrock": "aws.bedrock",
    "amazon_bedrock": "aws.bedrock",
    "google_vertexai": "gcp.vertex_ai",
    "google_genai": "gcp.gemini",
    "mistralai": "mistral",
    "xai": "x_ai",
    "ibm": "ibm.watsonx.ai",
}


def argument(args: Args, kwargs: Kwargs, position: int, name: str) -> Any:
    return args[position] if len(args) > position else kwargs.get(name)


def first_argument(args: Args, kwargs: Kwargs) -> Any:
    """For methods whose overrides name it as they like."""
    return args[0] if args else next(iter(kwargs.values()), None)


@lru_cache(maxsize=512)
def lineage(kind: type) -> frozenset[str]:
    """The names of LangChain's and LangGraph's classes among this class and its bases."""
    return frozenset(cls.__name__ for cls in kind.__mro__ if is_framework(cls))


def is_a(value: object, class_name: str) -> bool:
    kind: type = type(value)
    return class_name in lineage(kind)


def is_framework(definition: object) -> bool:
    package = str(getattr(definition, "__module__", "")).partition(".")[0]
    return package in ("langchain", "langgraph", *_NEUTRAL_PACKAGES)


def fields_of(value: object) -> dict[str, Any]:
    return getattr(value, "__dict__", {})


def first_string(source: Mapping[str, Any], names: Iterable[str]) -> str | None:
    for name in names:
        if name in source and (text := string(source[name])):
            return text
    return None


def first_identifier(source: Mapping[str, Any], names: Iterable[str]) -> str | None:
    for name in names:
        if name in source and isinstance(value := source[name], str | int | float | UUID) and value != "":
            return str(value)
    return None


def model_name(model: object) -> str | None:
    return first_string(fields_of(model), _MODEL_FIELDS)


def provider_named(name: str | None) -> str | None:
    return _PROVIDERS.get(name or "", name)


@lru_cache(maxsize=256)
def provider_of_class(kind: type) -> str | None:
    """A partner package is named after its provider."""
    for cls in kind.__mro__:
        package = cls.__module__.partition(".")[0]
        if package.startswith("langchain_") and package not in _NEUTRAL_PACKAGES:
            return provider_named(package.removeprefix("langchain_"))
    return None


def conversation_id(config: Any) -> str | None:
    if not isinstance(config, dict):
        return None
    for source in (config.get("configurable"), config, config.get("metadata")):
        if source and (found := first_identifier(source, _CONVERSATION_KEYS)):
            return found
    return None


def given_name(runnable: object, config: Any) -> str | None:
    """The name that the application chose. A class name says nothing about what ran."""
    run_name = config.get("run_name") if isinstance(config, dict) else None
    return string(run_name) or string(fields_of(runnable).get("name"))
