"""Remembers where content came from, so that its tier follows it into later messages."""

from __future__ import annotations

import json
from typing import Any

from spanloom.privacy.policy.policy import DROPPED
from spanloom_conventions.model.fields import Tier

_MAX_REMEMBERED = 2048
_SHORTEST_QUOTE = 16
_MAX_QUOTES = 2048
_NO_TIERS: frozenset[Tier] = frozenset()

# Kept for the process, because a conversation's history repeats the results of earlier turns.
_tiers_by_tool: dict[str, frozenset[Tier]] = {}


class Provenance:
    """What one turn has seen."""

    def __init__(self) -> None:
        self.tool_names: dict[str, str] = {}  # by call id
        self._tiers_by_call: dict[str, frozenset[Tier]] = {}
        self.quotes: dict[str, str] = {}  # a document's text, and what stands for it

    def tool_called(self, call_id: str | None, name: str | None) -> None:
        if call_id and name and len(self.tool_names) < _MAX_REMEMBERED:
            self.tool_names[call_id] = name

    def tool_ran(self, call_id: str | None, name: str | None, tiers: frozenset[Tier] | None) -> None:
        tiers = tiers or _NO_TIERS
        self.tool_called(call_id, name)
        if call_id and len(self._tiers_by_call) < _MAX_REMEMBERED:
            self._tiers_by_call[call_id] = tiers | self._tiers_by_call.get(call_id, _NO_TIERS)
        if name and len(name) <= 256 and (name in _tiers_by_tool or len(_tiers_by_tool) < _MAX_REMEMBERED):
            _tiers_by_tool[name] = tiers | _tiers_by_tool.get(name, _NO_TIERS)

    def result_tiers(self, call_id: str | None, name: str | None) -> frozenset[Tier] | None:
        """None if neither this call nor its tool was seen to run."""
        by_call = self._tiers_by_call.get(call_id or "")
        return _tiers_by_tool.get(name or "") if by_call is None else by_call

    def retrieved(self, given: Any, admitted: Any, key: str = "") -> None:
        """Note each part of a document that did not leave as it was, since a prompt may quote it."""
        if given == admitted or self.is_overfull:
            return
        stand_in = admitted if isinstance(admitted, str) else DROPPED
        if key not in ("", "content", "metadata"):
            # Prompts print metadata as `key: value`, which gives away even a short value or a number.
            self._remember(f"{key}: {given}", f"{key}: {stand_in}")
        if isinstance(given, dict):
            for member, value in given.items():
                self.retrieved(value, admitted.get(member) if isinstance(admitted, dict) else None, member)
        elif isinstance(given, (list, tuple)):
            for item in given:
                self.retrieved(item, item if isinstance(admitted, list) and item in admitted else None)
        elif isinstance(given, str) and len(text := given.strip()) >= _SHORTEST_QUOTE:
            self._remember(text, stand_in)

    def _remember(self, text: str, stand_in: str) -> None:
        self.quotes[text] = stand_in
        # A tool's result holds it in JSON or in a `repr`.
        for escaped in (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text)):
            self.quotes[escaped[1:-1]] = stand_in

    @property
    def is_overfull(self) -> bool:
        """Whether there were too many documents to remember, so that any text may quote one."""
        return len(self.quotes) > _MAX_QUOTES

    def without_quotes(self, value: Any) -> Any:
        if isinstance(value, str):
            # Longest first, because one chunk may contain another.
            for quote in sorted((each for each in list(self.quotes) if each in value), key=len, reverse=True):
                value = value.replace(quote, self.quotes[quote])
            return value
        if isinstance(value, dict):
            return {key: self.without_quotes(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.without_quotes(item) for item in value]
        return value
