"""The privacy settings: the `[privacy]` table of the config file, or the `privacy=` keyword."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any

import msgspec

from spanloom.privacy.policy.field_rules import FieldRules, ToolRules
from spanloom.privacy.policy.policy import CONTENT_TIERS, Policy, parse_policy
from spanloom.privacy.redact.rules import PERSONAL_TYPES, Presidio
from spanloom_conventions.model.fields import Tier

_TYPE_NAME = re.compile(r"[A-Z][A-Z0-9_]{0,39}")


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class _Fields(_Table, frozen=True):
    capture: tuple[str, ...] | None = None
    hash: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()


class _Tool(_Table, frozen=True):
    arguments: _Fields | None = None
    result: _Fields | None = None
    result_tier: str | None = None


class _Privacy(_Table, frozen=True):
    tenants: dict[str, dict[str, str]] = {}
    tools: dict[str, _Tool] = {}
    allow: tuple[str, ...] = ()
    patterns: dict[str, str] = {}
    secret_keys: tuple[str, ...] = ()
    redactors: tuple[Any, ...] = ()
    presidio: Presidio | bool = False
    foreign_spans: bool | None = None


class PrivacyConfig(msgspec.Struct, frozen=True):
    policy: Policy = parse_policy({})
    tenants: dict[str, Policy] = {}  # by case-folded name, as are tools
    tools: dict[str, ToolRules] = {}
    allow: frozenset[str] = frozenset()
    patterns: dict[str, str] = {}
    secret_keys: tuple[str, ...] = ()
    redactors: tuple[Callable[[str], str], ...] = ()
    presidio: Presidio | None = None
    foreign_spans: bool | None = None


def parse_privacy(table: Any) -> PrivacyConfig:
    """Raises ValueError. Anything that is not understood is an error, because it may have been a rule."""
    if isinstance(table, PrivacyConfig):
        return table
    if not isinstance(table, Mapping):
        raise ValueError(f"expected a table, not {type(table).__name__}")
    rest = _folded(table)
    tiers = {tier.value: rest.pop(tier) for tier in CONTENT_TIERS if tier in rest}
    try:
        given = msgspec.convert(rest, _Privacy)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    presidio = Presidio() if given.presidio is True else given.presidio or None
    if presidio is not None and "EMAIL_ADDRESS" in presidio.entities:
        raise ValueError("leave out EMAIL_ADDRESS: it is built in, and Presidio would use the network for it")
    tenants, tools = _folded(given.tenants), _folded(given.tools)
    return PrivacyConfig(
        policy=parse_policy(tiers),
        tenants={name: parse_policy(_folded(limits), "keep") for name, limits in tenants.items()},
        tools={name: _tool_rules(tool) for name, tool in tools.items()},
        allow=frozenset(map(_allowed_type, given.allow)),
        patterns=dict(_pattern(name.upper(), text) for name, text in _folded(given.patterns).items()),
        secret_keys=tuple(map(_secret_key, given.secret_keys)),
        redactors=tuple(map(_redactor, given.redactors)),
        presidio=presidio,
        foreign_spans=given.foreign_spans,
    )


def _folded(table: Mapping[Any, Any]) -> dict[str, Any]:
    result = {str(name).strip().casefold(): value for name, value in table.items()}
    if len(result) < len(table):
        raise ValueError("a name is given twice, in different letter case")
    return result


def _tool_rules(tool: _Tool) -> ToolRules:
    tier = tool.result_tier and tool.result_tier.strip().lower()
    if tier is not None and tier not in CONTENT_TIERS:
        raise ValueError(f"result_tier must be one of {', '.join(CONTENT_TIERS)}, not {tier!r:.80}")
    arguments, result = (
        None if side is None else FieldRules(side.capture, side.hash, side.drop)
        for side in (tool.arguments, tool.result)
    )
    return ToolRules(arguments, result, Tier(tier) if tier else None)


def _allowed_type(name: str) -> str:
    if (name := name.strip().upper()) not in PERSONAL_TYPES:
        raise ValueError(f"allow may list {', '.join(sorted(PERSONAL_TYPES))}, not {name!r:.80}")
    return name


def _secret_key(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_ .-]{0,63}", name := name.strip()):
        raise ValueError(f"a secret key is up to 64 ASCII letters, digits and separators, not {name!r:.80}")
    return name


def _pattern(name: str, text: str) -> tuple[str, str]:
    from spanloom.privacy.redact.scanner import compile_pattern

    if not _TYPE_NAME.fullmatch(name):
        raise ValueError(f"a pattern's name is up to 40 letters, digits and underscores, not {name!r:.80}")
    try:
        matches_nothing = compile_pattern(text).search(b"")
    except ValueError as error:
        raise ValueError(f"the pattern {name} is not valid in RE2's syntax: {error}") from None
    if matches_nothing:
        raise ValueError(f"the pattern {name} matches empty text")
    return name, text


def _redactor(given: Any) -> Callable[[str], str]:
    try:
        function: Callable[[str], str] = resolve_name(given) if isinstance(given, str) else given
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot load the redactor {given!r:.80}: {error}") from None
    if not callable(function):
        raise ValueError(f"a redactor is a function or its `module:name`, not {type(function).__name__}")
    return function
