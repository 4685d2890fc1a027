"""What all of LlamaIndex's calls share, and small ways to look at its objects."""

from __future__ import annotations

import sys
from typing import Any, TypeVar

from opentelemetry.context import Context

from spanloom.extend import (
    Call,
    CallObserver,
    Framework,
    Layer,
    Operation,
    Record,
    current_context,
    guarded,
    run,
)

R = TypeVar("R", bound=Record)

CORE = "llama_index.core"
_LLAMA_INDEX = Framework("llama_index", "workflows")
lineage, is_a = _LLAMA_INDEX.lineage, _LLAMA_INDEX.is_a
_TAGS_KEY = f"{__name__}.tags"
_FRAMEWORK_TAGS = ("llamaindex.", "parent_span_id")


def setting(component: Any, kind: type | tuple[type, ...], *names: str) -> Any:
    """The first of these attributes that is of that type. No property is run, since it may do anything."""
    attributes = getattr(component, "__dict__", {})
    for name in names:
        value = attributes.get(name)
        if isinstance(value, kind) and value != "":
            return value
    return None


def query_text(query: Any) -> str | None:
    text = getattr(query, "query_str", query)
    return text if isinstance(text, str) else None


class TaggedCall(Call[R]):
    """A call that takes its user, tenant, conversation and labels from `instrument_tags`."""

    layer = Layer.FRAMEWORK
    parent: Context | None = None  # by default, the current context
    _tags: dict[str, Any] | None = None

    def identity_sources(self) -> list[Any]:
        """Mappings or objects that say whose call it is. They beat the tags."""
        return []

    def open(self, record: R) -> Operation[R] | None:
        guarded(self._identify, record)
        return self.runtime.start(record, self.parent, layer=self.layer)

    def _identify(self, record: R) -> None:
        variable = getattr(
            sys.modules.get(f"{CORE}.instrumentation.dispatcher"), "active_instrument_tags", None
        )
        tags = self._tags = None if variable is None else variable.get()
        # The tags of the call above are inherited. A worker keeps those of the turn that started it.
        above: Any = current_context().get(_TAGS_KEY) if tags else None
        own = {} if not tags or tags is above else _application_tags(tags)
        if own and above and TaggedCall.enclosing() is not None and own == _application_tags(above):
            own = {}
        if (sources := self.identity_sources()) or own:
            run.identify(self.runtime, record, *sources, metadata=own)

    def begin(self) -> CallObserver | None:
        observer = super().begin()
        if observer is self and self._tags:
            self.context = self.operation.context({_TAGS_KEY: self._tags})
        return observer


def _application_tags(tags: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in tags.items() if not str(key).startswith(_FRAMEWORK_TAGS)}
