"""Building an index, or running a pipeline or an extractor, is one workflow for all its model calls."""

from __future__ import annotations

from typing import Any

from spanloom.extend import Hook, Record, Step, Workflow, current_operation
from spanloom.integrations.llama_index import content
from spanloom.integrations.llama_index.shared import CORE, TaggedCall, is_a, setting


class _Ingestion(TaggedCall[Record]):
    def start(self) -> Record | None:
        owner = self.instance
        if self.method == "build_index_from_nodes" and self._is_one_call():
            return None
        kind = owner if isinstance(owner, type) else type(owner)
        name = f"{kind.__name__}.{self.method.removeprefix('a')}"
        if (outer := current_operation()) is None or outer.is_over:
            return Workflow(name=name)
        return Step(name=name) if self.runtime.settings.detail == "steps" else None

    def _is_one_call(self) -> bool:
        """An index of ready nodes may need one model call or none, and then no workflow round it."""
        if is_a(self.instance, "VectorStoreIndex"):
            return len(self.first_argument) <= (setting(self.instance, int, "_insert_batch_size") or 0)
        return not self.first_argument or is_a(self.instance, "SummaryIndex")

    def read_request(self) -> None:
        if self.wants_content:
            self.record.input = content.snapshot(self.argument("documents", "document", "nodes"))

    def read_result(self, result: Any) -> None:
        if self.wants_content:
            is_index = is_a(result, "BaseIndex")
            self.record.output = (
                {"index_id": result.index_id}
                if is_index
                else content.snapshot(result if isinstance(result, list) else None)
            )


_INDEX = f"{CORE}.indices.base:BaseIndex"
HOOKS = [
    Hook(f"{_INDEX}.from_documents", _Ingestion),
    Hook(
        _INDEX + ".{build_index_from_nodes,insert,ainsert,refresh_ref_docs,arefresh_ref_docs}",
        _Ingestion,
        subclasses=True,
    ),
    Hook(CORE + ".ingestion.pipeline:IngestionPipeline.{,a}run", _Ingestion),
    Hook(
        CORE + ".extractors.interface:BaseExtractor.{,a}{extract,process_nodes}", _Ingestion, subclasses=True
    ),
]
