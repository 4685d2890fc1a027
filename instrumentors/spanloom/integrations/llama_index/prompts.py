"""Hands a prompt template to the model calls that it is rendered for."""

from __future__ import annotations

from typing import Any, NamedTuple

from spanloom.integrations.llama_index import content
from spanloom.integrations.llama_index.shared import carried, carrying
from spanloom.kinds.fingerprints import fingerprint
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.inspection import argument
from spanloom.runtime.operation import Operation, current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.records import Inference

_KEY = "spanloom.llama_index.prompt"


class _Prompt(NamedTuple):
    """It travels in the context, since calls under one operation may use several templates at once."""

    template: Any
    parent: Operation[Any] | None


def begin(runtime: Runtime, llm: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    observer = using(argument(args, kwargs, 0, "prompt"))
    if observer is not None:
        observer.follows = False  # The model call has begun by the time that a stream is handed back.
    return observer


def begin_structured(runtime: Runtime, llm: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    return using(argument(args, kwargs, 1, "prompt"))


def using(template: Any) -> CallObserver | None:
    """The outermost template counts. Those beneath it are made from messages that are already rendered."""
    parent, outer = current_operation(), carried(_KEY)
    if outer is not None and outer.parent is parent:
        return None
    return carrying(_KEY, _Prompt(template, parent))


def describe(operation: Operation[Inference], llm: Any) -> None:
    prompt: _Prompt | None = carried(_KEY)
    if prompt is None or prompt.parent is not operation.parent:
        return
    stated = operation.model_fields
    if "prompt_version" in stated or "prompt_template" in stated:
        return
    if text := _text(prompt.template, llm):
        operation.record.prompt_version = fingerprint(text)
        if operation.wants_content:
            operation.record.prompt_template = text


def _text(template: Any, llm: Any) -> str | None:
    fields = getattr(template, "__dict__", {})
    if "default_template" in fields:
        return _text(template.select(llm), llm)
    items = fields.get("message_templates")
    if items is None:
        return fields.get("template") or fields.get("template_str")
    if len(items) > 2 and _is_chat_engine_template(items):
        items = [items[0], items[-1]]
    return "\n".join(f"{content.role_of(item)}: {item.content or ''}" for item in items)


def _is_chat_engine_template(items: Any) -> bool:
    """Chat engines put the conversation so far between their instructions and a bare question."""
    return bool(items[-1].content == "{query_str}")
