"""Notices a step that is given documents and passes on only some, as a grading node does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from spanloom.kinds.documents import known_id
from spanloom.runtime.fates import Fates, existing_fates
from spanloom.runtime.operation import Operation
from spanloom_conventions.model.records import Step


def read_step(operation: Operation[Any], given: Any, returned: Any) -> None:
    """Each of `given` and `returned` is a list of documents, or a state or event that has such a list."""
    fates = existing_fates(operation)
    if fates is None or not operation.recording or type(operation.record) is not Step:
        return
    if fates.last_search_started >= operation.started:
        return  # The step ran a search, so its result is not a choice among the documents it was given.
    before = {name: ids for name, ids in _lists(fates, given) if ids}
    # An empty list is about documents only if its name says so.
    after = [ids for name, ids in _lists(fates, returned) if ids or name in before or "doc" in name]
    if before and after:
        # A state may still hold the list from before an earlier step's choice.
        kept = min(after, key=len)
        candidates = min((ids for ids in before.values() if set(ids) >= set(kept)), key=len, default=[])
        if dropped := [each for each in candidates if each not in kept]:
            operation.record.dropped_document_ids = dropped
            fates.graded(operation.started, kept, dropped)


def _lists(fates: Fates, value: Any) -> Iterator[tuple[str, list[str]]]:
    """By name, the lists that hold nothing but documents of this turn."""
    members = (
        value if isinstance(value, Mapping) else getattr(value, "__dict__", None) or {"documents": value}
    )
    for name, items in list(members.items()):
        if name in ("update", "_data") and isinstance(items, dict):  # LangGraph's Command, LlamaIndex's Event
            yield from _lists(fates, items)
        elif type(items) in (list, tuple):
            ids = list(takewhile(bool, (known_id(fates, item) for item in items)))
            if len(ids) == len(items):
                yield str(name), ids
