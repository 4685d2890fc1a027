"""Remembers which template rendered a prompt, so that the model call which receives it can name it."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from spanloom.extend import Invocation, Listener, Operation, dumps, model_call, plain
from spanloom.formats.members import obj
from spanloom.integrations.langchain.objects import fields_of, first_identifier, is_a

_NAME_KEYS = ("prompt_name", "lc_hub_repo")
_VERSION_KEYS = ("prompt_version", "lc_hub_commit_hash")


class _Rendering(NamedTuple):
    template: Any
    length: int
    guard: weakref.ref[Any]  # removes the entry when the rendered object dies


# Renderings by the id of their last message, or of their text.
_renderings: dict[int, _Rendering] = {}


def _remember(call: Invocation, result: Any) -> None:
    if is_a(result, "StringPromptValue"):
        key, rendered, length = id(result.text), result, 1
    elif isinstance(result, list) and result:
        key, rendered, length = id(result[-1]), result[-1], len(result)
    else:
        return
    forget = _renderings.pop
    _renderings[key] = _Rendering(call.instance, length, weakref.ref(rendered, lambda _: forget(key, None)))


def template_of(prompt: Sequence[Any]) -> Any:
    """The template that rendered these messages, or this one text."""
    if not prompt or not _renderings:
        return None
    last = prompt[-1]
    rendering = _renderings.get(id(last)) or _renderings.get(id(getattr(last, "content", last)))
    return rendering.template if rendering is not None and rendering.length == len(prompt) else None


def describe(operation: Operation[Any], template: Any, run_metadata: Any = None) -> None:
    """Name the prompt. A name or version in the run's or the template's metadata beats the template's own."""
    if any(field.startswith("prompt_") for field in operation.model_fields):
        return  # The application has named it through the API.
    own, record = fields_of(template), operation.record
    if template is not None:
        model_call.read_template(operation, _source(template), own.get("name"))
    for metadata in filter(None, (own.get("metadata"), run_metadata)):
        for field, keys in (("prompt_name", _NAME_KEYS), ("prompt_version", _VERSION_KEYS)):
            if stated := first_identifier(obj(metadata), keys):
                setattr(record, field, stated)


def _source(template: Any) -> str:
    """The template's own text, with no variable filled in."""
    if isinstance(template, list):
        return "\n".join([_source(part) for part in template])
    fields = fields_of(template)
    if "template" in fields:
        text = fields["template"]
        return text if isinstance(text, str) else dumps(plain(text))
    if "messages" in fields:
        return _source(fields["messages"])
    if "variable_name" in fields:
        return f"{{{fields['variable_name']}}}"
    if "example_prompt" in fields:
        parts = (fields.get("prefix"), fields["example_prompt"], fields.get("suffix"))
        return "\n".join([part if isinstance(part, str) else _source(part) for part in parts if part])
    if "prompt" in fields:
        role = fields.get("role") or type(template).__name__.removesuffix("MessagePromptTemplate").lower()
        return f"{role}: {_source(fields['prompt'])}"
    # A ready-made message is often filled in already, and a hash of it would be a new version every time.
    return f"<{type(template).__name__}>"


_FORMATTERS = ("chat:ChatPromptTemplate.{,a}format_messages", "string:StringPromptTemplate.{,a}format_prompt")
HOOKS = [
    Listener([f"langchain_core.prompts.{target}" for target in _FORMATTERS], result=_remember),
    lambda patcher, _: patcher.on_undo(_renderings.clear),
]
