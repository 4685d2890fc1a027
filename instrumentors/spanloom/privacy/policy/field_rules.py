"""A tool's rules for the fields of its arguments and result."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from spanloom_conventions.model.fields import Tier
from spanloom_conventions.model.values import dumps, parsed

_CAPTURE, _HASH, _DROP = range(3)
_Path = tuple[tuple[str, ...], int]
_GONE: Any = object()


class FieldRules:
    """Paths are dotted and ignore case. They pass through lists and JSON text, and `*` is any one name."""

    def __init__(self, capture: Iterable[str] | None, hashed: Iterable[str], dropped: Iterable[str]) -> None:
        self._captures_unlisted = capture is None
        listed = ((_CAPTURE, capture or ()), (_HASH, hashed), (_DROP, dropped))
        self._paths = [(_steps(path), action) for action, paths in listed for path in paths]

    def apply(self, value: Any, digest: Callable[[Any], str]) -> Any:
        """What the rules leave of `value`, which is not changed. None if that is nothing."""
        result = _select(value, self._paths, self._captures_unlisted, digest, is_whole=True)
        return None if result is _GONE else result


class ToolRules(NamedTuple):
    arguments: FieldRules | None = None
    result: FieldRules | None = None
    result_tier: Tier | None = None


def _steps(path: str) -> tuple[str, ...]:
    steps = tuple(step.strip() for step in path.casefold().split("."))
    if not all(steps) or any("[" in step or ("*" in step and step != "*") for step in steps):
        raise ValueError(f"a field's path is names or * joined by dots, with no index, not {path!r:.80}")
    return steps


def _select(
    value: Any, paths: list[_Path], captured: bool, digest: Callable[[Any], str], is_whole: bool = False
) -> Any:
    action = max((action for steps, action in paths if not steps), default=None)
    if action == _DROP:
        return _GONE
    if action == _HASH:
        return digest(value)
    captured = captured or action == _CAPTURE
    deeper = [path for path in paths if path[0]]
    if not deeper:
        return value if captured else _GONE
    if (data := parsed(value)) is not value:
        selected = _select(data, deeper, captured, digest, is_whole)
        return selected if selected is _GONE else dumps(selected)
    if isinstance(value, (list, tuple)):
        items = (_select(item, deeper, captured, digest, is_whole) for item in value)
        return [item for item in items if item is not _GONE]
    if isinstance(value, dict):
        if is_whole and value.get("type") == "text" and isinstance(value.get("text"), str):
            # Providers and MCP wrap a result in blocks of text.
            text = _select(value["text"], deeper, captured, digest, is_whole)
            return text if text is _GONE else {"type": "text", "text": text}
        members = (
            (key, _select(item, _beneath(deeper, key), captured, digest)) for key, item in value.items()
        )
        return {key: item for key, item in members if item is not _GONE}
    # Text in place of the fields, such as JSON that was cut short or a `repr`, may still hold them.
    may_hide_fields = isinstance(value, str) and (is_whole or "{" in value)
    return value if captured and not may_hide_fields else _GONE


def _beneath(paths: list[_Path], key: object) -> list[_Path]:
    name = str(key).casefold()
    parts = tuple(name.split("."))
    return [
        (steps[1:] if steps[0] == "*" else steps[len(parts) :], action)
        for steps, action in paths
        if steps[0] == "*" or steps[: len(parts)] == parts
    ]
