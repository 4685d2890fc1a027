"""Reads whose work a call is, and its labels, from LangChain's config."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from spanloom.extend import Record, Runtime, run
from spanloom.formats.members import obj

# What LangChain and LangGraph add by themselves.
_FRAMEWORK_KEYS = ("__", "langgraph_", "ls_", "lc_", "checkpoint_")
_FRAMEWORK_TAGS = (
    "seq:step:", "graph:step:", "map:key:", "branch:", "condition:", "retry:attempt:", "langsmith:",
    "nostream",
)  # fmt: skip
_CONFIG_KEYS = frozenset((
    "tags", "metadata", "callbacks", "run_name", "max_concurrency", "recursion_limit", "configurable",
    "run_id",
))  # fmt: skip


class Values(NamedTuple):
    """What the application has put in one or more configs."""

    configurable: dict[str, Any]
    metadata: dict[str, Any]
    tags: list[str]

    @classmethod
    def of(cls, configs: Iterable[Any]) -> Values:
        """Merge configs. An earlier one wins."""
        merged = cls({}, {}, [])
        for config in configs:
            if not config or not isinstance(config, dict):
                continue
            _add(merged.configurable, config.get("configurable"))
            if not _CONFIG_KEYS.issuperset(config):  # LangChain takes any other key as configurable.
                _add(merged.configurable, {key: config[key] for key in config.keys() - _CONFIG_KEYS})
            _add(merged.metadata, config.get("metadata"))
            if isinstance(tags := config.get("tags"), (list, tuple)):
                merged.tags.extend(
                    t for t in tags if isinstance(t, str) and not t.startswith(_FRAMEWORK_TAGS)
                )
        return merged

    def without(self, inherited: list[Values]) -> Values:
        """LangChain hands each call its parent's config. Only what the call adds is its own."""
        configurable, metadata, tags = self
        for above in inherited:
            configurable = _changed(configurable, above.configurable)
            # Some releases copy configurable values into the metadata.
            metadata = _changed(_changed(metadata, above.metadata), above.configurable)
            tags = [tag for tag in tags if tag not in above.tags]
        return Values(configurable, metadata, tags)


def _add(known: dict[str, Any], more: Any) -> None:
    members = obj(more)
    for key in _application_keys(tuple(members)):
        known.setdefault(key, members[key])


@lru_cache(maxsize=256)
def _application_keys(keys: tuple[Any, ...]) -> tuple[str, ...]:
    """Cached, because every call in a graph has the same two dozen keys of LangGraph's."""
    return tuple(key for key in keys if isinstance(key, str) and not key.startswith(_FRAMEWORK_KEYS))


def _changed(values: dict[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in before or before[key] is not value}


def labels_in(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A config made of the tags and metadata among an object's fields or a call's keywords."""
    return {key: fields[key] for key in ("tags", "metadata") if fields.get(key)}


def read(
    runtime: Runtime, record: Record, configs: Iterable[Any], context: Any, inherited: list[Values] | None
) -> list[Values]:
    """Fill in the record, and return what the calls beneath inherit."""
    ambient = sys.modules["langchain_core.runnables.config"].var_child_runnable_config.get()
    if inherited is None:
        merged = own = Values.of(configs)
        # A worker keeps the config of the run that started it, which LangChain mixes into later runs.
        inherited = [Values.of([ambient])] if ambient else []
    else:
        merged = Values.of([*configs, ambient])  # The ambient config may be a spanless step's.
        own = merged.without(inherited) if any(merged) else merged
    if not any(own) and context is None:
        return inherited
    labels = _changed(own.metadata, merged.configurable)
    tags = list(dict.fromkeys(own.tags))
    run.identify(runtime, record, own.configurable, context, own.metadata, tags=tags, metadata=labels)
    if own is not merged and (record.user_id or record.tenant):
        # A call for another user or tenant inherits no ids, so also read those that repeat its parent's.
        run.identify(runtime, record, merged.configurable, merged.metadata)
    return [*inherited, own]
