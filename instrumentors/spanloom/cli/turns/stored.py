"""Puts content back from the content store. The store logs each read, so only what is needed is read."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from spanloom.cli import CommandError
from spanloom.cli.turns.trace import Node
from spanloom.config.settings import OPTIONS
from spanloom.privacy.store import StoreError, read_content
from spanloom.privacy.store.reading import open_store
from spanloom_conventions.translation.field_types import check_for


class StoredContent:
    def __init__(self, store: str | None, reason: str | None) -> None:
        self.location, self._reason = store, reason

    @cached_property
    def _store(self) -> str:
        """Never the store that a span names: a trace file may come from anyone."""
        if not (store := self.location):
            variable = OPTIONS["content_store"].variable
            raise CommandError(f"the content is in a store; name it with --store or {variable}")
        try:
            open_store(store)
        except StoreError as error:
            raise CommandError(str(error)) from None
        return store

    def reveal(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            for each in (node, *node.scores):
                self._fill(each)

    def _fill(self, node: Node) -> None:
        record = node.record
        references, record.content_refs = record.content_refs or {}, None
        for entry in {reference.rsplit("#", 1)[0] for reference in references.values()}:
            try:
                fields = read_content(entry, self._store, reason=self._reason)
            except StoreError as error:
                node.unread = str(error)
                continue
            for field in fields.keys() & record.annotations.keys():
                if (value := check_for(record.annotations[field])(fields[field])) is not None:
                    setattr(record, field, value)
