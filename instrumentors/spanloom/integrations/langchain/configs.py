"""Reads whose work a call is, and its labels, from LangChain's config."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from spanloom.extend import Record, Runtime, run
from spanloom.formats.members import obj

# What LangChain and LangGraph add by themselves.
_OWN_KEYS = ("__", "langgraph_", "ls_", "lc_", "checkpoint_")
_OWN_TAGS = (
    "seq:step:", "graph:step:", "map:key:", "branch:", "condition:", "retry:attempt:", "langsmith:",
    "nostream",
)  # fmt: skip
_CONFIG_KEYS = frozenset((
    "tags", "metadata", "callbacks", "run_name", "max_concurrency", "recursion_limit", "configurable",
    "run_id",
))  # fmt: skip


class Stated(NamedTuple):
    """What the application has put in one or more configs."""

    configurable: dict[str, Any]
    metadata: dict[str, Any]
    tags: list[str]

    @classmethod
    def of(cls, configs: Iterable[Any]) -> Stated:
        """An earlier config wins."""
        stated = cls({}, {}, [])
        for config in configs:
            if not config or not isinstance(config, dict):
                continue
            _add(stated.configurable, config.get("configurable"))
            if not _CONFIG_KEYS.issuperset(config):  # LangChain takes any other key as configurable.
                _add(stated.configurable, {key: config[key] for key in config.keys() - _CONFIG_KEYS})
            _add(stated.metadata, config.get("metadata"))
            if isinstance(tags := config.get("tags"), (list, tuple)):
                stated.tags.extend(t for t in tags if isinstance(t, str) and not t.startswith(_OWN_TAGS))
        return stated

    def without(self, inherited: list[Stated]) -> Stated:
        """LangChain hands each call its parent's config. Only what the call adds is its own."""
        configurable, metadata, tags = self
        for above in inherited:
            configurable = _changed(configurable, above.configurable)
            # Some releases copy configurable values into the metadata.
            metadata = _changed(_changed(metadata, above.metadata), above.configurable)
            tags = [tag for tag in tags if tag not in above.tags]
        return Stated(configurable, metadata, tags)


def _add(known: dict[str, Any], more: Any) -> None:
    members = obj(more)
    for key in _applications_keys(tuple(members)):
        known.setdefault(key, members[key])


@lru_cache(maxsize=256)
def _applications_keys(keys: tuple[Any, ...]) -> tuple[str, ...]:
    """Cached, because every call in a graph has the same two dozen keys of LangGraph's."""
    return tuple(key for key in keys if isinstance(key, str) and not key.startswith(_OWN_KEYS))


def _changed(values: dict[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in before or before[key] is not value}


def labels_in(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A config made of the tags and metadata among an object's fields or a call's keywords."""
    return {key: fields[key] for key in ("tags", "metadata") if fields.get(key)}


def read(
    runtime: Runtime, record: Record, configs: Iterable[Any], context: Any, inherited: list[Stated] | None
) -> list[Stated]:
    """Fill in the record, and return what the calls beneath inherit."""
    ambient = sys.modules["langchain_core.runnables.config"].var_child_runnable_config.get()
    if inherited is None:
        stated = own = Stated.of(configs)
        # A worker keeps the config of the run that started it, which LangChain mixes into later runs.
        inherited = [Stated.of([ambient])] if ambient else []
    else:
        stated = Stated.of([*configs, ambient])  # It may be that of a step with no span.
        own = stated.without(inherited) if any(stated) else stated
    if not any(own) and context is None:
        return inherited
    labels = _changed(own.metadata, stated.configurable)
    tags = list(dict.fromkeys(own.tags))
    run.identify(runtime, record, own.configurable, context, own.metadata, tags=tags, metadata=labels)
    if own is not stated and (record.user_id or record.tenant):
        # Someone else's work inherits no label, so it needs those that it repeats too.
        run.identify(runtime, record, stated.configurable, stated.metadata)
    return [*inherited, own]
