"""Remembers which template rendered a prompt, so that the model call which receives it can name it."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from spanloom.integrations.langchain.calls import OnResult
from spanloom.integrations.langchain.objects import fields_of, first_identifier, is_a
from spanloom.kinds.fingerprints import fingerprint
from spanloom.patching.calls import Args, CallObserver, Kwargs
from spanloom.patching.patcher import Patcher
from spanloom.runtime.operation import current_operation
from spanloom.runtime.runtime import Runtime
from spanloom_conventions.model.values import dumps, plain

_NAME_KEYS = ("prompt_name", "lc_hub_repo")
_VERSION_KEYS = ("prompt_version", "lc_hub_commit_hash")


class _Rendering(NamedTuple):
    template: Any
    length: int
    guard: weakref.ref[Any]  # removes the entry when the rendered object dies


# By the id of the last message, or of the text.
_renderings: dict[int, _Rendering] = {}


def _remember(template: Any, result: Any) -> None:
    if is_a(result, "StringPromptValue"):
        key, rendered, length = id(result.text), result, 1
    elif isinstance(result, list) and result:
        key, rendered, length = id(result[-1]), result[-1], len(result)
    else:
        return
    forget = _renderings.pop
    _renderings[key] = _Rendering(template, length, weakref.ref(rendered, lambda _: forget(key, None)))


def template_of(prompt: Sequence[Any]) -> Any:
    """The template that rendered these messages, or this one text."""
    if not prompt or not _renderings:
        return None
    last = prompt[-1]
    rendering = _renderings.get(id(last)) or _renderings.get(id(getattr(last, "content", last)))
    return rendering.template if rendering is not None and rendering.length == len(prompt) else None


def stated_in(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    fields = {}
    if metadata:
        if name := first_identifier(metadata, _NAME_KEYS):
            fields["prompt_name"] = name
        if version := first_identifier(metadata, _VERSION_KEYS):
            fields["prompt_version"] = version
    return fields


def describe(template: Any, content: bool) -> dict[str, Any]:
    """Fields for a record."""
    own = fields_of(template)
    text = _source(template)
    fields = {"prompt_name": own.get("name"), "prompt_version": fingerprint(text)} | stated_in(
        own.get("metadata")
    )
    if content:
        fields["prompt_template"] = text
    return fields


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


def _begin(template: Any, args: Args, kwargs: Kwargs) -> CallObserver | None:
    operation = current_operation()
    return OnResult(partial(_remember, template)) if operation is None or operation.observed else None


def install(patcher: Patcher, runtime: Runtime) -> None:
    for a in ("", "a"):
        patcher.observe(f"langchain_core.prompts.chat:ChatPromptTemplate.{a}format_messages", _begin)
        patcher.observe(f"langchain_core.prompts.string:StringPromptTemplate.{a}format_prompt", _begin)
    patcher.on_undo(_renderings.clear)
