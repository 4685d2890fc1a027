"""Hands a prompt template to the model calls that it is rendered for."""

from __future__ import annotations

from typing import Any

from spanloom.extend import Inference, Invocation, Listener, Marker, Operation, current_operation, model_call
from spanloom.integrations.llama_index import content
from spanloom.integrations.llama_index.shared import CORE


class _Prompt(Marker):
    """The template in use. It is kept in the context, since one operation may use several at once."""

    template: Any


def using(template: Any) -> Marker | None:
    """The outermost template counts. Those beneath it are made from messages that are already rendered."""
    if (outer := _Prompt.current()) is not None and outer.parent is current_operation():
        return None
    prompt = _Prompt()
    prompt.template = template
    return prompt


def _predict(call: Invocation) -> Marker | None:
    if (prompt := using(call.argument("prompt"))) is not None:
        # Only a structured stream starts its model call after the method has returned.
        prompt.follows = "structured" in call.method
    return prompt


def describe(operation: Operation[Inference], llm: Any) -> None:
    if (prompt := _Prompt.current()) is not None and prompt.parent is operation.parent:
        model_call.read_template(operation, _text(prompt.template, llm))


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


_METHODS = "{,a}{predict,stream,structured_predict,stream_structured_predict}"
HOOKS = [Listener(f"{CORE}.base.llms.base:BaseLLM.{_METHODS}", _predict, subclasses=True)]
