"""Reads the events in which GenAI keeps content apart from its span."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from spanloom_conventions.model import messages
from spanloom_conventions.model.values import loads, parsed
from spanloom_conventions.tables import genai, legacy, provider_json
from spanloom_conventions.tables.rows import MALFORMED, Attributes

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE = "gen_ai.choice"
# These hold span attributes.
_DETAILS = (genai.DETAILS_EVENT, "gen_ai.content.prompt", "gen_ai.content.completion")
# Azure's SDKs put the body in one attribute, as JSON.
_BODY = "gen_ai.event.content"


def read_events(events: Iterable[Any]) -> tuple[Attributes, dict[str, Any]]:
    """The attributes and the record fields that the events hold. A malformed event is skipped.

    An event is the SDK's, or a name with a span event's attributes or a log record's body.
    """
    attributes: Attributes = {}
    fields: dict[str, Any] = {}
    choices = []
    for event in events:
        name, body = event if isinstance(event, (tuple, list)) else (event.name, event.attributes)
        try:
            if name in _DETAILS:
                attributes.update(body)
            elif name in _ROLES:
                message = provider_json.chat_message(_body(body), _ROLES[name])
                fields.setdefault("input_messages", []).append(message)
            elif name == _CHOICE:
                choices.append(_choice(_body(body)))
        except MALFORMED:
            continue
        if body and legacy.SYSTEM in body:
            attributes.setdefault(legacy.SYSTEM, body[legacy.SYSTEM])
    if choices:
        fields["output_messages"] = [message for _, message in sorted(choices, key=lambda pair: pair[0])]
    return attributes, fields


def _body(body: Mapping[str, Any]) -> Mapping[str, Any]:
    return dict(loads(body[_BODY])) if _BODY in body else body


def _choice(body: Mapping[str, Any]) -> tuple[int, messages.Message]:
    dotted = {key.removeprefix("message."): value for key, value in body.items()}
    given = parsed(body.get("message")) or dotted
    message = provider_json.chat_message({"content": given} if isinstance(given, str) else given, "assistant")
    message["finish_reason"] = messages.finish_reason(body.get("finish_reason"))
    return int(body.get("index", 0)), message
